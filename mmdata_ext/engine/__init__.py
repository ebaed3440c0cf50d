"""The runner, its loops, checkpoints and configs."""

from .amp import CPUAmpOptimWrapper
from .checkpoints import load_model
from .config import load_config
from .fitting import FeatureCacheHook, FitHeadLoop
from .hooks import SafeCheckpointHook
from .loops import StreamEpochLoop, StreamIterLoop, StreamTestLoop, StreamValLoop
from .runner import StreamRunner

__all__ = [
    'CPUAmpOptimWrapper',
    'FeatureCacheHook',
    'FitHeadLoop',
    'SafeCheckpointHook',
    'StreamEpochLoop',
    'StreamIterLoop',
    'StreamRunner',
    'StreamTestLoop',
    'StreamValLoop',
    'load_config',
    'load_model',
]
