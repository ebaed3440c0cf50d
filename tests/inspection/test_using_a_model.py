"""From a folder to a model, its report, embeddings and a search."""

import csv
import html
import json
import os
import re
import shutil
import subprocess

import cv2
import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.metrics import average_precision_score, confusion_matrix
from sklearn.neighbors import NearestNeighbors

from mmdata_ext.engine import load_config, load_model
from mmdata_ext.errors import ConfigError, DataError
from mmdata_ext.inspection import Embedder, Embeddings, search
from tests.support import mmdata, write_identities

SCRIPT = '"><img src=x onerror=document.body.remove()>'


@pytest.fixture(scope='module')
def trained(tmp_path_factory):
    """The folder ``people`` and the work folder ``run``, with its report."""
    root = tmp_path_factory.mktemp('trained')
    people = write_identities(root / 'people')
    noise = np.random.default_rng(1)
    for number, folder in enumerate(sorted(people.iterdir())):
        (folder / '0.png').rename(folder / f'{SCRIPT}.png')
        Image.fromarray(noise.integers(0, 256, (32, 16, 3), np.uint8)).save(folder / '5.png')
        folder.rename(people / f'=1+{number} <b>x')
    common = ['reid_triplet', '--data-root', people, '--work-dir', root / 'run']
    assert mmdata('train', *common, '--cfg-options', 'train_cfg.max_iters=4') == 0
    assert mmdata('test', *common, '--report') == 0
    return root


@pytest.fixture(scope='module')
def embedder(trained):
    return Embedder('reid_triplet', trained / 'run', batch_size=7)


def test_embeddings_equal_the_models_own_and_need_no_training_data(trained, tmp_path):
    folder, out = write_identities(tmp_path / 'new', 2, 2), tmp_path / 'e.npz'
    (folder / '.DS_Store').touch()
    assert (
        mmdata(
            'embed',
            'reid_triplet',
            trained / 'run',
            folder,
            '--out',
            out,
            '--data-root',
            tmp_path / 'gone',
        )
        == 0
    )
    saved = np.load(out)
    assert list(saved['paths']) == sorted(map(str, folder.glob('*/*.png')))
    np.testing.assert_allclose(np.linalg.norm(saved['features'], axis=1), 1, rtol=1e-5)
    pixels = [cv2.resize(np.asarray(Image.open(path)), (64, 128)) for path in saved['paths']]
    inputs = (torch.tensor(np.stack(pixels)).permute(0, 3, 1, 2).float() - 114) / 58
    expected = load_model(load_config('reid_triplet'), trained / 'run')(inputs).detach()
    np.testing.assert_allclose(saved['features'], expected, atol=1e-4)


def test_search_equals_scikit_learn_and_leaves_out_the_query():
    features = np.random.default_rng(0).normal(size=(50, 8)).astype(np.float32)
    features /= np.linalg.norm(features, axis=1, keepdims=True)
    gallery = Embeddings([f'/{row}' for row in range(50)], features, 'model')
    distances, nearest = NearestNeighbors(n_neighbors=5, metric='cosine').fit(features).kneighbors()
    found = list(search(gallery, gallery, 5).values())
    assert [[int(m.path[1:]) for m in matches] for matches in found] == nearest.tolist()
    np.testing.assert_allclose(
        [[m.similarity for m in ms] for ms in found], 1 - distances, atol=1e-5
    )
    assert len(search(gallery, gallery, 99)['/0']) == 49
    with pytest.raises(ConfigError, match='other weights'):
        search(gallery, Embeddings(gallery.paths, features, 'another'))


def test_search_gives_one_table_for_a_folder_and_its_embeddings(
    trained, embedder, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(trained / 'people')
    embedder.embed('.').save(tmp_path / 'e.npz')
    tables = []
    for gallery in ('.', tmp_path / 'e.npz'):
        outputs = ['--out', tmp_path / 's.png', '--csv', tmp_path / 's.csv']
        assert (
            mmdata(
                'search',
                'reid_triplet',
                trained / 'run',
                '=1+1 <b>x/1.png',
                '--gallery',
                gallery,
                '--top',
                3,
                *outputs,
            )
            == 0
        )
        with open(tmp_path / 's.csv', newline='') as file:
            tables.append(
                [(row['query'], row['rank'], row['match'][:10]) for row in csv.DictReader(file)]
            )
    assert tables[0] == tables[1] == [("'=1+1 <b>x/1.png", rank, "'=1+1 <b>x") for rank in '123']
    assert capsys.readouterr().out.count('\n=1+1 <b>x/1.png') == 6
    assert Image.open(tmp_path / 's.png').width > 4 * 64


def test_a_broken_image_is_named_or_skipped(embedder, tmp_path):
    write_identities(tmp_path, 1, 3)
    (tmp_path / 'person00/1.png').write_text('no image')
    with pytest.raises(DataError, match=r'1\.png.*--skip-broken'):
        embedder.embed(tmp_path)
    kept = embedder.embed(tmp_path, skip_broken=True)
    assert [os.path.basename(path) for path in kept.paths] == ['0.png', '2.png']
    np.testing.assert_allclose(kept.features, embedder.embed(kept.paths).features, atol=1e-5)


@pytest.mark.parametrize(
    ('change', 'message'),
    [
        (dict(version=2), 'newer'),
        (dict(paths=np.array([object()])), 'not a complete file'),
        (dict(paths=['a', 'b']), 'not a complete file'),
        (dict(features=[[np.nan]]), 'not a complete file'),
    ],
)
def test_bad_embeddings_are_refused(tmp_path, change, message):
    path = tmp_path / 'e.npz'
    np.savez(path, **{'version': 1, 'paths': ['a'], 'features': [[1.0]], 'model': 'm', **change})
    with pytest.raises(DataError, match=message):
        Embeddings.load(path)
    path.write_bytes(path.read_bytes()[:300])
    with pytest.raises(DataError, match='not a complete file'):
        Embeddings.load(path)


def test_mistakes(trained, tmp_path, capsys):
    for arguments, message in (
        (['embed', 'mnist', trained / 'run', trained], 'needs a ReID config'),
        (['embed', 'reid_triplet', trained / 'run', tmp_path], 'no images below'),
        (['search', 'reid_triplet', trained / 'run', 'no.png', '--gallery', tmp_path], 'not exist'),
    ):
        assert mmdata(*arguments) == 1
        assert message in capsys.readouterr().err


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
        *digits(images, labels, images, labels),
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
            file.rename(part / f'{person}_c{number // 3 + 1}_{number}.png')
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
