"""MOTChallenge folders, videos and tracklets."""

import csv
import random
import shutil

import numpy as np
import pytest
from PIL import Image

from mmdata_ext.codecs import jpeg
from mmdata_ext.datasets import ClassificationDataset, ReIDDataset
from mmdata_ext.datasets.packing import pack_images
from mmdata_ext.errors import ConfigError, DataError, MMDataError
from mmdata_ext.inspection import check_folder
from tests.layout_support import lay_out, offered, summary, warnings_in, write
from tests.support import mmdata
from tests.track_support import (
    SIDE,
    film,
    lines_of,
    write_clip,
    write_frames,
    write_mot17,
    write_video,
)

IMAGES, BOXES = film()


def everything(root, **arguments):
    pipeline = [dict(type='LoadImages')]
    return ReIDDataset(data_root=root, split='train', test_share=0, pipeline=pipeline, **arguments)


def crops_of(dataset):
    """RGB pixels by frame and track."""
    items = (dataset[row] for row in range(len(dataset)))
    return {
        (item['frame'], int(dataset.identity_name(item['gt_label']).split('/')[-1])): item['img'][
            ..., ::-1
        ]
        for item in items
    }


def assert_cut_as_pillow_does(dataset, frames, boxes=BOXES):
    crops = crops_of(dataset)
    assert sorted(crops) == [box[:2] for box in boxes]
    for frame, track, x, y in boxes:
        expected = frames[frame - 1].crop((x - 1, y - 1, x - 1 + SIDE, y - 1 + SIDE))
        assert np.array_equal(crops[frame, track], expected)


@pytest.fixture
def frames(tmp_path):
    write_frames(tmp_path / 'walk/img1', IMAGES, '{:06d}.png')
    return tmp_path / 'walk'


@pytest.fixture
def av():
    return pytest.importorskip('av')


def test_mot17_is_read_once_and_split_by_track(tmp_path, log):
    train, test = (
        ReIDDataset(data_root=write_mot17(tmp_path / s), split=s) for s in ('train', 'test')
    )
    names = [set(own.read_column('identity')) for own in (train, test)]
    assert names[0] | names[1] == {f'MOT17-0{s}/{t}' for s in (2, 4) for t in range(1, 9)}
    assert not names[0] & names[1] and len(train) + len(test) == 144
    assert all('test/MOT17-01-DPM/img1/' in text for text in warnings_in(log))
    frames, is_query = test.read_column('frame'), test.read_column('is_query')
    encounters = test.read_column('encounter')
    can_match = ~is_query & ~np.isin(encounters, encounters[is_query])
    assert (set(frames[is_query]), set(frames[can_match])) == ({1, 2, 3}, {7, 8, 9})


def test_crops_of_jpeg_frames_are_pillows_and_each_frame_is_decoded_once(tmp_path, monkeypatch):
    write_frames(tmp_path / 'img1', IMAGES)
    write(tmp_path / 'gt/gt.txt', *lines_of(BOXES[::-1]))
    dataset, calls, decode = everything(tmp_path), [], jpeg.decode
    monkeypatch.setattr(jpeg, 'decode', lambda *args: calls.append(1) or decode(*args))
    assert_cut_as_pillow_does(dataset, [Image.open(p) for p in sorted(tmp_path.glob('img1/*'))])
    assert len(calls) <= len(IMAGES)


def test_flags_classes_visibility_and_edges(frames):
    rows = ['1,1,1,1,9,9,1,1,1', '1,2,1,1,9,9,0,1,1', '1,3,1,1,9,9,1,7,1', '1,4,1,1,9,9,1,1,0.1']
    rows += ['1,5,-4,189,9,9,1,1,0.5', '1,6,321,1,9,9,1,1,1', '1,7,1,1,320,192,1,1,-1']
    write(frames / 'gt/gt.txt', *rows)
    crops = crops_of(everything(frames))
    assert {track: c.shape[:2] for (_, track), c in crops.items()} == {
        1: (9, 9),
        5: (4, 4),
        7: (192, 320),
    }
    assert all(crop.flags.writeable for crop in crops.values())


def test_classes_of_tracks_keep_a_track_on_one_side(frames):
    write(frames / 'gt/gt.txt', *(lines_of([b], f'1,{b[1] % 2 + 1},1')[0] for b in BOXES))
    write(frames / 'gt/labels.txt', 'cow', 'red deer')
    sets = [ClassificationDataset(data_root=frames, split=s) for s in ('train', 'val', 'test')]
    tracks = [track for own in sets for track in set(own.read_column('group'))]
    assert sorted(tracks) == [f'walk walk/{track}' for track in range(1, 9)]
    assert sets[0].CLASSES == ('cow', 'red deer') and len(everything(frames)) == 72


PLAIN = '\n'.join(lines_of(BOXES, '0.9,-1,-1,-1')) + '\n'
VARIANTS = {
    'decimal commas': PLAIN.replace(',', ';').replace('.', ',').encode(),
    'quotes': ('"' + PLAIN.replace(',', '","').replace('\n', '"\n"') + '"').encode(),
    'rows of separators': (PLAIN + ',,,,,,,,\n').encode(),
    'spaces': PLAIN.replace(',', ' ').replace('\n', ' \n').encode(),
    'tabs': PLAIN.replace(',', '\t').encode(),
    'semicolons': PLAIN.replace(',', '; ').encode(),
    'windows': PLAIN.replace('\n', '\r\n').encode('utf-8-sig'),
    'old mac': PLAIN.replace('\n', '\r').encode(),
    'utf-16': PLAIN.encode('utf-16'),
    'header': b'frame,id,bb_left,bb_top,bb_width,bb_height,conf,x,y,z\n' + PLAIN.encode(),
    'comments': b'# made by a tracker\n\n' + PLAIN.replace('\n', '\n\n').encode(),
    'six fields': PLAIN.replace(',0.9,-1,-1,-1', '').encode(),
    'coco classes': PLAIN.replace('-1,-1,-1', '16,-1').encode(),
    'world places': PLAIN.replace('0.9,-1,-1,-1', '1,4.5,0.1,0').encode(),
    'savetxt': '\n'.join(
        ' '.join(f'{float(n):.18e}' for n in line.split(',')) for line in PLAIN.split()
    ).encode(),
    'from 0': '\n'.join(lines_of([(f - 1, *rest) for f, *rest in BOXES], '-1')).encode(),
}


@pytest.mark.parametrize('name', VARIANTS)
def test_variants_of_a_trackers_output(name, frames):
    (frames / 'out.txt').write_bytes(VARIANTS[name])
    assert_cut_as_pillow_does(everything(frames), IMAGES)


@pytest.mark.parametrize(
    ('text', 'problem'),
    [
        (PLAIN + '9,9,1,1,4', 'line 73: cannot read'),
        (PLAIN + '9,9,1,1,48,4', 'line 73: its fields'),
        (PLAIN + PLAIN, 'line 73: its track has a box'),
        (PLAIN + '10,1,1,1,9,9,1,-1,-1,-1', 'line 73: .*lacks its frame'),
        (PLAIN + '1,9,nan,1,9,9,1,-1,-1,-1', 'line 73: a number'),
        ('1,1,0.5,0.5,0.2,0.2\n', 'no box is left'),
        ('1,-1,5,5,20,20,0.9\n', 'in no track'),
        ('frame,id,x1,y1,x2,y2\n' + PLAIN, 'out.txt'),
    ],
    ids=lambda value: value[-20:],
)
def test_what_would_be_misread_is_refused(text, problem, frames):
    (frames / 'out.txt').write_text(text)
    with pytest.raises(DataError, match=problem):
        everything(frames)


def test_corners_are_a_question(frames):
    boxes = [box for box in BOXES if box[1] > 2]
    write(frames / 'out.txt', *(f'{f},{t},{x},{y},{x + SIDE},{y + SIDE}' for f, t, x, y in boxes))
    with pytest.raises(DataError) as error:
        everything(frames)
    assert_cut_as_pillow_does(everything(frames, **offered(error)[0]), IMAGES, boxes)


def test_frames_that_are_numbered_from_0(tmp_path):
    write_frames(tmp_path / 'frames', IMAGES, 'cam2_{}.png', start=0)
    write(tmp_path / 'results/run.txt', PLAIN)
    assert_cut_as_pillow_does(everything(tmp_path), IMAGES)


def test_two_trackers_are_a_question(frames):
    write(frames / 'a.txt', *lines_of(BOXES))
    write(frames / 'b.txt', *lines_of(BOXES[:16]))
    with pytest.raises(DataError) as error:
        everything(frames)
    assert [len(everything(frames, **arguments)) for arguments in offered(error)] == [72, 16]


def test_a_table_of_numbers_beside_identities_is_not_tracks(tmp_path):
    lay_out(tmp_path, '{ann,bob}/{1..3}.jpg')
    write(tmp_path / 'sizes.txt', '1 2 30 40 50 60')
    assert set(everything(tmp_path).read_column('identity')) == {'ann', 'bob'}


def test_a_sequence_without_frames_takes_no_others(tmp_path):
    write(tmp_path / 'a/gt/gt.txt', *lines_of(BOXES))
    write_frames(tmp_path / 'b/img1', IMAGES)
    with pytest.raises(DataError, match='no video or numbered frames'):
        everything(tmp_path)


def test_frame_step(tmp_path):
    write_frames(tmp_path / 'img1', [Image.new('RGB', (9, 9))] * 100)
    rows = [f'{frame},{track},1,1,5,5' for frame in range(1, 101) for track in (1, 2)]
    write(tmp_path / 'gt/gt.txt', *rows, '2,3,1,1,5,5')
    default = everything(tmp_path)
    assert default.spec.frame_step == 3
    assert sorted(crops_of(default)) == sorted(
        [(2, 3)] + [(f, t) for f in range(1, 101, 3) for t in (1, 2)]
    )
    assert len(everything(tmp_path, spec=default.spec)) == 69
    assert len(everything(tmp_path, spec=default.spec, frame_step=1)) == 201
    with pytest.raises(ConfigError, match='frame_step'):
        everything(tmp_path, frame_step=0)


def test_a_pack_of_shrunk_frames_keeps_every_box(tmp_path):
    pack_images(str(root := write_mot17(tmp_path / 'mot')), tmp_path / 'pack', max_side=160)
    packed = everything(tmp_path / 'pack')
    assert np.array_equal(packed.digests(), everything(root).digests())
    assert packed[len(packed) - 1]['img'].shape[0] in (24, 25)


def test_a_video_is_cut_once_wherever_it_and_the_cache_lie(tmp_path, av, monkeypatch):
    first = everything(root := write_clip(tmp_path / 'a'))
    with av.open(str(root / 'clip.mp4')) as container:
        assert_cut_as_pillow_does(first, [own.to_image() for own in container.decode(video=0)])
    with monkeypatch.context() as patch:
        patch.setattr(av, 'open', None)
        assert len(everything(root, spec=first.spec)) == 72
    monkeypatch.setenv('MMDATA_CACHE', str(tmp_path / 'cache'))
    second = everything(shutil.make_archive(tmp_path / 'b', 'zip', root))
    assert second.table.fingerprint() == first.table.fingerprint()
    assert np.array_equal(second.digests(), first.digests())


def test_a_phones_video_is_turned_upright(tmp_path, av):
    write_video(tmp_path / 'v.mp4', [own.rotate(90, expand=True) for own in IMAGES], rotation=-90)
    write(tmp_path / 'v.txt', PLAIN)
    _, _, x, y = BOXES[0]
    expected = np.array(IMAGES[0].crop((x - 1, y - 1, x - 1 + SIDE, y - 1 + SIDE)), float)
    assert abs(crops_of(everything(tmp_path))[1, 1] - expected).mean() < 10


def test_videos_go_with_lists_by_name(tmp_path, av, log):
    for name in ('a', 'b', 'c'):
        write_video(tmp_path / f'videos/{name}.mkv', IMAGES)
    write(tmp_path / 'labels/a.txt', *lines_of(BOXES[:2]))
    write(tmp_path / 'labels/b.txt', *lines_of(BOXES[:1]))
    assert list(everything(tmp_path).read_column('identity')) == ['a/1', 'a/2', 'b/1']
    assert 'c.mkv' in warnings_in(log)[0]
    (tmp_path / 'labels/b.txt').rename(tmp_path / 'labels/other.txt')
    with pytest.raises(DataError) as error:
        everything(tmp_path)
    assert list(everything(tmp_path, **offered(error)[2]).read_column('identity')) == ['c/1']


def test_bad_videos(tmp_path, av):
    write(write_clip(tmp_path) / 'tracks.txt', PLAIN + '10,1,1,1,9,9,1,-1,-1,-1')
    with pytest.raises(DataError, match='ends after 9 frames'):
        everything(tmp_path)
    (tmp_path / 'clip.mp4').rename(tmp_path / 'inner.bin')
    write(tmp_path / 'clip.mp4', 'ffconcat version 1.0', 'file inner.bin')
    with pytest.raises(DataError, match='Cannot decode the video'):
        everything(tmp_path)


@pytest.mark.parametrize('name', ['tracks.txt', 'clip.mp4'])
def test_damaged_files_give_rows_or_our_error(name, tmp_path, av):
    path, draw, outcomes = write_clip(tmp_path, frames=3) / name, random.Random(0), set()
    original = path.read_bytes()
    pieces = [b'', b',', b'-', b'\n', b'.', b'9' * 30, b'e9', b'nan', b'inf', b'\0', b'\xff', b'0']
    for _ in range(60):
        data = bytearray(original)
        for at in draw.sample(range(len(data)), draw.randint(1, 2)):
            data[at : at + 1] = draw.choice(pieces)
        path.write_bytes(data)
        try:
            outcomes.add(bool(crops_of(everything(tmp_path))))
        except MMDataError:
            outcomes.add(False)
    assert outcomes == {True, False}


def test_mars(tmp_path):
    names = lay_out(tmp_path, 'bbox_train/0001/0001C{1,2}T0001F00{1..4}.jpg')
    lay_out(
        tmp_path, 'bbox_train/0003/0003C1T0001F001.jpg', 'info/{query_IDX,tracks_test_info}.mat'
    )
    write(tmp_path / 'info/train_name.txt', *(name.rpartition('/')[2] for name in names))
    for person in ('00-1', '0000', '0002'):
        lay_out(tmp_path, f'bbox_test/{person}/{person}C{{1,2}}T000{{1,2}}F00{{1..3}}.jpg')
    assert summary(tmp_path, 'test') == ((12, 24), 2, 2)
    assert len(set(ReIDDataset(data_root=tmp_path, split='test').read_column('tracklet'))) == 8
    assert summary(tmp_path, 'train', frame_step=2) == (5, 2, 2)


def test_duke_video(tmp_path):
    lay_out(tmp_path, 'train/000{1,2}/000{1,2}/0001_C6_F000{1..3}_X30823.jpg')
    lay_out(tmp_path, 'query/0005/0001/0005_C1_F0001_X1.jpg', 'gallery/0005/0002/0005C2F0001X1.jpg')
    assert summary(tmp_path, 'test') == ((1, 1), 1, 2)
    assert len(set(everything(tmp_path).read_column('tracklet'))) == 4


def test_an_encounter_comes_from_a_column_or_a_pattern(tmp_path):
    names = lay_out(tmp_path, '{ann,bob}/{7,8}_{l,r}.jpg')
    write(
        tmp_path / 'a.csv',
        'path,identity,Sighting ID,day',
        *(f'{n},{n[:3]},{n[4]},x' for n in names),
    )
    for arguments, expected in [
        (dict(ann_file='a.csv'), '77887788'),
        (dict(ann_file='a.csv', columns=dict(encounter='day')), 'x' * 8),
        (dict(layout='{identity}/{encounter}_*'), '77887788'),
    ]:
        assert ''.join(everything(tmp_path, **arguments).read_column('encounter')) == expected


def test_the_public_layouts(real_data):
    if not (root := real_data / 'more-layouts').is_dir():
        pytest.skip(f'{real_data} has no more-layouts/')
    for name in ('list', 'video'):
        assert summary(root / f'cameras-in-names/{name}/data', 'train') == (24, 4, 3)
        assert summary(root / f'cameras-in-names/{name}/data', 'test')[1:] == (3, 3)
    dataset = everything(root / 'videos-as-identities/data')
    with open(root / 'videos-as-identities/truth.csv') as file:
        truth = {(row[2], row[6]) for row in csv.reader(file) if row[3] == 'train'}
    boxes = (
        str((x, y, r - x, b - y)) for x, y, r, b in dataset.read_column('box').astype(int).tolist()
    )
    assert set(zip(dataset.read_column('identity'), boxes)) == truth and len(dataset) == 24


@pytest.mark.slow
@pytest.mark.parametrize('make', [write_mot17, write_clip])
def test_the_commands_need_only_the_path(make, tmp_path, av):
    checked = check_folder(root := make(tmp_path / 'data', tracks=12))
    assert checked.task == 'reid' and 'WARNING in test' not in checked.format()
    common = ['reid_triplet', '--data-root', root, '--work-dir', tmp_path / 'run']
    assert mmdata('train', *common, '--cfg-options', 'train_cfg.max_iters=2') == 0
    assert mmdata('test', *common, '--report') == 0
