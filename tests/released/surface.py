"""What a program may rely on, as plain data, and the ways in which a later state breaks it."""

import argparse
import importlib
import inspect
import pkgutil
import re
from collections.abc import Mapping

from mmengine.registry import Registry

import mmdata_ext
from mmdata_ext.cli.main import COMMANDS, build_parser
from mmdata_ext.engine.config import load_config, shipped_configs

_POSITIONAL = ('POSITIONAL_ONLY', 'POSITIONAL_OR_KEYWORD')


def exported_names():
    modules = [found.name for found in pkgutil.walk_packages(mmdata_ext.__path__, 'mmdata_ext.')]
    return [
        f'{module}.{name}'
        for module in ['mmdata_ext', *modules]
        for name in getattr(importlib.import_module(module), '__all__', ())
    ]


def names_in_docs(pages):
    text = '\n'.join(page.read_text() for page in pages)
    return [
        f'{module}.{name}'
        for module, names in re.findall(r'from (mmdata_ext[\w.]*) import (.+)', text)
        for name in names.split(', ')
    ]


def _parameters(function):
    """Each as 'name KIND', then '=' and its default. Only a plain default is spelled out."""
    described = []
    for parameter in inspect.signature(function).parameters.values():
        default = parameter.default
        plain = isinstance(default, int | float | str | tuple | None)
        suffix = '' if default is parameter.empty else f'={default!r}' if plain else '=...'
        described.append(f'{parameter.name} {parameter.kind.name}{suffix}')
    return described


def describe(path, value):
    """The name and the public members that the package defines, each with its parameters."""
    described = {path: _parameters(value) if inspect.isfunction(value) else None}
    for owner in reversed(value.__mro__ if inspect.isclass(value) else ()):
        for name in vars(owner) if owner.__module__.startswith('mmdata_ext') else ():
            if name[0] != '_' or name in ('__init__', '__getitem__', '__iter__', '__len__'):
                described |= describe(f'{path}.{name}', getattr(value, name))
    return described


def resolve(path):
    try:
        return pkgutil.resolve_name(path)
    except (AttributeError, ImportError):
        return inspect.Parameter.empty


def registry_names():
    return sorted(
        f'{kind}.{name}'
        for kind, registry in vars(mmdata_ext.registry).items()
        if isinstance(registry, Registry)
        for name in registry.module_dict
    )


def _keys(node, path):
    yield f'{path}={node}' if path.endswith('.type') else path
    if isinstance(node, Mapping | list):
        for key, value in node.items() if isinstance(node, Mapping) else enumerate(node):
            yield from _keys(value, f'{path}.{key}')


def config_keys():
    files = sorted(shipped_configs().glob('*.py'))
    return [key for file in files for key in _keys(load_config(file).to_dict(), file.stem)]


def flags():
    """For each command: its options and their choices, and its positional arguments in order."""
    commands = build_parser(COMMANDS)._subparsers._group_actions[0].choices
    found = []
    for command, parser in commands.items():
        positionals = [action for action in parser._actions if not action.option_strings]
        found += [f'{command} argument {at}: {a.dest}' for at, a in enumerate(positionals)]
        for action in parser._actions:
            takes = ' (switch)' if isinstance(action, argparse._StoreTrueAction) else ''
            for flag in action.option_strings:
                found.append(f'{command} {flag}{takes}')
                found += [f'{command} {flag} {choice}' for choice in action.choices or ()]
    return found


def take_snapshot(pages):
    names = {}
    for path in sorted({*exported_names(), *names_in_docs(pages)}):
        names |= describe(path, resolve(path))
    lists = {'registry': registry_names(), 'configs': config_keys(), 'flags': flags()}
    return {'names': names, **lists}


def _signature_breaks(before, now):
    split = [
        [re.match(r'(\w+) (\w+)(=.*)?', text).groups() for text in side] for side in (before, now)
    ]
    old, new = ({name: (kind, default) for name, kind, default in side} for side in split)
    for place, (name, (kind, default)) in enumerate(old.items()):
        if kind.startswith('VAR_'):
            if kind not in {other for other, _ in new.values()}:
                yield f'no longer takes *{name}'
        elif name not in new:
            yield f'lost the argument {name}'
        elif kind in _POSITIONAL and (list(new).index(name), new[name][0]) != (place, kind):
            yield f'moved the argument {name}'
        elif default and new[name][1] != default:
            yield f'changed the default of {name}'
    for name, (kind, default) in new.items():
        if name not in old and not default and not kind.startswith('VAR_'):
            yield f'needs the new argument {name}'


def breaks(snapshot):
    found = []
    for path, parameters in snapshot['names'].items():
        if (value := resolve(path)) is inspect.Parameter.empty:
            found.append(f'{path} is gone')
        elif parameters is not None:
            found += [f'{path} {how}' for how in _signature_breaks(parameters, _parameters(value))]
    for part, now in (('registry', registry_names), ('configs', config_keys), ('flags', flags)):
        found += [f'{entry} is gone' for entry in sorted(set(snapshot[part]) - set(now()))]
    return found
