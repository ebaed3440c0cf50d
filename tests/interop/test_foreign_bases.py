from mmengine.registry import MODELS

from mmdata_ext.engine import load_config


def test_a_config_of_mmpretrain_is_a_base(tmp_path):
    (tmp_path / 'mine.py').write_text(
        "_base_ = ['mmpretrain::lenet/lenet5_mnist.py']\nmodel = dict(backbone=dict(num_classes=3))"
    )
    model = MODELS.build(load_config(tmp_path / 'mine.py').model)
    assert model.backbone.classifier[-1].out_features == 3
