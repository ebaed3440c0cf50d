import functools
import http.server
import itertools
import json
import pickle
import shutil
import tarfile
import threading
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from mmdata_ext.codecs.images import read_image
from mmdata_ext.datasets import ClassificationDataset, ReIDDataset, packing
from mmdata_ext.errors import DataError
from mmdata_ext.storage import shard_writing
from mmdata_ext.stream import Stream, StreamLoader
from tests.storage.files import PIPELINE, archived, assert_same_data, batches_of, read_all
from tests.support import mmdata, write_identities

TRIPLETS = dict(num_ids=3, ins_per_id=2)


@pytest.fixture
def people(tmp_path):
    return write_identities(tmp_path / 'people')


def pack(folder, *flags, name='packed'):
    assert mmdata('pack', folder, '--out', folder.with_name(name), *flags) == 0
    return folder.with_name(name)


@pytest.fixture
def packed(people):
    return pack(people, '--shard-size', 0.01)


def both_tasks(root, split):
    triplets = TRIPLETS if split == 'train' else None
    yield ReIDDataset(triplets, data_root=root, split=split, pipeline=PIPELINE)
    yield ClassificationDataset(root, split, pipeline=PIPELINE)


@pytest.mark.parametrize('form', ['zip', 'tar', 'shards'])
@pytest.mark.parametrize('is_remote', [False, True])
def test_every_storage_gives_the_batches_of_the_folder(people, form, is_remote, request):
    other = pack(people) if form == 'shards' else archived(people, form)
    other = request.getfixturevalue('upload')(other) if is_remote else other
    for split in ('train', 'test'):
        for own, theirs in zip(both_tasks(people, split), both_tasks(other, split)):
            assert_same_data(own, theirs)
    assert_same_data(own, pickle.loads(pickle.dumps(theirs)))


@pytest.mark.parametrize('form', ['zip', 'shards'])
def test_a_bucket_that_may_not_be_listed(people, form, upload, proxy):
    url = upload(pack(people) if form == 'shards' else archived(people, form))
    proxy.fault = lambda number, line: '403' if 'list-type' in line else None
    for own, theirs in zip(both_tasks(people, 'train'), both_tasks(url, 'train')):
        assert_same_data(own, theirs)


def test_a_pack_and_a_list_on_a_web_server(people, tmp_path):
    pytest.importorskip('aiohttp')
    (people / 'list.txt').write_text(''.join(f'person0{n}/0.png {n // 2}\n' for n in range(8)))
    pack(people)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(('127.0.0.1', 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        host = f'http://127.0.0.1:{server.server_port}'
        local, *served = (
            ReIDDataset(ann_file='list.txt', data_root=root, pipeline=PIPELINE)
            for root in (people, f'{host}/people', f'{host}/packed')
        )
        for dataset in served:
            assert_same_data(local, dataset)
        server.shutdown()


def test_a_set_too_large_to_cache_is_not_asked_about_file_by_file(packed, monkeypatch, log):
    monkeypatch.setenv('MMDATA_CACHE_LIMIT', '10k')
    monkeypatch.delattr('mmdata_ext.datasets.image_cache.stamp_of')
    ReIDDataset(data_root=packed, pipeline=PIPELINE, cache='auto')
    assert 'Not caching images' in log.text


def test_a_pack_holds_the_tree_with_its_lists(people, tmp_path):
    (people / 'notes.txt').write_text('taken in May')
    (people / 'person00/0.png').rename(people / 'person00/é 1.2.PNG')
    packed = pack(people)
    assert read_all(packed) == read_all(people)
    assert read_all(archived(packed, 'zip')) == read_all(people)
    assert read_all(pack(archived(people, 'tar'), name='again')) == read_all(people)


def test_shards_are_plain_tars_that_keep_an_identity_together(people, packed):
    shards_of = {}
    for shard in packed.glob('*.tar'):
        with tarfile.open(shard) as tar:
            members = {member.name: tar.extractfile(member).read() for member in tar}
        for key in {name.partition('.')[0] for name in members}:
            facts = json.loads(members[f'{key}.json'])
            assert members[f'{key}.png'] == (people / facts['path']).read_bytes()
            assert facts['label'] == f'person{int(members[f"{key}.cls"]):02d}'
            shards_of.setdefault(facts['label'], set()).add(shard.name)
    assert len(shards_of) == 12 and all(len(own) == 1 for own in shards_of.values())
    assert len(set.union(*shards_of.values())) > 3


def test_a_large_pack_opens_from_its_stored_rows(people, monkeypatch):
    by_paths = pack(people, '--shard-size', 0.01, name='small')
    monkeypatch.setattr(packing, 'STORE_ROWS_FROM', 1)
    large = pack(people, '--shard-size', 0.01).rename(people.with_name('moved'))
    expected = {split: list(both_tasks(by_paths, split)) for split in ('train', 'test')}
    other_share = ClassificationDataset(large, 'test', test_share=0.5)
    assert len(other_share) == len(ClassificationDataset(people, 'test', test_share=0.5))
    monkeypatch.delattr('mmdata_ext.storage.containers.Container.list')
    monkeypatch.delattr('mmdata_ext.core.protocols.Store.list')
    spec = ReIDDataset(data_root=large, split='train').spec
    assert len(ReIDDataset(data_root=large, split='test', spec=spec))
    for split, datasets in expected.items():
        for slow, quick in zip(datasets, both_tasks(large, split)):
            assert_same_data(slow, pickle.loads(pickle.dumps(quick)))
            assert (slow.metainfo, slow.name_of_label(1)) == (
                quick.metainfo,
                quick.name_of_label(1),
            )
            rows = list(range(len(slow)))[::-1]
            shards = [own.get_subset(rows).read_column('shard') for own in (slow, quick)]
            np.testing.assert_array_equal(*shards)


def test_shrinking_turns_images_upright_and_keeps_boxes_on_their_objects(tmp_path, log):
    root, rows = tmp_path / 'photos', ['path,identity,x,y,width,height']
    root.mkdir()
    pixels, exif = np.zeros((400, 200, 3), np.uint8), Image.Exif()
    pixels[200:360, 40:120] = (250, 0, 0)
    exif[274] = 6
    for number in range(4):
        Image.fromarray(np.rot90(pixels)).save(root / f'{number}.jpg', exif=exif, quality=95)
        rows.append(f'{number}.jpg,{number // 2},40,200,80,160')
    Image.fromarray(pixels).save(root / 'lossless.png')
    Image.fromarray(pixels[:50, :50]).save(root / 'small.jpg')
    (root / 'broken.jpg').write_bytes(b'no image')
    (root / 'list.csv').write_text('\n'.join(rows))
    packed = pack(root, '--max-side', 100, '--ann-file', 'list.csv')
    assert 'broken.jpg' in log.text
    stored = read_all(packed)
    assert stored['small.jpg'] == (root / 'small.jpg').read_bytes()
    assert stored['lossless.png'].startswith(b'\x89PNG')
    assert read_image(f'{packed}/0.jpg').shape == (100, 50, 3)
    item = ReIDDataset(ann_file='list.csv', data_root=packed, pipeline=PIPELINE[:1])[0]
    assert item['img'].shape == (40, 20, 3) and item['img'][2:-2, 2:-2, 2].min() > 200


def snapshot(folder):
    return {path.name: path.read_bytes() for path in folder.glob('[!.]*')}


def test_packing_goes_on_after_a_kill_and_mends_damage(people, packed, monkeypatch, capsys):
    whole, count, write = snapshot(packed), itertools.count(), shard_writing._write_shard
    shutil.rmtree(packed)

    def dying(path, *args):
        if next(count) >= 3:
            path.with_name(f'.{path.name}.tmp').write_bytes(b'half')
            raise KeyboardInterrupt
        return write(path, *args)

    with monkeypatch.context() as patch:
        patch.setattr(shard_writing, '_write_shard', dying)
        assert mmdata('pack', people, '--out', packed, '--shard-size', 0.01) == 130
    with pytest.raises(DataError, match='has not finished'):
        ClassificationDataset(packed, 'train')
    assert snapshot(pack(people, '--shard-size', 0.01)) == whole
    assert '3 shard(s) were there already' in capsys.readouterr().out
    assert not list(packed.glob('.*.tmp'))
    damaged = bytearray(whole['train-000001.tar'])
    damaged[600] ^= 1
    (packed / 'train-000001.tar').write_bytes(damaged)
    with pytest.raises(DataError, match=r'train-000001\.tar is damaged'):
        read_all(packed)
    assert snapshot(pack(people, '--shard-size', 0.01)) == whole


def test_packing_again_follows_the_folder(people, packed):
    shutil.copy(people / 'person01/0.png', people / 'person00/0.png')
    shutil.rmtree(people / 'person05')
    assert read_all(pack(people, '--shard-size', 0.02)) == read_all(people)
    assert snapshot(packed) == snapshot(pack(people, '--shard-size', 0.02, name='fresh'))


@pytest.mark.parametrize(
    ('name', 'change', 'message'),
    [
        ('train-000002.tar', lambda data: data[:-2000], r'train-000002\.tar is cut short'),
        ('train-000002.tar', None, r'train-000002\.tar is missing'),
        ('index-*', lambda data: bytes(len(data)), 'index in .* is damaged'),
        ('*.json', lambda data: data[:50], r'json is damaged'),
        ('*.json', lambda data: data.replace(b'"version": 2', b'"version": 3'), 'Upgrade'),
    ],
)
def test_a_damaged_pack_is_refused_on_opening(packed, name, change, message):
    (path,) = packed.glob(name)
    path.write_bytes(change(path.read_bytes())) if change else path.unlink()
    with pytest.raises(DataError, match=message):
        ReIDDataset(data_root=packed)


def test_mistakes_are_refused_before_anything_is_written(people, tmp_path, capsys):
    out = tmp_path / 'out'
    for flags, message in [
        ((), 'needs --out'),
        (('--out', people / 'shards'), 'lies in'),
        (('--out', tmp_path), 'already holds'),
        (('--out', 's3://data/x'), 'on this machine'),
        (('--out', out, '--max-side', 0), '--max-side must be'),
        (('--out', out, '--channels', 1), '--channels has no use'),
    ]:
        assert mmdata('pack', people, *flags) == 1
        assert message in capsys.readouterr().err
    (people / 'whole.txt').write_text(f'{people}/person00/0.png 1\n{people}/person01/0.png 2\n')
    assert mmdata('pack', people, '--out', out, '--ann-file', 'whole.txt') == 1
    assert 'Make its paths relative' in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ['people']


@pytest.mark.parametrize('version', ['v1', 'v2'])
def test_each_format_keeps_opening(version):
    root = Path(__file__).parents[1] / f'stored/{version}/shards'
    dataset = ClassificationDataset(root, 'train', pipeline=PIPELINE[:1])
    assert dataset.metainfo['classes'] == ('blue', 'red')
    items = [(item['gt_label'], item['img'][0, 0].tolist(), item['img'].shape) for item in dataset]
    assert items == [(0, [255, 0, 0], (4, 2, 3)), (1, [0, 0, 255], (4, 2, 3))]
    assert len(read_all(dataset.data_root)) == 4
    assert dataset.fingerprint() == '70795cc5617cccb4262a'  # as version 0.2 gave it


@pytest.fixture
def listed(tmp_path):
    """Photographs in no useful folders, and a list whose columns must be named."""
    root, random = tmp_path / 'listed', np.random.default_rng(0)
    (root / 'all').mkdir(parents=True)
    rows = ['file,first,second,a,b,c,d']
    for n in range(40):
        name = f'all/{n % 10}_{n}.png'
        Image.fromarray(random.integers(0, 256, (30, 21, 3), np.uint8)).save(root / name)
        rows.append(f'{name},x{n % 8},y{n % 5},1.5,2.5,{10.5 + n % 4},20')
    (root / 'notes.csv').write_text('\n'.join(rows))
    return root


LIST = dict(ann_file='notes.csv', columns=dict(identity='second', box=['a', 'b', 'c', 'd']))
LIST_FLAGS = ('--ann-file', 'notes.csv', '--columns', 'identity=second', 'box=a,b,c,d')


@pytest.mark.parametrize('task', [ReIDDataset, ClassificationDataset])
@pytest.mark.parametrize('way', ['layout', 'list', 'spec', 'saved', 'outranked'])
def test_a_shrunk_pack_reads_splits_and_digests_as_its_folder(listed, task, way, tmp_path):
    arguments, flags = dict(layout='all/{label}_*'), ('--layout', 'all/{label}_*')
    if way == 'list':
        arguments, flags = LIST, LIST_FLAGS
    elif way == 'outranked':
        task(data_root=listed, layout='all/*_{label}.png').spec.save(listed / 'mmdata.json')
    elif way != 'layout':
        arguments['test_share'] = 0.5
        path = tmp_path / 'spec.json' if way == 'spec' else listed / 'mmdata.json'
        task(data_root=listed, **arguments).spec.save(path)
        flags = ('--spec', path) * (way == 'spec')
    packed = pack(listed, '--max-side', 13, *flags)
    for split in ('train', 'test'):
        own = task(data_root=listed, split=split, **arguments)
        theirs = task(data_root=packed, split=split)
        assert theirs.spec == own.spec and 0 < len(own) < 40
        np.testing.assert_array_equal(theirs.read_column('gt_label'), own.read_column('gt_label'))
        np.testing.assert_array_equal(theirs.digests(), own.digests())
    assert read_image(theirs.table[0]['img_path']).shape == (13, 9, 3)


def test_a_spec_that_is_saved_in_a_pack_outranks_its_own(listed):
    packed = pack(listed, '--layout', 'all/{label}_*')
    assert len(ClassificationDataset(packed).CLASSES) == 10
    ClassificationDataset(packed, layout='all/*_{label}.png').spec.save(packed / 'mmdata.json')
    assert len(ClassificationDataset(packed).CLASSES) == 40


def test_the_pack_of_another_set_is_not_replaced(people, packed, listed, capsys):
    whole = snapshot(packed)
    moved = people.rename(people.with_name('moved'))
    for other in (listed, shutil.copytree(listed, people)):
        assert mmdata('pack', other, '--out', packed) == 1
        assert 'already holds a pack of other images' in capsys.readouterr().err
        assert snapshot(packed) == whole
    assert read_all(pack(moved)) == read_all(moved)


@pytest.fixture
def larger(tmp_path, upload, monkeypatch):
    """Forty shards in the bucket, and a cache for a quarter of them."""
    folder = write_identities(tmp_path / 'many/train', identities=80, images=4).parent
    size = sum(p.stat().st_size for p in pack(folder, '--shard-size', 0.01).iterdir())
    monkeypatch.setenv('MMDATA_CACHE_LIMIT', f'{size // 4}B')
    options = dict(split='train', test_share=0, pipeline=PIPELINE)
    return ReIDDataset(data_root=upload(folder.with_name('packed')), **options), size


def test_a_window_fetches_each_shard_about_once(larger, proxy, own_cache):
    dataset, size = larger
    proxy.reset()
    loader = StreamLoader(Stream(dataset, 4, shuffle_window=3))
    seen = [row for batch in loader for row in batch['sample_idx']]
    assert sorted(seen) == list(range(320))
    assert proxy.sent <= 1.2 * size and len(proxy.requests) <= 60
    assert sum(path.stat().st_size for path in own_cache.glob('[!.]*')) <= size / 4


@pytest.mark.parametrize('shuffle', [True, False])
def test_jumping_between_shards_does_not_fetch_them_over_and_over(larger, proxy, log, shuffle):
    dataset, size = larger
    dataset.get_subset_(np.random.default_rng(0).permutation(320).tolist())
    proxy.reset()
    assert sum(len(b['img']) for b in StreamLoader(Stream(dataset, 8, shuffle=shuffle))) == 320
    assert proxy.sent <= (0.5 if shuffle else 3) * size
    assert ('shuffle_window=' in log.text) == shuffle


def test_a_bucket_that_goes_down_skips_no_image(packed, upload, proxy, impatient):
    dataset = ClassificationDataset(upload(packed), 'train', pipeline=PIPELINE, skip_broken=True)
    proxy.fault = lambda number, line: '503'
    with pytest.raises(RuntimeError, match='Cannot reach'):
        batches_of(dataset)
    proxy.reset()
    assert_same_data(dataset, ClassificationDataset(packed, 'train', pipeline=PIPELINE))
