"""Train each config as OpenMMLab's own train.py would, and keep its last logged values."""

import json
import sys
from pathlib import Path

import mmcv_ops
from mmengine.config import Config
from mmengine.registry import RUNNERS
from mmengine.runner import Runner

if __name__ == '__main__':
    mmcv_ops.install()
    for path in map(Path, sys.argv[1:]):
        config = Config.fromfile(path)
        config.work_dir = str(path.with_suffix(''))
        runner = RUNNERS.build(config) if 'runner_type' in config else Runner.from_cfg(config)
        runner.train()
        values = {name: log.current() for name, log in runner.message_hub.log_scalars.items()}
        values['classes'] = [
            type(part).__module__.partition('.')[0]
            for part in (runner, runner.train_dataloader.dataset, runner.model)
        ]
        path.with_suffix('.json').write_text(json.dumps(values))
