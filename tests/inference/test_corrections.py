"""A gallery keeps its entries, and what its user has corrected."""

import dataclasses
import shutil

import numpy as np
import pytest
from PIL import Image

from mmdata_ext.errors import ConfigError, DataError
from mmdata_ext.inference import Embeddings, Gallery
from mmdata_ext.inference import gallery as gallery_module
from mmdata_ext.inference.enrolment import Enrolment
from tests.inference.support import blobs
from tests.storage.test_buckets import Quiet, web_server
from tests.support import mmdata


@pytest.fixture
def gallery(model, people, tmp_path):
    gallery = Gallery(tmp_path / 'known.npz', model)
    gallery.enroll(people)
    return gallery


def new_photo(path, shade=7):
    Image.new('RGB', (16, 32), (shade, 0, 0)).save(path)
    return path


def name_at(gallery):
    return dict(zip(gallery.entries.paths, gallery.entries.names))


@pytest.mark.parametrize('given', ['', 'person00/0.png'])
@pytest.mark.parametrize('saves_often', [False, True])
def test_numbers_that_shift_lose_nothing(gallery, model, people, given, saves_often, monkeypatch):
    if saves_often:
        monkeypatch.setattr(gallery_module, 'SAVE_EVERY_SECONDS', 0)
    for number in (2, 1, 0):
        (people / f'person00/{number}.png').rename(people / f'person00/{number + 1}.png')
    new_photo(people / 'person00/0.png')
    assert gallery.enroll(people / given).added == 1 and gallery.counts()['person00'] == 4
    gallery.enroll(people)
    entries = gallery.entries
    assert len(set(entries.paths)) == 19
    np.testing.assert_allclose(entries.features, model.embed(entries.paths).features, atol=1e-5)


def test_a_rename_holds_for_later_photographs(gallery, people):
    for old, new in (('person00', 'x'), ('person01', 'person00'), ('x', 'Rex')):
        gallery.rename(old, new)
    gallery.enroll(people / 'person02', 'Fido')
    added = [str(new_photo(people / f'person0{number}/9.png', number)) for number in range(3)]
    assert gallery.enroll(people) == Enrolment(added=3, skipped=18)
    assert [name_at(gallery)[path] for path in added] == ['Rex', 'person00', 'Fido']


def test_who_was_removed_stays_out_until_they_are_named(gallery, people, tmp_path):
    gallery.rename('person00', 'Alice')
    gallery.remove('Alice', people / 'person01/0.png')
    stored = np.load(gallery.path)
    assert not any(name in str(stored[key]) for key in stored for name in ('Alice', 'person00'))
    new_photo(people / 'person00/9.png')
    assert gallery.enroll(people) == Enrolment(skipped=14, left_out=5)
    assert gallery.enroll(people / 'person00', 'person00') == Enrolment(added=4)
    new_photo(people / 'person00/10.png', 8)
    assert gallery.enroll(people) == Enrolment(added=1, skipped=18, left_out=1)


def test_a_photograph_that_is_moved_or_relabelled_changes_its_name(gallery, people, tmp_path):
    gallery.rename('person01', 'Rex')
    gallery.enroll(people / 'person02/0.png', 'Fido')
    (people / 'person00/0.png').rename(people / 'person01/moved.png')
    moved = people.rename(tmp_path / 'elsewhere')
    assert not gallery.enroll(moved).conflicts
    assert gallery.counts().items() >= {('person00', 2), ('Rex', 4), ('Fido', 1), ('person02', 2)}
    flat = tmp_path / 'flat'
    flat.mkdir()
    for shade, name in enumerate(('a_1', 'a_2', 'b_1')):
        new_photo(flat / f'{name}.png', shade)
    gallery.enroll(flat, layout='{identity}_*')
    (flat / 'a_2.png').rename(flat / 'b_2.png')
    gallery.enroll(flat, layout='{identity}_*')
    gallery.enroll(list(flat.iterdir()))  # with no layout, their place says "flat"
    assert gallery.counts().items() >= {('a', 1), ('b', 2)}


def test_one_name_never_merges_several(gallery, people):
    before = name_at(gallery)
    new_photo(people / 'person00/9.png')
    with pytest.raises(ConfigError, match='merge'):
        gallery.enroll(people, 'Rex')
    assert name_at(gallery) == before


@pytest.mark.parametrize('disguise', ['other names', 'other files'])
def test_trained_names_set_no_threshold(model, trained, tmp_path, disguise):
    copy = shutil.copytree(trained / 'people', tmp_path / 'copy')
    for number, folder in enumerate(sorted(copy.iterdir())):
        for path in folder.iterdir() if disguise == 'other files' else ():
            path.write_bytes(path.read_bytes() + b'\0')
        if disguise == 'other names':
            folder.rename(copy / f'dog{number}')
    gallery = Gallery(tmp_path / 'known.npz', model)
    gallery.enroll(copy)
    with pytest.raises(DataError, match=r'trained on.*--strangers'):
        gallery.threshold()


def test_unseen_names_hold_the_rate_beside_trained_ones(model, trained, tmp_path):
    """Training pushes its identities apart, and strangers crowd together."""
    known, rates = [own.name for own in (trained / 'people').iterdir()], []
    for seed in range(8):
        crowded, labels = blobs([5] * 240, seed=seed)
        rows = np.vstack([np.eye(len(known), 32, dtype=np.float32), crowded + 0.2])
        rows /= np.linalg.norm(rows, axis=1, keepdims=True)
        names = [*known, *(f'new{label}' for label in labels)]
        everyone = Embeddings(names, rows, model.weights_hash, model.recipe.preprocessing)
        dataclasses.replace(everyone, names=names).take(range(212)).save(tmp_path / f'{seed}')
        found = Gallery(tmp_path / f'{seed}', model).identify(everyone.take(range(212, len(rows))))
        rates.append(np.mean([result.name is not None for result in found]))
    assert 0.02 < np.mean(rates) < 0.09


def test_a_checkpoint_names_nobody(model, trained):
    content = model.path.read_bytes()
    assert not any(own.name.encode() in content for own in (trained / 'people').iterdir())


def test_the_list_shows_no_password(gallery, tmp_path, capsys):
    pytest.importorskip('aiohttp')
    with web_server(Quiet, tmp_path) as address:
        url = f'{address}/known.npz?signature=hunter2'.replace('://', '://me:hunter2@')
        mmdata('enroll', '--gallery', url, '--list')
    printed = capsys.readouterr()
    assert 'known.npz holds 18' in printed.out and 'hunter2' not in printed.out + printed.err
