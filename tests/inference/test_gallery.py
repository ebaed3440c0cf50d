import dataclasses
import multiprocessing
import shutil
import signal
import stat
import time

import numpy as np
import pytest
from PIL import Image

from mmdata_ext.errors import ConfigError, DataError
from mmdata_ext.inference import Embeddings, Gallery
from mmdata_ext.inference.enrolment import Enrolment
from mmdata_ext.inference.thresholds import threshold_above
from tests.inference.support import blobs, edited_checkpoint, enroll_eagerly, read_csv
from tests.layout_support import warnings_in
from tests.support import mmdata, write_identities


@pytest.fixture
def gallery(model, people, tmp_path):
    gallery = Gallery(tmp_path / 'known', model)
    assert gallery.enroll(people) == Enrolment(added=18)
    return gallery


def repaint(path):
    Image.fromarray(np.array(Image.open(path))[::-1]).save(path)


def test_enroll_and_identify_from_the_command_line(trained, model, people, tmp_path, capsys, log):
    run, known, table = trained / 'run', tmp_path / 'known', tmp_path / 'who.csv'
    queries = sorted(people.glob('*/2.png'))
    enrolled = sorted(people.glob('person0[0-4]/[01].png'))
    assert mmdata('enroll', run, '--gallery', known, *enrolled) == 0
    assert '10 photo(s) of 5 name(s)' in capsys.readouterr().out
    cosines = model.embed(queries).features @ model.embed(enrolled).features.T
    between = np.sort(cosines.max(1))[:2].mean()
    outputs = '--csv', table, '--out', tmp_path / 'who.jpg'
    identify = 'identify', run, *queries, '--gallery', known, *outputs
    assert mmdata(*identify, '--threshold', between) == 0
    rows = read_csv(table)
    assert list(rows[0]) == ['path', 'name', 'similarity']
    assert [row['name'] for row in rows] == [f'person0{n}' for n in range(5)] + ['']
    np.testing.assert_allclose([float(r['similarity']) for r in rows], cosines.max(1), atol=1e-4)
    assert '(someone new)' in capsys.readouterr().out
    assert Image.open(tmp_path / 'who.jpg').width > 6 * 64
    assert mmdata(*identify, '--false-accept-rate', '10%') == 0
    assert 'aiming at 10% false accepts' in capsys.readouterr().out
    assert 'no calibration of its own' in log.text


def test_what_is_there_is_not_embedded_again(gallery, model, people, tmp_path, log):
    passes = []
    with model.model.register_forward_hook(lambda *_: passes.append(1)):
        assert gallery.enroll(people) == Enrolment(skipped=18)
        assert gallery.enroll(shutil.copytree(people, tmp_path / 'copy')) == Enrolment(skipped=18)
        assert gallery.enroll(people.rename(tmp_path / 'moved')) == Enrolment(updated=18)
    assert not passes and not warnings_in(log)
    assert gallery.entries.paths[0] == f'{tmp_path}/moved/person00/0.png'


def test_one_photograph_has_one_name(gallery, people, log):
    copy = shutil.copy(people / 'person00/0.png', people / 'person01/copy.png')
    assert gallery.enroll(people).conflicts == [(str(copy), 'person00')]
    assert 'under another name' in log.text
    assert gallery.enroll(copy, 'Rex') == Enrolment(updated=1)
    assert gallery.counts()['Rex'] == 1 and len(gallery.entries) == 18


def test_a_changed_file_is_flagged_until_it_is_enrolled_again(gallery, model, people, log):
    files = [people / f'person0{number}/0.png' for number in range(3)]
    originals = [path.read_bytes() for path in files]
    repaint(files[0])
    files[1].unlink()
    files[2].touch()
    found = gallery.identify(originals, threshold=0.5)
    assert [result.file_state for result in found] == ['changed', 'missing', '']
    assert f'changed since they were embedded, such as {files[0]}' in log.text
    [[match]] = model.search(originals[0], gallery.path, top=1).values()
    assert match.file_state == 'changed'
    assert gallery.enroll(people) == Enrolment(updated=1, skipped=16)
    [again] = gallery.identify(files[0], threshold=0.5)
    assert (again.file_state, again.similarity) == ('', pytest.approx(1))


def test_a_file_name_that_is_used_again_loses_nobody(gallery, people, tmp_path):
    capture = shutil.copy(people / 'person00/0.png', tmp_path / 'capture.png')
    for name in ('Rex', 'Fido'):
        Image.new('RGB', (16, 32), (len(name), 0, 0)).save(capture)
        gallery.enroll(capture, name)
    assert gallery.counts().items() >= {('Rex', 1), ('Fido', 1)}


def test_names_come_from_a_list_or_a_layout(model, people, tmp_path, log):
    gallery, image = Gallery(tmp_path / 'g', model), np.zeros((32, 16, 3), np.uint8)
    with pytest.raises(ConfigError, match='Give names'):
        gallery.enroll(image)
    with pytest.raises(ConfigError, match='1 names for 2 images'):
        gallery.enroll([image, image], ['a'])
    gallery.enroll([image, people / 'person00', image + 9], ['Zoe\u0308', 'b', ' Zoë '])
    gallery.enroll(people / 'person01', layout='person{identity}/*')
    assert gallery.counts() == {'01': 3, 'Zoë': 2, 'b': 3}
    assert gallery.identify(image, threshold=0.9)[0].name == 'Zoë'
    with pytest.raises(ConfigError, match='finds no'):
        gallery.enroll(people / 'person02/0.png', layout='{identity}_x*')
    with pytest.raises(DataError, match='No image in'):
        gallery.enroll(people, layout='{identity}_x*')
    for dog in ('rex', 'fido'):
        shutil.move(people / f'person0{len(dog)}', tmp_path / 'dogs' / dog / '2024')
    gallery.enroll(tmp_path / 'dogs')
    assert gallery.counts().items() >= {('rex', 3), ('fido', 3)} and not warnings_in(log)
    with pytest.raises(ConfigError, match='join several folders'):
        gallery.enroll(tmp_path.glob('dogs/*/*/*.png'))


def test_rename_and_remove_need_no_model(gallery, people, capsys):
    enroll, before = ('enroll', '--gallery', gallery.path), gallery.entries
    assert mmdata(*enroll, '--rename', 'person00', 'person01') == 0
    assert mmdata(*enroll, '--remove', 'person02', 'persn03') == 1
    assert 'Did you mean "person03"' in capsys.readouterr().err
    assert mmdata(*enroll, '--remove', 'person02', people / 'person03/1.png') == 0
    assert gallery.counts() == {'person01': 6, 'person03': 2, 'person04': 3, 'person05': 3}
    kept = [before.paths.index(path) for path in gallery.entries.paths]
    np.testing.assert_array_equal(gallery.entries.features, before.features[kept])
    assert mmdata(*enroll, '--list') == 0 and 'person01  6' in capsys.readouterr().out
    assert gallery.remove(*gallery.counts()) == 14
    with pytest.raises(DataError, match='empty'):
        gallery.identify(people)
    assert gallery.enroll(people) == Enrolment(left_out=18)


def test_a_file_that_is_not_this_models_gallery_is_left_alone(
    gallery, model, people, tmp_path, capsys
):
    other = edited_checkpoint(model.path, tmp_path / 'm.pth', lambda _, w: w['neck.weight'].add_(1))
    notes, named = tmp_path / 'notes.txt', shutil.copy(gallery.path, tmp_path / 'named.npz')
    notes.write_text('mine')
    for arguments, message in (
        (['enroll', other, people, '--gallery', named], 'other weights'),
        (['enroll', model.path, people, '--gallery', notes], 'not a complete file'),
        (['enroll', model.path, people, '--gallery', people], 'is a folder'),
        (['enroll', model.path, people, '--gallery', named, '--name', ' '], 'cannot be empty'),
        (['enroll', model.path, people, '--gallery', tmp_path / 'g.zip'], 'for an archive'),
        (['enroll', model.path, '--gallery', named], 'Give either'),
        (['embed', model.path, people, '--out', named], 'would be lost'),
        (['identify', model.path, people, '--gallery', named, '--csv', named], 'would replace'),
        (['identify', model.path, people, '--gallery', named, '--far', 5], '0.05 for 5%'),
        (['identify', model.path, people, '--gallery', tmp_path / 'no'], 'does not exist'),
        (['predict', model.path, people], 'mmdata identify'),
    ):
        assert mmdata(*arguments) == 1
        assert message in capsys.readouterr().err
    assert notes.read_text() == 'mine' and named.read_bytes() == (tmp_path / 'known').read_bytes()


def test_a_private_gallery_behind_a_link_stays_so(gallery, tmp_path):
    (tmp_path / 'known').chmod(0o600)
    (tmp_path / 'link').symlink_to('known')
    Gallery(tmp_path / 'link').remove('person00')
    assert len(gallery.entries) == 15 and stat.S_IMODE((tmp_path / 'known').stat().st_mode) == 0o600


def test_released_embeddings_are_a_gallery_named_by_folder(model, people, tmp_path):
    made = model.embed(people / 'person00')
    Embeddings(made.paths, made.features, made.model).save(tmp_path / 'old.npz')
    gallery = Gallery(tmp_path / 'old.npz', model)
    assert gallery.identify(made.paths[0], threshold=0.9)[0].name == 'person00'
    with pytest.raises(DataError, match=r'has 1 name.*takes 5.*--threshold'):
        gallery.identify(people)
    assert gallery.enroll(people) == Enrolment(added=15, updated=3)
    assert gallery.entries.preprocessing == made.preprocessing


@pytest.mark.parametrize('names', [5, 60])
def test_an_uncalibrated_model_holds_the_rate_by_its_gallery(model, tmp_path, names):
    rates, named = [], []
    for seed in range(15 if names < 10 else 4):
        features, labels = blobs([10] * (names + 100), seed=seed)
        everyone = Embeddings(
            list(map(str, labels)), features, model.weights_hash, model.recipe.preprocessing
        )
        known = dataclasses.replace(everyone, names=everyone.paths).take(range(0, names * 10, 2))
        known.save(tmp_path / 'g')
        found = Gallery(tmp_path / 'g', model).identify(
            everyone.take(range(names * 10, len(labels)))
        )
        rates.append(np.mean([result.name is not None for result in found]))
        found = Gallery(tmp_path / 'g', model).identify(everyone.take(range(1, names * 10, 2)))
        named.append(np.mean([result.name == result.path for result in found]))
    assert (0.025 if names > 10 else 0) <= np.mean(rates) < 0.075 and np.mean(named) > 0.9


def test_a_threshold_from_strangers_has_their_rate(gallery, tmp_path):
    draws = np.random.default_rng(0).random((4000, 40))
    accepted = [draw[0] >= threshold_above(draw[1:], 0.1) for draw in draws]
    assert np.mean(accepted) == pytest.approx(0.1, abs=0.012)
    strangers = sorted(write_identities(tmp_path / 'all', 19, 1).glob('*/*'))[1:]
    found = gallery.identify(strangers, threshold=gallery.threshold(0.2, strangers))
    assert sum(result.name is not None for result in found) == 2
    with pytest.raises(DataError, match=r'too few.*takes 99'):
        gallery.threshold(0.01, strangers)


@pytest.mark.slow
def test_neither_a_kill_nor_others_at_once_lose_an_entry(gallery, model, tmp_path):
    random, processes = np.random.default_rng(5), {}
    context = multiprocessing.get_context('forkserver')
    context.set_forkserver_preload(['mmdata_ext'])
    together = context.Barrier(3)
    for name, count in (('first', 40), ('second', 40), ('killed', 300)):
        (tmp_path / name).mkdir()
        for number in range(count):
            pixels = random.integers(0, 256, (32, 16, 3), np.uint8)
            Image.fromarray(pixels).save(tmp_path / name / f'{number}.png')
        arguments = 'enroll', model.path, tmp_path / name, '--gallery', gallery.path
        processes[name] = context.Process(target=enroll_eagerly, args=(together, arguments))
        processes[name].start()
    try:
        while gallery.counts().get('killed', 0) < 10:  # a reader never sees half a file
            assert {process.exitcode for process in processes.values()} <= {None, 0}
            time.sleep(0.01)
        seen = gallery.counts()['killed']
        processes['killed'].kill()
        for process in processes.values():
            process.join(600)
        assert [process.exitcode for process in processes.values()] == [0, 0, -signal.SIGKILL]
    finally:
        for process in processes.values():
            process.kill()
    counts = gallery.counts()
    assert counts['first'] == counts['second'] == 40 and counts['person05'] == 3
    assert counts['killed'] >= seen
    done = gallery.enroll(tmp_path / 'killed')
    assert (done.skipped, done.added) == (counts['killed'], 300 - counts['killed'])
    np.testing.assert_allclose(
        gallery.entries.features, model.embed(gallery.entries.paths).features, atol=1e-5
    )
    assert not list(tmp_path.glob('.*.tmp'))
