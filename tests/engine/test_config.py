import pytest

from mmdata_ext.codecs.checkpoints import locate_weights
from mmdata_ext.engine import load_config
from mmdata_ext.errors import ConfigError
from tests.download.mirror import serve


@pytest.mark.parametrize(
    'base', ["['mmdata_ext::reid_triplet.py']", '"mmdata_ext::reid_triplet.py"']
)
def test_a_shipped_config_is_a_base_from_any_folder(tmp_path, monkeypatch, base):
    (tmp_path / 'my configs').mkdir()
    (tmp_path / 'my configs/first.py').write_text(f'_base_ = {base}\ntrain_cfg = dict(max_iters=7)')
    (tmp_path / 'second.py').write_text(
        "_base_ = ['my configs/first.py']\nname = '{{fileBasenameNoExtension}}'\n"
        'steps = _base_.train_cfg.max_iters'
    )
    monkeypatch.chdir(tmp_path)
    cfg = load_config('second.py')
    assert (cfg.filename, cfg.name, cfg.steps) == ('second.py', 'second', 7)
    assert cfg.model == load_config('reid_triplet').model
    assert cfg.train_cfg.val_interval == 500


def test_a_missing_base_says_how_to_name_a_shipped_one(tmp_path):
    (tmp_path / 'mine.py').write_text("_base_ = ['reid_triplet.py']")
    with pytest.raises(ConfigError, match=r'mmdata_ext::<name>\.py'):
        load_config(tmp_path / 'mine.py')


def test_data_root_does_not_merge_different_sets(tmp_path):
    def config(*parts):
        dataset = dict(type='ConcatDataset', datasets=parts)
        (tmp_path / 'mine.py').write_text(f'train_dataloader = dict(dataset={dataset})')
        return load_config(tmp_path / 'mine.py', 's3://bucket/c').train_dataloader.dataset

    with pytest.raises(ConfigError, match='one and the same'):
        config(dict(data_root='a'), dict(data_root='b'))
    lists = config(dict(data_root='a', ann_file='1.txt'), dict(data_root='a', ann_file='2.txt'))
    assert [part.data_root for part in lists.datasets] == ['s3://bucket/c'] * 2


def test_a_mirror_does_not_replace_a_url_of_weights():
    with (
        serve({'w.pth': b'weights'}) as server,
        open(locate_weights(f'{server.url}/w.pth')) as file,
    ):
        assert file.read() == 'weights'
