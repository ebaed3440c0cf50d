import dataclasses

import numpy as np
import pytest
from PIL import Image

from mmdata_ext.errors import ConfigError
from mmdata_ext.inference import Embeddings, Gallery
from tests.inference.support import blobs, read_csv
from tests.support import mmdata


@pytest.fixture
def split(model, tmp_path):
    """A gallery of eight names, and queries at ``/<name>/<sighting>_<row>.jpg``."""
    features, labels = blobs([7] * 8, spread=1.5)
    paths = [f'/n{label}/{row % 7 // 2}_{row}.jpg' for row, label in enumerate(labels)]
    everyone = Embeddings(paths, features, model.weights_hash, model.recipe.preprocessing)
    is_query = np.arange(len(labels)) % 7 < 4
    named = dataclasses.replace(everyone, names=[f'n{label}' for label in labels])
    named.take(np.flatnonzero(~is_query)).save(tmp_path / 'g')
    return Gallery(tmp_path / 'g', model), everyone.take(np.flatnonzero(is_query))


@pytest.mark.parametrize(('encounters', 'size'), [(False, 1), ('{encounter}_*', 2), (True, 32)])
def test_a_name_scores_the_mean_of_its_best_for_each_photograph(split, encounters, size):
    gallery, queries = split
    best = (queries.features @ gallery.entries.features.T).reshape(-1, size, 8, 3).max(3)
    expected = best.mean(1).repeat(size, 0)
    found = gallery.identify(queries, threshold=0.4, top=3, encounters=encounters)
    for result, means in zip(found, expected, strict=True):
        order = np.argsort(-means)[:3]
        assert [own.name for own in result.candidates] == [f'n{at}' for at in order]
        assert [own.similarity for own in result.candidates] == pytest.approx(
            means[order], abs=1e-6
        )
        assert result.name == (f'n{order[0]}' if means.max() >= 0.4 else None)


def test_a_pattern_that_finds_no_encounter_is_refused(split):
    with pytest.raises(ConfigError, match=r'finds no \{encounter\} at the end of /n0/0_0.jpg'):
        split[0].identify(split[1], threshold=0.4, encounters='{encounter}-*')


def test_the_command_writes_and_draws_the_candidates(model, people, tmp_path):
    Gallery(tmp_path / 'g', model).enroll(people)
    asked = (
        'identify',
        model.path,
        people / 'person02',
        '--gallery',
        tmp_path / 'g',
        '--threshold',
        0.9,
    )
    outputs = '--csv', tmp_path / 'who.csv', '--out', tmp_path / 'who.png'
    assert mmdata(*asked, *outputs, '--top', 9, '--encounter') == 0
    row = read_csv(tmp_path / 'who.csv')[0]
    assert list(row)[:5] == ['path', 'name', 'similarity', 'candidate_1', 'similarity_1']
    names = [row[f'candidate_{rank}'] for rank in range(1, 7)]
    assert len(row) == 15 and names[0] == 'person02' and len(set(names)) == 6
    assert Image.open(tmp_path / 'who.png').height > 7 * 128
    assert mmdata(*asked, *outputs) == 0 and len(read_csv(tmp_path / 'who.csv')[0]) == 3
    assert mmdata(*asked, '--top', 0) == 1
