import json
import os
import shutil

import h5py
import numpy as np
import pytest
import soundfile
from PIL import Image

from mmdata_ext.codecs.audio import write_wav
from mmdata_ext.inspection.checks.songs import count_clipped
from tests.support import mmdata, run, write_identities


def assert_faults(found, expected):
    """The same kinds, and for each expected text exactly one item."""
    assert found.keys() == expected.keys()
    for key, texts in expected.items():
        assert len(found[key]) == len(texts), found[key]
        for text in texts:
            assert sum(text in item for item in found[key]) == 1, (text, found[key])


def listed(root, train, query, gallery, extra=''):
    """A config for three lists of (path, identity, camera)."""
    for name, rows in dict(train=train, query=query, gallery=gallery).items():
        (root / f'{name}.txt').write_text(''.join(f'{p} {i} {c}\n' for p, i, c in rows))
    (root / 'lists.py').write_text(f"""
steps = [dict(type='LoadImages'), dict(type='PackBatch')]
common = dict(type='ReIDDataset', data_root={str(root)!r}, pipeline=steps, {extra})
train_dataloader = dict(dataset=dict(
    common, ann_file='train.txt', triplet_sampler=dict(num_ids=2, ins_per_id=4)))
test_dataloader = dict(batch_size=4, dataset=dict(type='ConcatDataset', datasets=[
    dict(common, ann_file='query.txt', split='query'),
    dict(common, ann_file='gallery.txt', split='gallery')]))
test_evaluator = dict(type='ReIDMetric')
""")
    return root / 'lists.py'


def rows(person, images, name=None, camera=None):
    return [
        (f'person{person:02d}/{i}.png', f'p{person}' if name is None else name, camera or i + 1)
        for i in images
    ]


def test_every_planted_image_fault_is_found_and_nothing_else(tmp_path, check):
    write_identities(tmp_path)
    train = [row for person in range(5) for row in rows(person, range(6))] + rows(5, range(3))
    query = rows(6, [0]) + rows(7, [0]) + rows(8, [0]) + rows(9, [0])
    gallery = rows(6, range(1, 6)) + rows(8, [1, 2], camera=1) + rows(9, [1]) + rows(5, [4])
    (tmp_path / 'person00/1.png').unlink()
    (tmp_path / 'person01/1.png').write_bytes((tmp_path / 'person01/1.png').read_bytes()[:200])
    (tmp_path / 'person09/1.png').write_bytes(b'')
    Image.open(tmp_path / 'person02/0.png').save(tmp_path / 'person02/1.png', 'BMP')
    shutil.copy(tmp_path / 'person03/0.png', tmp_path / 'person04/0.png')
    shutil.copy(tmp_path / 'person03/5.png', tmp_path / 'person06/5.png')

    status, splits, found = check(listed(tmp_path, train, query, gallery))
    assert status == 1
    assert_faults(
        found,
        {
            ('error', 'train', 'missing'): ['person00/1.png'],
            ('error', 'train', 'undecodable'): ['person01/1.png'],
            ('error', 'test', 'undecodable'): ['person09/1.png'],
            ('warning', 'train', 'duplicate'): ['person02/1.png'],
            ('warning', 'train', 'conflicting_labels'): ['person04/0.png (p4)'],
            ('warning', 'train', 'small_identity'): ['p5: 3 of K=4'],
            ('warning', 'test', 'leaked'): ['person06/5.png'],
            ('warning', 'test', 'shared_identity'): ['p5'],
            ('warning', 'test', 'unmatched_query'): ['of p7', 'p8 only from the same', 'of p9'],
        },
    )
    assert splits['train']['images_by_identity'] == dict(p0=6, p1=6, p2=6, p3=6, p4=6, p5=3)
    assert splits['train']['images_by_camera'] == dict(zip('123456', [6, 6, 6, 5, 5, 5]))
    assert (splits['test']['queries'], splits['test']['gallery']) == (4, 9)


def test_benchmark_conventions_are_not_faults(tmp_path, check):
    """MSMT17 numbers each split from 0, and VeRi-776 keeps its queries in the gallery."""
    write_identities(tmp_path, 4)
    train = rows(0, range(6), 0) + rows(1, range(6), 1)
    gallery = rows(2, range(6), 0) + rows(3, range(6), 1)
    status, _, found = check(listed(tmp_path, train, gallery[::6], gallery))
    assert (status, found) == (0, {})


def test_the_options_that_cure_a_fault_are_honoured(tmp_path, check):
    write_identities(tmp_path, 3)
    (tmp_path / 'person00/0.png').unlink()
    lists = rows(0, range(6)) + rows(1, range(6)), rows(2, [0]), rows(2, [1], camera=1)
    status, _, found = check(listed(tmp_path, *lists, extra='skip_broken=True'))
    assert status == 1
    assert found.keys() == {('warning', 'train', 'missing'), ('error', 'test', 'unmatched_query')}
    status, _, found = check(
        tmp_path / 'lists.py', '--cfg-options', 'test_evaluator.use_cameras=False'
    )
    assert (status, list(found)) == (0, [('warning', 'train', 'missing')])


def test_a_size_that_would_break_a_later_batch_is_an_error(tmp_path, check):
    write_identities(tmp_path, 3)
    Image.new('RGB', (9, 9)).save(tmp_path / 'person02/5.png')
    config = listed(
        tmp_path, rows(0, range(6)) + rows(1, range(6)), rows(2, [0]), rows(2, range(1, 6))
    )
    assert_faults(check(config)[2], {('error', 'test', 'unusable'): ['Add ResizeImages']})


def test_too_few_identities_do_not_hide_a_broken_file(tmp_path):
    write_identities(tmp_path / 'train', 3)
    shutil.copytree(tmp_path / 'train/person00', tmp_path / 'test/other')
    (tmp_path / 'train/person01/0.png').write_text('no image')
    done = run(
        '-m', 'mmdata_ext', 'check', 'reid_triplet', '--data-root', tmp_path, '--json', check=False
    )
    assert done.returncode == 1 and 'Traceback' not in done.stderr
    faults = [f for f in json.loads(done.stdout)['findings'] if f['severity'] != 'note']
    found = {(f['split'], f['kind']): f['items'] for f in faults}
    assert 'only 3 identities' in found['train', 'unusable'][0]
    assert 'person01/0.png' in found['train', 'undecodable'][0]
    assert len(found['test', 'leaked']) == 6


def test_classes(digits, check, capsys):
    images = np.random.default_rng(0).integers(0, 256, (10, 28, 28))
    images[1], images[9] = images[0], images[4]
    arguments = digits(images[:6], [0, 0, 0, 0, 1, 1], images[6:], [0, 1, 2, 1])
    status, splits, found = check(*arguments)
    assert status == 0 and splits['train']['images_by_class'] == {'0 - zero': 4, '1 - one': 2}
    assert_faults(
        found,
        {
            ('warning', 'train', 'duplicate'): ['train sample 0 = train sample 1'],
            ('warning', 'test', 'leaked'): ['test sample 3 = train sample 4'],
            ('warning', 'test', 'unseen_class'): ['2 - two'],
        },
    )
    assert mmdata('check', *arguments) == 0
    assert capsys.readouterr().out.endswith('0 error(s), 3 warning(s).\n')


def test_every_planted_stem_fault_is_found_and_nothing_else(songs, check):
    assert check('separation_stems', '--data-root', songs)[::2] == (0, {})
    wave = np.sin(np.arange(16000) / 9) * np.ones((2, 1))
    write_wav(songs / 'train/a/bass.wav', 0 * wave, 8000)
    soundfile.write(songs / 'train/a/voice.wav', np.clip(2 * wave, -1, 1).T, 8000, 'PCM_16')
    (songs / 'train/b/bass.wav').unlink()
    (songs / 'train/c/bass.wav').write_text('no audio')
    write_wav(songs / 'train/d/bass.wav', 1.5 * wave[:, :8000], 8000)
    shutil.copy(songs / 'train/b/voice.wav', songs / 'train/c/voice.wav')
    (cut := songs / 'train/a/bass.wav').write_bytes(cut.read_bytes()[:-800])
    shutil.copy(songs / 'train/d/voice.wav', songs / 'test/=1+1/voice.wav')
    with h5py.File(songs / 'test/packed.h5', 'w') as file:
        file['bass'] = np.int16(np.clip(wave * 50000, -32768, 32767))
        file['voice'] = np.zeros((2, 16000), np.int16)
        file.attrs['sample_rate'] = 8000
    status, splits, found = check('separation_stems', '--data-root', songs)
    assert status == 1 and splits['test']['seconds_by_stem'] == dict(bass=6, voice=6)
    assert_faults(
        found,
        {
            ('warning', 'train', 'missing_stem'): ['"b"'],
            ('error', 'train', 'undecodable'): ['c/bass.wav'],
            ('warning', 'train', 'silent_stem'): ['a: bass'],
            ('warning', 'train', 'clipped_stem'): ['a: voice'],
            ('error', 'train', 'cut_short'): ['a/bass.wav is cut short'],
            ('warning', 'train', 'uneven_stems'): ['d: bass 1.00 s, voice 2.00 s'],
            ('warning', 'train', 'duplicate'): ['c: voice'],
            ('warning', 'test', 'leaked'): ['=1+1: voice'],
            ('warning', 'test', 'silent_stem'): ['packed.h5: voice'],
            ('warning', 'test', 'clipped_stem'): ['packed.h5: bass'],
        },
    )


def test_touching_full_scale_is_not_clipping():
    wave = np.sin(2 * np.pi * 50 * np.arange(44100) / 44100)[None]
    assert count_clipped(np.rint(wave * 32767) / 32767) == 0
    assert count_clipped(np.clip(wave * 1.01, -1, 1)) == 100


@pytest.mark.parametrize(
    ('config', 'folder', 'count', 'sizes'),
    [
        ('mnist', 'mnist', 'images', (60_000, 10_000)),
        ('fashion_mnist', 'fashion-mnist', 'images', (60_000, 10_000)),
        ('reid_omniglot', 'omniglot', 'cameras', (20, 20)),
        ('separation_stems', 'stems', 'songs', (6, 2)),
    ],
)
@pytest.mark.slow
def test_real_data_has_no_faults(real_data, tmp_path, check, config, folder, count, sizes):
    root = shutil.copytree(
        real_data / folder,
        tmp_path / folder,
        copy_function=lambda a, b: os.symlink(os.path.abspath(a), b),
    )
    status, splits, found = check(config, '--data-root', root)
    assert (status, found) == (0, {})
    assert (splits['train'][count], splits['test'][count]) == sizes
