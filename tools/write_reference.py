#!/usr/bin/env python
"""Write docs/api.md and docs/commands.md from the docstrings, the registries and the parsers."""

import argparse
import importlib
import inspect
import pkgutil
import re
import textwrap
from pathlib import Path

from mmengine.registry import Registry

import mmdata_ext
from mmdata_ext.cli.main import COMMANDS, build_parser

DOCS = Path(__file__).resolve().parents[1] / 'docs'
NOTICE = '`make reference` writes this page from the code.'


def is_ours(value):
    return getattr(value, '__module__', '').startswith('mmdata_ext')


def signature(function):
    """Without annotations, and with only plain defaults: the others differ between versions."""
    shown = []
    for parameter in inspect.signature(function).parameters.values():
        bare = parameter.replace(annotation=parameter.empty)
        is_plain = isinstance(bare.default, int | float | str | tuple | None)
        if not is_plain and bare.default is not bare.empty:
            bare = bare.replace(default=...)
        shown += [] if bare.name in ('self', 'cls') else [bare]
    return str(inspect.Signature(shown)).replace('Ellipsis', '...')


def markdown(docstring):
    text = re.sub(r':\w+:`~?(.*?)`', r'`\1`', inspect.cleandoc(docstring or '')).replace('``', '`')
    text = re.sub(r'^(Args|Attributes):\n', '', text, flags=re.MULTILINE)
    text = re.sub(r'^    (\*{0,2}\w+(?:, \w+)*): ', r'- `\1`: ', text, flags=re.MULTILINE)
    return re.sub(r'^ {8}(?=\S)', '  ', text, flags=re.MULTILINE)


def members(cls):
    for name, member in vars(cls).items():
        function = getattr(member, 'fget', None) or getattr(member, '__func__', member)
        if name[0] != '_' and inspect.isfunction(function) and function.__doc__:
            call = '' if isinstance(member, property) else signature(function)
            summary = ' '.join(markdown(function.__doc__).partition('\n\n')[0].split())
            yield f'- `.{name}{call}`: {summary}'


def entry(name, value):
    if not (inspect.isclass(value) or inspect.isfunction(value)) or not is_ours(value):
        return [f'### `{name}`']
    maker = value.__init__ if inspect.isclass(value) else value
    call = f'```py\n{textwrap.fill(name + signature(maker), 100, subsequent_indent="    ")}\n```'
    listed = '\n'.join(members(value)) if inspect.isclass(value) else ''
    return [f'### `{name}`', call if is_ours(maker) else '', markdown(value.__doc__), listed]


def public_modules():
    """Shallow ones first, so that a name is described under its shortest path."""
    names = [found.name for found in pkgutil.walk_packages(mmdata_ext.__path__, 'mmdata_ext.')]
    names.sort(key=lambda name: (name.count('.'), name))
    modules = map(importlib.import_module, ['mmdata_ext', *names])
    return [module for module in modules if hasattr(module, '__all__')]


def registry_table():
    rows = ['| Registry | Names |', '|---|---|']
    for name, registry in sorted(vars(mmdata_ext.registry).items()):
        if isinstance(registry, Registry):
            ours = sorted(key for key, value in registry.module_dict.items() if is_ours(value))
            rows += [f'| `{name}` | {", ".join(f"`{key}`" for key in ours)} |'] * bool(ours)
    return '\n'.join(rows)


def api_page():
    parts = [
        '# API reference',
        NOTICE,
        '## Registry names',
        "A config names these as `type='Name'`, or as `type='mmdata_ext.Name'`.",
        registry_table(),
    ]
    homes = {}
    for module in public_modules():
        entries, elsewhere = [], []
        for name in sorted(module.__all__):
            value = getattr(module, name)
            if inspect.ismodule(value):
                continue
            if (home := homes.setdefault((name, id(value)), module)) is module:
                entries += entry(name, value)
            elif not module.__name__.startswith(f'{home.__name__}.') or home is mmdata_ext:
                elsewhere.append(f'`{name}` (see `{home.__name__}`)')
        if entries or elsewhere:
            also = f'It also exports {", ".join(elsewhere)}.' if elsewhere else ''
            parts += [f'## `{module.__name__}`', markdown(module.__doc__), also, *entries]
    return parts


def commands_page():
    parts = ['# Commands', NOTICE, '`mmdata --version` prints the version.']
    parsers = build_parser(COMMANDS)._subparsers._group_actions[0].choices
    for name, parser in parsers.items():
        rows = ['| Argument | Meaning |', '|---|---|']
        for action in parser._actions:
            if action.help != argparse.SUPPRESS and action.dest != 'help':
                meaning = (action.help or '') % vars(action)
                rows.append(f'| `{spelling(action)}` | {meaning.replace("<", "&lt;")} |')
        parts += [f'## `mmdata {name}`', markdown(parser.description), '\n'.join(rows)]
    return parts


def spelling(action):
    choices = action.choices and '{' + ','.join(map(str, action.choices)) + '}'
    value = action.metavar or choices or action.dest.upper()
    form = {0: '', '?': '[{}]', '+': '{} ...', '*': '[{} ...]'}.get(action.nargs, '{}')
    return ' '.join([*action.option_strings[:1], form.format(value)]).strip()


def pages():
    written = {'api.md': api_page(), 'commands.md': commands_page()}
    return {name: '\n\n'.join(filter(None, parts)) + '\n' for name, parts in written.items()}


if __name__ == '__main__':
    for name, text in pages().items():
        Path(DOCS, name).write_text(text, encoding='utf-8')
