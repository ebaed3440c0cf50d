"""Find a config file, and apply the command line's changes to it."""

from __future__ import annotations

import json
import os
import re
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from mmengine.config import Config
from mmengine.runner import EpochBasedTrainLoop, IterBasedTrainLoop

from ..errors import ConfigError, MissingFileError, check_count, import_extra, suggest
from ..models.backbones import input_size_of
from ..registry import LOOPS, type_of
from ..storage.secrets import without_secrets

DATALOADERS = ('train_dataloader', 'val_dataloader', 'test_dataloader')

_RUNNER_KEYS = {
    *DATALOADERS,
    'replace_transforms',
    *'activation_checkpointing auto_scale_lr compile custom_hooks data_preprocessor'.split(),  # noqa: SIM905
    *'default_hooks default_scope efficient_conv_bn_eval env_cfg experiment_name'.split(),  # noqa: SIM905
    *'find_unused_parameters launcher load_from log_level log_processor model'.split(),  # noqa: SIM905
    *'model_wrapper_cfg optim_wrapper param_scheduler randomness resume sync_bn'.split(),  # noqa: SIM905
    *'test_cfg test_evaluator train_cfg val_cfg val_evaluator visualizer work_dir'.split(),  # noqa: SIM905
}
_SIZE_KEYS = ('height', 'width', 'size', 'at_least')
# MMEngine reads these with .get(), so nothing else would notice a misspelt key.
_UNCHECKED_KEYS = {'env_cfg': {'cudnn_benchmark', 'dist_cfg', 'mp_cfg', 'resource_limit'}}


def shipped_configs() -> Path:
    """Inside the package when installed from a wheel, and beside it in a checkout."""
    package = Path(__file__).resolve().parents[1]
    return package / 'configs' if (package / 'configs').is_dir() else package.parent / 'configs'


def find_config(name: str | os.PathLike) -> Path:
    if os.path.isfile(name):
        return Path(name)
    shipped = {path.stem: path for path in shipped_configs().glob('*.py')}
    short = os.fspath(name).removeprefix('configs/').removesuffix('.py')
    if short not in shipped:
        raise MissingFileError(
            f'"{name}" is neither a file nor a shipped config. {suggest(short, shipped)}'
        )
    return shipped[short]


def _package_config(base: str) -> Path:
    package, _, name = base.partition('::')
    if package == 'mmdata_ext':
        return shipped_configs() / name
    folder = Path(import_extra(package, None).__path__[0])
    return (
        folder / '.mim/configs' / name
        if (folder / '.mim').is_dir()
        else folder.parent / 'configs' / name
    )


def _readable(path: Path, scratch: str) -> Path:
    """The file, or a copy whose ``_base_`` is plain paths. MMEngine's own look-up of a package
    needs ``pkg_resources``, knows a fixed list of packages, and cannot be overridden."""
    if not path.is_file():
        raise MissingFileError(
            f'{path} does not exist. In _base_, a shipped config is "mmdata_ext::<name>.py".'
        )
    changes = {}
    for base in [] if Config._is_lazy_import(str(path)) else Config._get_base_files(str(path)):
        package, is_foreign, _ = base.partition('::')
        found = _readable(_package_config(base) if is_foreign else path.parent / base, scratch)
        if is_foreign and package != 'mmdata_ext':  # its types are that package's
            scoped = Config._dict_to_config_dict(Config._file2dict(str(found))[0], package)
            found = Path(tempfile.mkdtemp(dir=scratch), found.name)
            Config(scoped).dump(found)
        changes[base] = found.absolute()
    if all(found == (path.parent / base).absolute() for base, found in changes.items()):
        return path
    copy = Path(tempfile.mkdtemp(dir=scratch), path.name)
    Config._substitute_predefined_vars(str(path.absolute()), str(copy))
    text = copy.read_text(encoding='utf-8')
    for base, found in changes.items():
        text = re.sub(
            f'([\'"]){re.escape(base)}\\1', json.dumps(str(found)).replace('\\', '\\\\'), text
        )
    copy.write_text(text, encoding='utf-8')
    return copy


def read_config(path: Path) -> Config:
    with tempfile.TemporaryDirectory() as scratch:
        cfg = Config.fromfile(str(_readable(path, scratch)))
    object.__setattr__(cfg, '_filename', str(path))
    return cfg


def load_config(
    name: str | os.PathLike,
    data_root: str | os.PathLike | None = None,
    options: Mapping[str, Any] | None = None,
) -> Config:
    """Read a config by path or shipped name.

    Args:
        name: A file, or the name of a shipped config such as ``'reid_triplet'``.
        data_root: Replaces ``data_root`` on every dataset.
        options: Values by dotted key, as ``--cfg-options`` gives them.
    """
    path = find_config(name)
    try:
        cfg = read_config(path)
    except Exception as error:  # a config is a program
        raise ConfigError(
            f'Cannot read the config {path}: {type(error).__name__}: {error}'
        ) from error
    if data_root is not None:
        if not os.fspath(data_root):
            raise ConfigError('--data-root is empty. Give a folder, or leave the flag out.')
        for loader in DATALOADERS:
            leaves = list(leaf_datasets(cfg.get(loader) or None))
            distinct = len(set(map(repr, leaves)))
            for dataset in leaves:
                dataset['data_root'] = os.path.expanduser(data_root)
            if len(set(map(repr, leaves))) < distinct:
                first = '0.dataset' if isinstance(cfg[loader], list) else 'dataset.datasets.0'
                raise ConfigError(
                    f'--data-root would make the datasets of {loader} in {path} one and the same. '
                    f'Set each, as in --cfg-options {loader}.{first}.data_root=DIR.'
                )
    return with_options(cfg, options or {})


def with_options(cfg: Config, options: Mapping[str, Any]) -> Config:
    for key, value in options.items():
        _set_option(cfg, key, value)
    fill_input_size(cfg)
    return cfg


def map_datasets(node: Any, change: Callable[[dict], Any]) -> Any:
    """A copy of a loader's or a dataset's config, with ``change`` applied inside any wrappers."""
    if isinstance(node, list | tuple):
        return [map_datasets(part, change) for part in node]
    if not isinstance(node, dict):
        return node
    if node.get('datasets'):
        return {**node, 'datasets': [map_datasets(part, change) for part in node['datasets']]}
    if 'dataset' in node:
        return {**node, 'dataset': map_datasets(node['dataset'], change)}
    return change(node)


def leaf_datasets(node: Any) -> Iterator[dict]:
    """The dataset configs inside any wrappers."""
    leaves: list[dict] = []
    map_datasets(node, leaves.append)
    return iter(leaves)


def _set_option(cfg: Config, key: str, value: Any) -> None:
    """A new last key is allowed: whatever it configures refuses one that it does not know."""
    parts = key.split('.')
    if parts[0] not in _RUNNER_KEYS:
        hint = suggest(parts[0], _RUNNER_KEYS)
        if parts[0] == 'data_root':
            hint = 'Use --data-root.'
        elif parts[0] in cfg:
            hint = (
                'It is a variable that the config has already copied: set the place that uses it.'
            )
        raise ConfigError(f'--cfg-options {key}: the runner does not read "{parts[0]}". {hint}')
    known = _UNCHECKED_KEYS.get(parts[0])
    if known and len(parts) > 1 and parts[1] not in known:
        raise ConfigError(f'--cfg-options {key}: no such key. {suggest(parts[1], known)}')
    node: Any = cfg
    for depth, part in enumerate(parts):
        place, is_last = '.'.join(parts[:depth]), depth == len(parts) - 1
        slot: Any = part
        if isinstance(node, list):
            if not part.isdigit() or int(part) >= len(node):
                raise ConfigError(f'--cfg-options {key}: {place} has items 0 to {len(node) - 1}.')
            slot = int(part)
        elif not isinstance(node, dict | Config):
            raise ConfigError(f'--cfg-options {key}: {place} is {node!r}, which has no keys.')
        elif not is_last and node.get(part) is None:
            hint = suggest(part, node)
            if part not in node and depth and hint.startswith('Did you'):
                raise ConfigError(f'--cfg-options {key}: {place} has no "{part}". {hint}')
            node[part] = {}
        if is_last:
            node[slot] = value
        else:
            node = node[slot]


def check_length(train_cfg: Mapping[str, Any], file: str) -> None:
    if {'max_epochs', 'max_iters'} <= train_cfg.keys():
        raise ConfigError(
            f'{file}: train_cfg has both max_epochs and max_iters. Change the one that the config '
            'uses, or set it to None and switch by_epoch.'
        )
    for key in ('max_epochs', 'max_iters'):
        count = train_cfg.get(key, 0)
        is_whole = isinstance(count, float) and count.is_integer()  # as in 1e4
        check_count(f'{file}: train_cfg.{key}', int(count) if is_whole else count, least=0)
    if train_cfg.get('val_interval') == 0:
        raise ConfigError(f'{file}: train_cfg.val_interval cannot be 0. Make it 1 or more.')


def give_optimizer(cfg: Any) -> None:
    """A training loop of its own may need no optimizer, but MMEngine insists on one."""
    loop = cfg.get('train_cfg')
    if isinstance(loop, dict) and cfg.get('optim_wrapper') is None:
        if type_of(LOOPS, loop, IterBasedTrainLoop) in (EpochBasedTrainLoop, IterBasedTrainLoop):
            raise ConfigError('The config has no optim_wrapper, which training needs.')
        cfg['optim_wrapper'] = dict(optimizer=dict(type='SGD', lr=0.0))


def safe_to_save(cfg: Config) -> Config:
    """The config without its credentials."""
    stated = cfg.to_dict()
    safe = without_secrets(stated)
    return cfg if repr(safe) == repr(stated) else Config(safe, repr(safe), cfg.filename)


def set_formatting(cfg: Config, enabled: bool) -> None:
    """Formatting a nested config takes seconds, and MMEngine does it for every checkpoint."""
    object.__setattr__(cfg, '_format_python_code', enabled)


def _open_sizes(node: Any, in_pipeline: bool = False) -> Iterator[tuple[dict, str]]:
    if isinstance(node, list | tuple):
        for item in node:
            yield from _open_sizes(item, in_pipeline)
    elif isinstance(node, dict):
        for key, value in node.items():
            if in_pipeline and key in _SIZE_KEYS and isinstance(value, str) and value == 'auto':
                yield node, key
            yield from _open_sizes(value, in_pipeline or key == 'pipeline')


def fill_input_size(cfg: Any) -> None:
    """Replace ``'auto'`` as a transform's ``height``, ``width``, ``size`` or ``at_least``."""
    places = list(_open_sizes([cfg.get(loader) for loader in DATALOADERS]))
    if places and isinstance(cfg.get('model'), Mapping):
        height, width = input_size_of(cfg['model'].get('backbone'))
        sizes = dict(zip(_SIZE_KEYS, (height, width, max(height, width), (height, width))))
        for transform, key in places:
            transform[key] = sizes[key]
