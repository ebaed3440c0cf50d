import pytest
from mmengine import registry

import mmdata_ext
from mmdata_ext.engine.config import load_config, shipped_configs
from tests.support import run

OPTIONAL = """av grain huggingface_hub jax keras mmdet mmpretrain onnx onnxruntime pyarrow
pytorch_metric_learning s3fs safetensors soundfile soxr tensorflow timm torchvision transformers"""


def test_importing_loads_no_optional_package():
    # MMEngine itself imports transformers, where that is installed.
    code = 'import sys, mmengine.runner; old = {*sys.modules}; import mmdata_ext; '
    loaded = run('-c', code + 'print(*sys.modules.keys() - old)').stdout.split()
    assert 'mmdata_ext.engine' in loaded
    assert not set(loaded) & set(OPTIONAL.split())


@pytest.mark.parametrize(
    'name',
    [
        'MNIST',
        'FashionMNIST',
        'PCAM',
        'ReIDDataset',
        'Omniglot',
        'StemDataset',
        'MUSDB18',
        'GrainDataset',
    ],
)
def test_datasets_resolve_bare_and_with_the_scope(name):
    assert registry.DATASETS.get(name) is registry.DATASETS.get(f'mmdata_ext.{name}')
    assert registry.DATASETS.get(name).__module__.startswith('mmdata_ext.')


def test_no_transform_of_ours_hides_or_loses_to_another():
    for name, ours in mmdata_ext.registry.TRANSFORMS.module_dict.items():
        assert registry.TRANSFORMS.get(name) is ours


@pytest.mark.parametrize('name', sorted(path.stem for path in shipped_configs().glob('*.py')))
def test_data_root_reaches_every_dataset_of_a_shipped_config(name):
    cfg = load_config(name, data_root='my data, 2')
    assert {cfg[f'{s}_dataloader'].dataset.data_root for s in ('train', 'val', 'test')} == {
        'my data, 2'
    }


def test_registering_a_name_again_replaces_the_class(log):
    ours = mmdata_ext.registry

    def run_cell():
        @ours.register(ours.MODELS)
        class FromANotebook:
            pass

        return FromANotebook

    run_cell()
    latest = run_cell()
    assert registry.MODELS.module_dict.pop('FromANotebook') is latest
    assert ours.MODELS.module_dict.pop('FromANotebook') is latest
    assert 'replaces' in log.text
