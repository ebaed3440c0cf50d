import csv
import os

import cv2
import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.neighbors import NearestNeighbors

from mmdata_ext.engine import load_config, load_model
from mmdata_ext.errors import ConfigError, DataError
from mmdata_ext.inference import Embeddings
from mmdata_ext.inference.matches import search
from tests.inference.support import blobs
from tests.support import mmdata, write_identities


def test_embeddings_equal_the_models_own_and_need_no_training_data(trained, tmp_path):
    folder, out = write_identities(tmp_path / 'new', 2, 2), tmp_path / 'e.npz'
    (folder / '.DS_Store').touch()
    config = '--config', 'reid_triplet', '--data-root', tmp_path / 'gone'
    assert mmdata('embed', trained / 'run', folder, '--out', out, *config) == 0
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
        (dict(version=4), 'newer'),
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
        (['embed', 'my_config.py', trained / 'run', trained], 'MODEL --config'),
        (['embed', trained / 'run', tmp_path], 'no images below'),
        (['search', trained / 'run', 'no.png', '--gallery', tmp_path], 'not exist'),
    ):
        assert mmdata(*arguments) == 1
        assert message in capsys.readouterr().err


def test_reranking_reorders_by_neighbours_and_keeps_cosines():
    features, labels = blobs([12] * 25, spread=1.3)
    everyone = Embeddings([f'/{row}' for row in range(len(labels))], features, 'model')
    queries, right = everyone.take(range(0, len(labels), 12)), {}
    for rerank in (False, True):
        found = search(queries, everyone, 11, rerank)
        pairs = [(int(query[1:]), int(m.path[1:]), m) for query in found for m in found[query]]
        assert len(pairs) == 25 * 11 and all(query != row for query, row, _ in pairs)
        for query, row, match in pairs:
            assert match.similarity == pytest.approx(features[query] @ features[row], abs=1e-5)
        right[rerank] = np.mean([labels[query] == labels[row] for query, row, _ in pairs])
    assert right[True] > right[False] + 0.05
