"""Compare settings of ``reid_osnet`` on training identities alone.

Usage: python -m benchmarks.osnet_settings DIR WEIGHTS. DIR is Market-1501's bounding_box_train.
Each candidate trains on 60% of its identities, and is scored on the others.
"""

from __future__ import annotations

import argparse
import tempfile
from pathlib import Path

from mmdata_ext.engine import load_config

from .photos import train

DATASET = 'train_dataloader.dataset'
SAMPLER, RATE = f'{DATASET}.triplet_sampler', 'optim_wrapper.optimizer.lr'
NO_ERASING, MARGIN, FULL_SIZE = (
    f'{DATASET}.pipeline.4.prob=0',
    'model.head.margin=0.3',
    'custom_hooks=[]',
)
CANDIDATES = {
    'the start': (),
    'another seed': ('randomness.seed=1',),
    'half the rate': (f'{RATE}=1e-3',),
    'twice the rate': (f'{RATE}=4e-3',),
    '8 identities × 4': (f'{SAMPLER}.num_ids=8', f'{SAMPLER}.ins_per_id=4'),
    'a linear head and triplets': (
        'model.head=None',
        'model.losses=None',
        'model.label_smoothing=0.1',
    ),
    'no erasing': (NO_ERASING,),
    'margin 0.3': (MARGIN,),
    'full size throughout': (FULL_SIZE,),
    'no erasing and margin 0.3': (NO_ERASING, MARGIN),
    'all three, in as much time': (NO_ERASING, MARGIN, FULL_SIZE, 'train_cfg.max_iters=800'),
}


def write_start(path: Path, weights: str) -> None:
    """The config that the candidates change."""
    cfg = load_config('reid_osnet')
    cfg.model.backbone.pretrained, cfg.model.head.margin = weights, 0.1
    cfg.train_cfg.max_iters, cfg.train_dataloader.dataset.test_share = 1200, 0.4
    cfg.train_dataloader.dataset.pipeline[4:-1] = [
        dict(type='RandomEraseImages', prob=0.3, area=(0.02, 0.2))
    ]
    cfg.custom_hooks = [dict(type='ProgressiveResizeHook', scales=(0.625, 0.625, 0.75, 0.75, 1))]
    cfg.custom_imports = dict(imports=['benchmarks.progressive_resize'])
    cfg.dump(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('data', type=Path)
    parser.add_argument('weights')
    parser.add_argument('--only', nargs='+', choices=CANDIDATES, default=CANDIDATES)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        write_start(start := Path(scratch, 'start.py'), args.weights)
        for name in args.only:
            options = ('--cfg-options', *CANDIDATES[name]) if CANDIDATES[name] else ()
            cost, scores = train(str(start), args.data, Path(scratch), *options)
            print(f'{name}: mAP {scores["mAP"]:.1%}, rank-1 {scores["rank1"]:.1%}; {cost}')


if __name__ == '__main__':
    main()
