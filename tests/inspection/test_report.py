import html
import json
import os
import re
import shutil
import subprocess

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps
from sklearn.metrics import (
    average_precision_score,
    confusion_matrix,
    precision_recall_fscore_support,
)

from mmdata_ext.engine import load_config, load_model
from tests.support import SCRIPT, mmdata, write_identities


def test_the_report_ranks_as_the_embeddings_do(trained, embedder):
    page = (trained / 'run/report.html').read_text()
    metrics = json.loads((trained / 'run/metrics.json').read_text())
    assert f'Rank 1: {metrics["rank1"]:.1%}' in page and f'Rank 5: {metrics["rank5"]:.1%}' in page
    rows = re.findall('<section>(.*?)</section>', page)
    shown = [[html.unescape(path) for path in re.findall(' title="(.*?)"', row)] for row in rows]
    queries = {paths[0] for paths in shown}
    held_out = embedder.embed(sorted({os.path.dirname(path) for path in queries})).paths
    found = embedder.search(sorted(queries), [p for p in held_out if p not in queries], top=99)
    precisions = []
    for row, (query, *matches) in zip(rows, shown):
        assert matches == [match.path for match in found[query][:10]]
        right = [os.path.dirname(m.path) == os.path.dirname(query) for m in found[query]]
        assert [kind == 'right' for kind in re.findall('<figure class="(.*?)"', row)] == right[:10]
        precisions.append(average_precision_score(right, [m.similarity for m in found[query]]))
        assert f'average precision {precisions[-1]:.2f}' in row

    def nearest(query, own):
        folder = os.path.dirname(query)
        return max(m.similarity for m in found[query] if (os.path.dirname(m.path) == folder) == own)

    named, threshold = re.search('>25%</th><td>(.*?)</td><td>(.*?)</td>', page).groups()
    second = sorted(nearest(query, False) for query in queries)[-2]  # one of the six may pass
    share = np.mean([nearest(q, True) > max(second, nearest(q, False)) for q in queries])
    assert named == f'{share:.1%}' and float(threshold) == pytest.approx(second, abs=1e-3)
    assert len(rows) == 6 and precisions[0] == min(precisions) < max(precisions) == precisions[3]


@pytest.mark.skipif(not shutil.which('chromium'), reason='needs chromium')
def test_names_stay_text_in_a_browser(trained, tmp_path):
    flags = ['headless', 'disable-gpu', 'disable-quic', 'no-first-run', 'disable-sync', 'dump-dom']
    flags += [
        'disable-background-networking',
        'disable-component-update',
        f'user-data-dir={tmp_path}',
    ]
    flags += ['no-sandbox'] * (os.geteuid() == 0)
    command = ['chromium', *(f'--{flag}' for flag in flags), (trained / 'run/report.html').as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=300, check=True).stdout
    assert f'<h3>{html.escape(SCRIPT, quote=False)}.png: ' in dom
    assert re.search(r'<div>=1\+\d+ &lt;b&gt;x</div>', dom)
    sources = re.findall(r'<img src="(.{10})', dom)
    assert sources == ['data:image'] * 66 and dom.count('<img src=') == 66


def test_the_classification_report_matches_scikit_learn(digits, tmp_path):
    images, labels = np.random.default_rng(0).integers(0, 256, (60, 28, 28)), np.arange(60) % 10
    arguments = [
        *digits(255 - images, labels, images, labels),
        'train_cfg.max_epochs=1',
        '--work-dir',
        tmp_path / 'run',
    ]
    assert mmdata('train', *arguments) == mmdata('test', *arguments, '--report') == 0
    model = load_model(load_config('mnist'), tmp_path / 'run')
    with torch.no_grad():
        batch = {
            'inputs': torch.tensor(np.uint8(images))[:, None],
            'gt_label': torch.tensor(labels),
        }
        scores = np.stack([row['pred_score'] for row in model.test_step(batch)])
    page = (tmp_path / 'run/report.html').read_text()
    each = np.array(precision_recall_fscore_support(labels, scores.argmax(1), zero_division=np.nan))
    rows = re.findall(r'scope="row">(\d) - \w+ \(6\)</th>(.*)', page)
    assert len(rows) == 10 and each[2, int(rows[0][0])] == each[2].min()
    for label, row in rows:
        expected = [f'{value:.2f}'.replace('nan', '—') for value in each[:3, int(label)]]
        assert re.findall('">(.*?)</td>', row) == expected
    metrics = json.loads((tmp_path / 'run/metrics.json').read_text())
    assert metrics['recall/3 - three'] == each[1, 3]
    assert f'{metrics["macro_f1_low"]:.3f} to {metrics["macro_f1_high"]:.3f}' in page
    assert '_low' not in page and 'recall/' not in page
    cells = list(map(int, re.findall(r'>(\d+)</td>', page)))
    assert cells == confusion_matrix(labels, scores.argmax(1)).ravel().tolist()
    shown = list(map(int, re.findall(r'title="sample (\d+)"', page)))
    wrong = scores.argmax(1) != labels
    assert len(shown) == 32 and wrong[shown].all()
    np.testing.assert_allclose(
        scores[shown].max(1), -np.sort(-scores[wrong].max(1))[:32], atol=1e-6
    )


def test_the_separation_report_has_each_song(songs, tmp_path):
    arguments = ['separation_stems', '--data-root', songs, '--work-dir', tmp_path]
    assert mmdata('train', *arguments, '--cfg-options', 'train_cfg.max_iters=1') == 0
    assert mmdata('test', *arguments, '--report', tmp_path / 'r.html') == 0
    page = (tmp_path / 'r.html').read_text()
    assert sorted(re.findall('scope="row">(.*?)</th>', page)) == ['&lt;b&gt;e'] * 2 + ['=1+1'] * 2
    values = np.array(re.findall(r'>(-?[\d.]+)</td>', page), float).reshape(2, 2, 2)
    metrics = json.loads((tmp_path / 'metrics.json').read_text())
    np.testing.assert_allclose(
        values[0].mean(0), [metrics['sdr/bass'], metrics['sdr/voice']], atol=0.01
    )


def test_the_report_leaves_out_matches_from_the_querys_camera(trained, tmp_path):
    for person, folder in enumerate(sorted(write_identities(tmp_path / 'all', 3).iterdir()), 1):
        for number, file in enumerate(sorted(folder.iterdir())):
            part = tmp_path / 'market' / ('bounding_box_test' if number else 'query')
            part.mkdir(parents=True, exist_ok=True)
            unseen = ImageOps.flip(Image.open(file))
            unseen.save(part / f'{person}_c{number // 3 + 1}_{number}.png')
    arguments = ['--data-root', tmp_path / 'market', '--work-dir', tmp_path, '--report']
    assert mmdata('test', 'reid_triplet', trained / 'run', *arguments) == 0
    rows = re.findall('<section>(.*?)</section>', (tmp_path / 'report.html').read_text())
    assert len(rows) == 3
    for row in rows:
        query, *matches = re.findall(r' title=".*?/(\d)_c(\d)_\d.png"', row)
        assert query not in matches
        assert f'first right match at rank {matches.index((query[0], "2")) + 1}<' in row


def test_a_grain_dataset_can_be_checked_browsed_and_reported(tmp_path, capsys):
    pytest.importorskip('grain')
    data = dict(
        type='GrainDataset',
        source=f'{__name__}:records',
        pipeline=[dict(type='PackBatch')],
        metainfo=dict(classes=['<i>cat', 'dog']),
    )
    loader = dict(batch_size=4, dataset=data)
    cfg = load_config('mnist')
    cfg.train_dataloader = cfg.val_dataloader = cfg.test_dataloader = loader
    cfg.train_cfg.max_epochs, cfg.work_dir = 1, str(tmp_path / 'run')
    cfg.dump(config := str(tmp_path / 'grain_config.py'))
    assert mmdata('check', config) == 0
    assert 'train: 10 samples' in capsys.readouterr().out
    assert mmdata('browse', config, '--out', tmp_path / 'b.png') == 0
    assert mmdata('train', config) == mmdata('test', config, '--report') == 0
    assert 'scope="row">&lt;i&gt;cat<' in (tmp_path / 'run/report.html').read_text()


def records():
    import grain

    rows = [{'img': np.full((28, 28), 20 * n, np.uint8), 'gt_label': n % 2} for n in range(10)]
    return grain.MapDataset.source(rows).filter(bool).to_iter_dataset()
