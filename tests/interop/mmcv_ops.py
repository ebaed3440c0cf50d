"""Let mmdet import beside mmcv-lite, which lacks the compiled operators. ReID uses none."""

import importlib.machinery
import importlib.util
import sys
import types


class _NoOperators(types.ModuleType):
    def __getattr__(self, name):
        if name.startswith('__'):
            raise AttributeError(name)

        def missing(*args, **kwargs):
            raise NotImplementedError(f'mmcv._ext.{name} needs the compiled mmcv package.')

        return missing


def install():
    """Call before importing mmdet. A compiled mmcv is left alone."""
    if 'mmcv._ext' not in sys.modules and importlib.util.find_spec('mmcv._ext') is None:
        module = sys.modules['mmcv._ext'] = _NoOperators('mmcv._ext')
        module.__spec__ = importlib.machinery.ModuleSpec('mmcv._ext', None)
