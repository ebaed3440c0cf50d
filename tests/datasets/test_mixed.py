import numpy as np
import pytest
import torch
from mmengine.dataset import ConcatDataset, RepeatDataset
from mmengine.structures import BaseDataElement, InstanceData

from mmdata_ext import Stream
from mmdata_ext.core.batch import concatenate
from mmdata_ext.datasets import ClassificationDataset, MixedDataset, ReIDDataset
from mmdata_ext.engine.loaders import build_loader
from mmdata_ext.errors import ConfigError
from mmdata_ext.stream import StreamLoader, WeightedSampler
from tests.stream.parts import People, Rows
from tests.support import assert_batches_equal, write_identities

TRIPLETS = dict(num_ids=8, ins_per_id=4)


def animals(names, size=30, **more):
    """Each row also holds its class's name, which no renumbering touches."""
    labels = np.arange(size) % len(names)
    return Rows(names, gt_label=labels, name=np.array(names)[labels], **more)


def shares(stream, draws=100_000):
    steps = range(7, 7 + draws // stream.batch_size)
    owners = stream.source.owners()[np.concatenate([stream.indices(step) for step in steps])]
    return np.bincount(owners) / len(owners)


@pytest.mark.parametrize('sizes', [(30, 1000, 7), (300_000, 50, 4000)])
def test_the_shares_hold_whatever_the_sizes(sizes):
    mix = MixedDataset([Rows(gt_label=np.zeros(size, int)) for size in sizes], [0.7, 0.28, 0.02])
    assert shares(Stream(mix, 64)) == pytest.approx([0.7, 0.28, 0.02], rel=0.01)


def test_the_shares_hold_for_triplets():
    random = np.random.default_rng(0)
    sets = [People(random.integers(1, 30, count)) for count in (7, 400, 30)]
    stream = Stream(MixedDataset(sets, [0.6, 0.3, 0.1], TRIPLETS))
    assert shares(stream) == pytest.approx([0.6, 0.3, 0.1], rel=0.01)
    identities, owners = stream.source.column('class_index'), stream.source.owners()
    batches = np.array([stream.indices(step) for step in range(2 * len(stream))])
    for runs in identities[batches].reshape(-1, 8, 4):
        assert (runs == runs[:, :1]).all() and len(set(runs[:, 0])) == 8
    for ranks_part in np.split(batches, 4, axis=1):
        assert (owners[ranks_part] == 0).mean() == pytest.approx(0.6, abs=0.06)


def test_every_batch_has_nearly_the_shares_and_an_epoch_wears_rows_evenly():
    stream = Stream(MixedDataset([animals(['a'], 40), animals(['a'], 600)], [1, 3]), 32)
    batches = [stream.indices(step) for step in range(len(stream))]
    assert {int((batch < 40).sum()) for batch in batches} <= {7, 8, 9}
    counts = np.bincount(np.concatenate(batches), minlength=640)
    assert set(counts[:40]) == {4} and set(counts[40:]) == {0, 1}


def test_mixes_nest_and_repeat():
    one, two, three = (animals(names, 60) for names in (['a'], ['b', 'a'], ['c', 'b']))
    mix = MixedDataset([MixedDataset([three, two], [1, 3]), RepeatDataset(one, 5)], [4, 1])
    stream = Stream(mix, 60)
    assert shares(stream, 6000) == pytest.approx([0.2, 0.6, 0.2], rel=0.01)
    assert np.array(mix.metainfo['classes'])[stream[0]['gt_label']].tolist() == list(
        stream[0]['name']
    )


@pytest.fixture(scope='module')
def folders(tmp_path_factory):
    return [write_identities(tmp_path_factory.mktemp('set'), count) for count in (12, 20)]


@pytest.mark.parametrize('triplets', [None, TRIPLETS])
def test_the_batches_are_the_same_for_any_number_of_ranks(folders, triplets):
    pipeline = [
        dict(type='LoadImages'),
        dict(type='RandomPadCrop', padding=3),
        dict(type='PackBatch', keep='img_path'),
    ]
    sets = [ReIDDataset(triplets, data_root=folder, pipeline=pipeline) for folder in folders]
    mix, people = MixedDataset(sets, [2, 1]), set()
    for step in (*range(12), 10**9):
        whole = Stream(mix, 32, 5, last_batch='drop')[step]
        for world_size in (2, 4):
            parts = [
                Stream(mix, 32, 5, rank, world_size, last_batch='drop')[step]
                for rank in range(world_size)
            ]
            assert_batches_equal(concatenate(parts), whole)
        assert torch.equal(whole['gt_label'], whole['class_index'])
        people |= {
            (path.rpartition('/')[0], int(label))
            for path, label in zip(whole['img_path'], whole['gt_label'])
        }
    assert len(people) == len(dict(people)) == len({label for _, label in people}) > 20
    assert Stream(mix, 32).source.facts()['num_classes'] == sum(len(s.pids) for s in sets)


def test_classes_are_aligned_by_name():
    mix = MixedDataset([animals(['dog', 'cat']), animals(['eel', 'cat', 'dog'])])
    assert mix.metainfo['classes'] == ('dog', 'cat', 'eel')
    classes, stream = np.array(mix.metainfo['classes']), Stream(mix, 20)
    assert stream.source.facts() == {'num_classes': 3}
    for batch in stream:
        assert classes[batch['gt_label']].tolist() == list(batch['name'])
    for index in range(-60, 60):
        item = mix[index]
        assert classes[item['gt_label']] == item['name']
        assert (
            [mix.get_data_info(index)['gt_label']] == mix.get_cat_ids(index) == [item['gt_label']]
        )


def test_the_class_counts_are_those_of_an_epoch(tmp_path):
    for name, count in (('few', 2), ('many', 3)):
        write_identities(tmp_path / name / 'train', count, 4)
        write_identities(tmp_path / name / 'test', count, 1)
    for folder in tmp_path.glob('few/*/person00'):
        folder.rename(folder.with_name('zebra'))
    sets = [ClassificationDataset(tmp_path / name, 'train') for name in ('few', 'many')]
    mix = MixedDataset(sets, [2, 3])
    assert mix.metainfo['classes'] == ('person01', 'zebra', 'person00', 'person02')
    assert Stream(mix, 4).source.facts() == {'num_classes': 4, 'class_counts': [8, 4, 4, 4]}
    assert Stream(MixedDataset(sets, [7, 3]), 4).source.facts()['class_counts'] == [9, 7, 2, 2]


def test_a_set_can_be_given_the_labels_of_another_mix():
    mix = MixedDataset([animals(['eel', 'dog'], 2)], metainfo=dict(classes=['dog', 'cat', 'eel']))
    assert Stream(mix, 2, shuffle=False)[0]['gt_label'].tolist() == [2, 0]


def pack_samples(row):
    instances = InstanceData(labels=torch.tensor([row['gt_label']] * 2))
    sample = BaseDataElement(gt_label=torch.tensor([row['gt_label']]), gt_instances=instances)
    return {'name': row['name'], 'data_samples': sample}


class Pairs(list):
    """As torchvision's datasets are."""

    def __init__(self, classes):
        super().__init__((name, label) for label, name in enumerate(classes))
        self.classes = classes


def test_labels_are_aligned_in_data_samples_and_in_pairs():
    mix = MixedDataset([animals(names, pipeline=[pack_samples]) for names in (['a'], ['b', 'a'])])
    batch = Stream(mix, 20)[0]
    for name, sample in zip(batch['name'], batch['data_samples']):
        assert [*sample.gt_label, *sample.gt_instances.labels] == ['ab'.index(name)] * 3
    pairs = MixedDataset([Pairs(['a', 'b']), Pairs(['c', 'a'])])
    assert list(pairs) == [('a', 0), ('b', 1), ('c', 2), ('a', 0)]
    assert Stream(pairs, 4, shuffle=False)[0]['1'].tolist() == [0, 1, 2, 0]


def test_classes_are_balanced_within_each_set():
    sets = [Rows(['a', 'b'], gt_label=np.arange(100) // 90), Rows(['c'], gt_label=[0] * 300)]
    stream = Stream(MixedDataset(sets), 400, balance_classes=True)
    assert np.bincount(stream[0]['gt_label']).tolist() == [100, 100, 200]


def test_evaluation_reads_each_row_once():
    mix = MixedDataset([animals(['a'], 3), animals(['b'], 8)], [9, 1])
    loader = build_loader(dict(dataset=mix, batch_size=4), 0, training=False)
    assert concatenate(list(loader))['sample_idx'].tolist() == list(range(11))
    with pytest.raises(ConfigError, match='need shuffle=True'):
        build_loader(dict(dataset=mix, batch_size=4, shuffle=False), 0, training=True)


def test_torchs_loader_gets_the_shares_or_a_warning(log):
    def labels(mix, **options):
        loader = torch.utils.data.DataLoader(mix, 100, collate_fn=list, **options)
        return np.bincount([item['gt_label'] for item in next(iter(loader))]).tolist()

    mix = MixedDataset([animals(['a'], 10), animals(['b'], 90)])
    assert labels(mix, sampler=WeightedSampler(mix, 0)) == [50, 50]
    assert not log.text
    assert labels(MixedDataset(mix.datasets)) == [10, 90]
    assert log.text.count('its weights do not apply') == 1


def test_names_that_differ_only_in_spelling_are_a_question():
    sets, both = [animals(['Sea lion']), animals(['sea_lion'])], ('Sea lion', 'sea_lion')
    with pytest.raises(ConfigError, match='"Sea lion", "sea_lion" may be one class'):
        MixedDataset(sets)
    assert MixedDataset(sets, metainfo=dict(classes=both)).metainfo['classes'] == both


def test_a_saved_position_belongs_to_its_shares_and_classes():
    def loader(weights, names):
        return StreamLoader(Stream(MixedDataset([animals(['a', 'b']), animals(names)], weights), 8))

    state = loader([1, 2], ['a', 'c']).state_dict()
    loader([2, 4], ['a', 'c']).load_state_dict(state)
    for changed in (loader([1, 3], ['a', 'c']), loader([1, 2], ['c', 'a'])):
        with pytest.raises(ConfigError, match='would mean other batches'):
            changed.load_state_dict(state)


def without_label(row):
    return {'name': row['name']}


@pytest.mark.parametrize(
    ('make', 'message'),
    [
        (lambda: MixedDataset([]), 'needs datasets'),
        (lambda: MixedDataset([animals(['a'])], [1, 2]), 'must be 1 numbers'),
        (lambda: MixedDataset([animals(['a'])] * 2, [1, -1]), 'none of them negative'),
        (lambda: MixedDataset([animals(['a'])] * 2, ['1', '1']), 'must be 2 numbers'),
        (lambda: MixedDataset([animals(['a']), iter([])]), 'Set 1 .* by index'),
        (lambda: MixedDataset([animals(['a']), Rows(gt_label=[0])]), 'set 1 .* has none'),
        (lambda: MixedDataset([animals(['a']), People([2])]), 'cannot mix identities'),
        (lambda: MixedDataset([animals(['a'])], None, TRIPLETS), 'needs sets of identities'),
        (
            lambda: MixedDataset([People([4] * 2), People([4] * 20)], None, TRIPLETS),
            'Set 0 of the mix is to give 4 of the 8 identities in a batch, but it has only 2',
        ),
        (
            lambda: MixedDataset([animals([n], pipeline=[without_label]) for n in 'ab']),
            'gives no gt_label',
        ),
    ],
)
def test_a_mix_that_cannot_work_is_refused(make, message):
    with pytest.raises(ConfigError, match=message):
        Stream(make(), 32)[0]


def test_concatenated_identities_stay_apart_in_both_columns():
    batch = Stream(ConcatDataset([People([1, 1]), People([1])]), 3, shuffle=False)[0]
    assert batch['gt_label'].tolist() == batch['class_index'].tolist() == [0, 1, 2]


def concatenated(*sets):
    return Stream(torch.utils.data.ConcatDataset(sets), 4)


def test_concatenated_classes_that_agree_keep_their_labels():
    stream = concatenated(animals(['cat']), animals(['cat', 'dog']))
    assert stream.source.facts() == {'num_classes': 2}


@pytest.mark.parametrize(
    ('first', 'second', 'message'),
    [
        (['cat', 'dog'], ['cat', 'eel'], 'label 1 means "dog" and "eel"'),
        (['0', '1'], ['1', '2'], 'label 0 means "0" and "1"'),
        (['cat', 'dog'], ['0', '1'], 'label 0 means "cat" and "0"'),
    ],
)
def test_concatenated_classes_that_clash_are_refused(first, second, message):
    with pytest.raises(ConfigError, match=message):
        concatenated(animals(first), animals(second))


def test_identities_are_not_concatenated_with_classes():
    with pytest.raises(ConfigError, match='cannot mix identities'):
        concatenated(People([2, 2]), animals(['cat', 'dog']))


def test_sets_that_need_different_models_are_refused():
    sets = [Rows(x=[0]), Rows(x=[0])]
    sets[0].facts, sets[1].facts = lambda: {'sample_rate': 8000}, lambda: {'sample_rate': 44100}
    with pytest.raises(ConfigError, match='differ in sample_rate: 8000 and 44100'):
        Stream(ConcatDataset(sets), 2).source.facts()
