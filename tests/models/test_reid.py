import pytest
import torch
from mmengine.dataset import default_collate, pseudo_collate

from mmdata_ext.datasets import ReIDDataset
from mmdata_ext.errors import ConfigError
from mmdata_ext.models import ReIDModel
from tests.support import write_identities

PIPELINE = [
    dict(type='LoadImages'),
    dict(type='ResizeImages', height=16, width=8),
    dict(type='PackBatch'),
]


@pytest.fixture
def model():
    torch.manual_seed(0)
    return ReIDModel(dict(type='ConvNet', widths=(4, 6)), num_classes=12)


def batch(labels):
    inputs = torch.randint(0, 256, (len(labels), 3, 16, 8), dtype=torch.uint8)
    return {'inputs': inputs, 'class_index': torch.tensor(labels)}


def test_predictions_are_the_unit_embeddings_with_their_columns(model):
    data = batch([3, 1])
    embeddings = model.eval()(data['inputs'] / 255, mode='tensor').detach()
    torch.testing.assert_close(embeddings.norm(dim=1), torch.ones(2))
    rows = model.val_step(data)
    assert [row['class_index'] for row in rows] == [3, 1]
    torch.testing.assert_close(torch.from_numpy(rows[1]['embedding']), embeddings[1])


@pytest.mark.parametrize('autocast', [False, True])
def test_triplet_acts_before_the_neck_and_the_classifier_after_it(model, autocast):
    with torch.autocast('cpu', enabled=autocast):
        losses = model(**model.data_preprocessor(batch([0, 0, 1, 1])), mode='loss')
    losses['loss_triplet'].backward(retain_graph=True)
    assert model.neck.weight.grad is None
    assert model.backbone.layers[0][0].weight.grad.any()
    losses['loss_identity'].backward()
    assert model.neck.weight.grad.any() and model.neck.bias.grad is None


def test_orientations_join_the_embeddings_of_all_eight_views(model):
    inputs = torch.rand(2, 3, 8, 8)
    views = [image.rot90(turns, (2, 3)) for image in (inputs, inputs.mT) for turns in range(4)]
    expected = sum(torch.dot(*model.eval()(view)) for view in views) / 8
    joined = ReIDModel(model.backbone, num_classes=12, orientations=8).eval()(inputs)
    assert joined.shape == (2, 8 * 6)
    torch.testing.assert_close(torch.dot(*joined), expected)


def test_too_few_classes_is_explained(model):
    with pytest.raises(ConfigError, match="num_classes='auto'"):
        model(**model.data_preprocessor(batch([0, 12])), mode='loss')


@pytest.mark.parametrize('collate', [default_collate, pseudo_collate])
@pytest.mark.parametrize('sampler', [None, dict(num_ids=2, ins_per_id=3)])
def test_takes_items_and_groups_from_a_stock_loader(tmp_path, model, collate, sampler):
    write_identities(tmp_path / 'people')
    dataset = ReIDDataset(sampler, data_root=tmp_path / 'people', pipeline=PIPELINE)
    items = [dataset[0], dataset[20]]
    data = model.data_preprocessor(collate(items))
    labels = torch.cat([torch.as_tensor(item['class_index']).view(-1) for item in items])
    pixels = torch.cat([item['inputs'].reshape(-1, 3, 16, 8) for item in items])
    assert data['data_samples']['class_index'].tolist() == labels.tolist()
    torch.testing.assert_close(data['inputs'], pixels / 255)
    assert len(model(**data, mode='predict')) == (12 if sampler else 2)
