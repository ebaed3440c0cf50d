"""A spec is plain data that rules, over random trees, lists and arguments."""

import hashlib
import json
import os
import random
import sys

import pytest

from mmdata_ext.datasets import ClassificationDataset, DatasetSpec, ReIDDataset
from mmdata_ext.errors import ConfigError, DataError, MMDataError
from tests.layout_support import labelled, lay_out, warnings_in, write

SPLITS = ('train', 'val', 'test')
FORMS = ['{label}/{file}', '{label}/day{day}/{file}', 'cam{day}/{label}/{file}', 'x/{file}']


class World:
    """A random dataset that can grow, and the truth about its files."""

    def __init__(self, root, seed):
        self.root, self.random = root, random.Random(seed)
        pick = self.random.choice
        self.kind = pick([ClassificationDataset, ReIDDataset])
        self.form = pick(['', 'unzipped/']) + pick(FORMS)
        self.is_listed = 'x/' in self.form
        self.own_splits = pick([[], [], [], ['train', 'test'], ['train', 'valid', 'test']])
        if self.own_splits and not self.is_listed:
            self.form = self.form.replace('unzipped/', '', 1).join(['{split}/', ''])
        self.arguments = pick([{}, {}, dict(test_share=0.4), dict(fold=(1, 3))])
        self.arguments |= {} if 'fold' in self.arguments else dict(val_share=0.2)
        self.arguments |= pick([{}, {}, dict(group_by='{group}_*')])
        if self.is_listed:
            self.arguments |= pick([{}, dict(ann_file='seen.csv')])
        self.labels, self.rows = [], {}
        self.grow(pick([2, 30, 30, 30]), may_tie=True)
        lay_out(root, *self.random.sample(['README.md', 'LICENSE', 'cover.jpg', 'Thumbs.db'], 2))

    def grow(self, count, may_tie=False):
        """Add labels, and images of the old ones. A tie between two old units must move one."""
        pick = self.random.choice
        new = [''.join(self.random.sample('abcdefghiklmnoprstu', 6)) for _ in range(count)]
        new += [name.upper() for name in new[: count // 8] if self.kind is ReIDDataset]
        new += ['unknown'] * may_tie
        for label in [*self.random.sample(self.labels, len(self.labels) // 3), *new]:
            for _ in range(self.random.randint(5, 9)):
                serial, split = len(self.rows), pick(self.own_splits or [''])
                file = f'{label.lower()}{serial}_{self.random.getrandbits(20)}.jpg'
                path = self.form.format(label=label, day=pick('12'), file=file, split=split)
                is_copy = may_tie and self.rows and self.random.random() < 0.03
                content = pick([*self.rows.values()])[2] if is_copy else path
                lay_out(self.root, path)
                (self.root / path).write_text(content)
                self.rows[path] = label, split, content
        self.labels += new
        if self.is_listed:
            width = 3 if self.own_splits else 2
            rows = [('file', 'label', 'split'), *((p, *row[:2]) for p, row in self.rows.items())]
            write(self.root / 'seen.csv', *(','.join(row[:width]) for row in rows))

    def read(self, **arguments):
        return [self.kind(data_root=self.root, split=split, **arguments) for split in SPLITS]

    def sides(self, datasets):
        parts = [labelled(dataset, self.root) for dataset in datasets]
        read = {(self.rows[path][0].lower(), label) for own in parts for path, label in own.items()}
        assert all(name == label.lower() for name, label in read) and len(read) == len(dict(read))
        side = {path: split for split, own in zip(SPLITS, parts) for path in own}
        assert len(side) == sum(map(len, parts)), 'a row is on two sides'
        return side


@pytest.mark.parametrize('seed', range(40))
def test_random_data(seed, tmp_path, log, monkeypatch):
    world = World(tmp_path, seed)
    is_reid = world.kind is ReIDDataset
    try:
        datasets = world.read(**world.arguments)
    except MMDataError as error:
        is_tiny, is_unclear = len(world.labels) < 9, 'cam' in world.form and not is_reid
        assert (is_tiny or is_unclear) and str(tmp_path) in str(error)
        return
    side = world.sides(datasets)

    nobody = {path for path, row in world.rows.items() if row[0] == 'unknown' and is_reid}
    assert side.keys() == world.rows.keys() - nobody
    assert ('placeholders' in log.text) == is_reid
    if (tmp_path / 'cover.jpg').exists() and 'ann_file' not in world.arguments:
        assert 'cover.jpg' in ' '.join(warnings_in(log))

    for path in side:
        given = world.rows[path][1]
        assert side[path] == 'test' if given == 'test' else side[path] != 'test' or not given
    together = [lambda path: world.rows[path][2]] + [
        lambda path: world.rows[path][0].lower()
    ] * is_reid
    for key in [] if world.own_splits else together:
        assert len({(key(path), side[path]) for path in side}) == len(set(map(key, side)))

    spec = json.loads(json.dumps(datasets[0].spec.to_dict()))
    assert all(dataset.spec.to_dict() == spec for dataset in datasets)
    with monkeypatch.context() as patch:
        for name in [name for name in sys.modules if name.startswith('mmdata_ext.detect')]:
            patch.setitem(sys.modules, name, None)
        for ours, again in zip(datasets, world.read(spec=spec)):
            assert ours.load_data_list() == again.load_data_list()

    world.grow(10)
    grown = world.sides(world.read(**world.arguments))
    for path in (path for path in side if grown[path] != side[path]):
        # Only what filled a side, or was all that its class had to train on, may move back.
        label = world.rows[path][0]
        peers = [own for own in side if side[own] == side[path]]
        if is_reid:
            assert len({world.rows[own][0].lower() for own in peers}) <= 2
        else:
            of_class = [own for own in side if side[own] != 'test' and world.rows[own][0] == label]
            assert len(peers) == 1 or len(set(peers) & set(of_class)) == 1


def test_a_saved_spec_is_used_without_being_named(tmp_path, log):
    lay_out(tmp_path, 'brook/{a,b,c,d}_{1,2}.jpg', 'fen/{e,f,g,h}_{1,2}.jpg')
    told = ReIDDataset(data_root=tmp_path, split='test', layout='*/{identity}_*', test_share=0.5)
    told.spec.save(tmp_path / 'mmdata.json')
    assert ReIDDataset(data_root=tmp_path, split='test').load_data_list() == told.load_data_list()
    assert len(ReIDDataset(data_root=tmp_path, split='train', test_share=0)) == 16
    lay_out(tmp_path, 'fen/new.jpg')
    ReIDDataset(data_root=tmp_path)
    assert 'fen/new.jpg' in warnings_in(log)[-1]
    with pytest.raises(ConfigError, match='is for reid, not classification'):
        ClassificationDataset(tmp_path)
    with pytest.raises(ConfigError, match='says otherwise'):
        ReIDDataset(data_root=tmp_path, spec=tmp_path / 'mmdata.json', layout='{identity}/*')


def test_reading_writes_nothing_into_the_data(tmp_path):
    for path in lay_out(tmp_path, '{a,b}/{1..9}.jpg'):
        (tmp_path / path).write_text(path)
    before = list(os.walk(tmp_path))
    digests = ClassificationDataset(tmp_path, 'train').digests()
    assert list(os.walk(tmp_path)) == before
    known = {hashlib.sha1(f'{c}/{n}.jpg'.encode()).digest()[:8] for c in 'ab' for n in range(1, 10)}
    assert {digest.tobytes() for digest in digests.astype('<u8')} < known


PART = {'format': 'pattern', 'patterns': '{label}/*'}


@pytest.mark.parametrize(
    ('stored', 'words'),
    [
        ('{"task": "reid",', 'line 1'),
        ('[' * 100_000, 'not a valid spec'),
        ([], 'A spec is a dict'),
        ({'version': 2, 'task': 'reid'}, 'Upgrade'),
        ({'parts': [PART]}, 'needs "task"'),
        ({'task': 'ReID'}, 'task cannot be'),
        ({'task': 'reid', 'part': [PART]}, 'Did you mean "parts"'),
        ({'task': 'reid', 'parts': PART}, '"parts" of a DatasetSpec must be'),
        ({'task': 'reid', 'parts': [{**PART, 'folder': 3}]}, '"folder" of a Part must be str'),
        ({'task': 'reid', 'parts': [{**PART, 'split': 'tests'}]}, 'Did you mean "test"'),
        ({'task': 'reid', 'splitting': {'test_share': '20%'}}, 'test_share must be'),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_damaged_spec_is_named(stored, words, tmp_path):
    path = tmp_path / 'mmdata.json'
    path.write_text(stored if isinstance(stored, str) else json.dumps(stored))
    with pytest.raises(DataError, match=words) as error:
        DatasetSpec.load(path)
    assert str(path) in str(error.value)
