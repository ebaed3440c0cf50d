#!/usr/bin/env python
"""Write docs/api.md and docs/commands.md from the docstrings, the registries and the parsers."""

import argparse
import importlib
import inspect
import re
import textwrap
from pathlib import Path

from mmengine.registry import Registry

import mmdata_ext
from mmdata_ext.cli.main import COMMANDS, build_parser

DOCS = Path(__file__).resolve().parents[1] / 'docs'
NOTICE = '`make reference` writes this page from the code.'
CHOSEN = {
    'datasets': 'ReIDDataset ClassificationDataset ImageFilesDataset DatasetSpec MNIST PCAM '
    'Omniglot PublishedDataset StemDataset MUSDB18 MixedDataset TableDataset Table',
    'stream': 'Stream StreamLoader',
    'transforms': 'LoadImages Pipeline BatchTransform ImageTransform',
    'adapters': 'GrainDataset GrainAdapter to_grain',
    'models': 'ReIDModel Classifier PhotoReID PatternReID PhotoClassifier MaskSeparator '
    'HubBackbone',
    'evaluation': 'ReIDMetric ClassificationMetric SDRMetric SampleMetric Reranking rank_queries',
    'engine': 'StreamRunner load_config load_model',
    'inference': 'Embedder Gallery Predictor cluster export_onnx',
    'inspection': 'check_folder check_data',
    'download': 'Downloader RemoteFile',
}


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
    maker = value.__init__ if inspect.isclass(value) else value
    call = f'```py\n{textwrap.fill(name + signature(maker), 100, subsequent_indent="    ")}\n```'
    listed = '\n'.join(members(value)) if inspect.isclass(value) else ''
    return [f'### `{name}`', call if is_ours(maker) else '', markdown(value.__doc__), listed]


def other_registered_names():
    rows, chosen = ['| Type | What it does |', '|---|---|'], ' '.join(CHOSEN.values()).split()
    found = (value for _, value in sorted(vars(mmdata_ext.registry).items()))
    for registry in (value for value in found if isinstance(value, Registry)):
        for name, value in sorted(registry.module_dict.items()):
            if is_ours(value) and name not in chosen:
                arguments = signature(value.__init__) if is_ours(value.__init__) else ''
                summary = ' '.join(markdown(value.__doc__).partition('\n\n')[0].split())
                rows.append(f'| `{name}{arguments}` | {summary} |')
    return '\n'.join(rows)


def api_page():
    parts = ['# API reference', NOTICE]
    for package, names in CHOSEN.items():
        module = importlib.import_module(f'mmdata_ext.{package}')
        parts.append(f'## `{module.__name__}`')
        parts += [text for name in names.split() for text in entry(name, getattr(module, name))]
    usage = "A config names these as `type='Name'`, or as `type='mmdata_ext.Name'`."
    return [*parts, '## Other registered types', usage, other_registered_names()]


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
