import pytest
from mmpretrain.datasets import CustomDataset
from torchvision.datasets import ImageFolder

from mmdata_ext.datasets import ClassificationDataset
from tests.layout_support import lay_out, write


@pytest.fixture
def root(tmp_path):
    paths = lay_out(tmp_path / 'train', '{Zebra,ant,10,9,sea lion}/{1,10,2}.{jpg,PNG}')
    write(tmp_path / 'meta/train.txt', *(f'{path} {n % 7}' for n, path in enumerate(paths)))
    return tmp_path


def rows_of(dataset):
    return [
        (item['img_path'], item['gt_label'])
        for item in map(dataset.get_data_info, range(len(dataset)))
    ]


@pytest.mark.parametrize(
    'arguments',
    [
        {},
        dict(extensions=['.png']),
        dict(classes=list('vwxyz')),
        dict(ann_file='meta/train.txt', metainfo=dict(classes=list('abcdefgh'))),
    ],
)
def test_mmpretrain_gives_the_same_rows_and_classes(arguments, root):
    ours, theirs = (
        kind(data_root=str(root), data_prefix='train', **arguments)
        for kind in (ClassificationDataset, CustomDataset)
    )
    assert rows_of(ours) == rows_of(theirs)
    assert ours.class_to_idx == theirs.class_to_idx


def test_torchvision_gives_the_same_rows_and_classes(root):
    ours, theirs = ClassificationDataset(root / 'train'), ImageFolder(str(root / 'train'))
    assert (rows_of(ours), ours.class_to_idx) == (theirs.samples, theirs.class_to_idx)
