import numpy as np

from mmdata_ext.inference import Embedder
from tests.support import ROOT, mmdata, run, write_identities

CONFIG = f"""
_base_ = [{str(ROOT / 'configs/reid_triplet.py')!r}]
model = dict(backbone=dict(_delete_=True, type='mmpretrain.ResNet', depth=18, base_channels=4,
                           stem_channels=4, norm_cfg=dict(type='BN')))
train_cfg = dict(max_iters=1)
"""


def test_a_model_with_a_peers_backbone_opens_alone_in_a_new_process(tmp_path):
    people, config = write_identities(tmp_path / 'people'), tmp_path / 'job.py'
    config.write_text(CONFIG)
    assert mmdata('train', config, '--data-root', people, '--work-dir', tmp_path / 'run') == 0
    run('-m', 'mmdata_ext', 'embed', tmp_path / 'run', people, '--out', tmp_path / 'e.npz')
    expected = Embedder(tmp_path / 'run', config).embed(people).features
    np.testing.assert_allclose(np.load(tmp_path / 'e.npz')['features'], expected, atol=1e-6)
