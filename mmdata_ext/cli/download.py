"""Fetch, verify and unpack a public dataset ahead of a job."""

from __future__ import annotations

import argparse

from ..errors import ConfigError, suggest

# For each dataset: the argument that picks a part of it, and the parts fetched by default.
_PARTS = {
    'MNIST': ('split', ('train', 'test')),
    'FashionMNIST': ('split', ('train', 'test')),
    'PCAM': ('split', ('train', 'val', 'test')),
    'Omniglot': ('subset', ('images_background_small1', 'images_background_small2')),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument('name', metavar='NAME', help=', '.join(_PARTS))
    parser.add_argument('--data-root', required=True, metavar='DIR', help='where the files go')
    parser.add_argument(
        '--split',
        '--subset',
        nargs='+',
        action='extend',
        help="only these splits (default: all), or Omniglot's subsets (default: both small)",
    )
    parser.add_argument(
        '--mirror',
        action='append',
        help='a base URL or a folder to use in place of the public mirrors; may be repeated',
    )
    parser.add_argument('--skip-integrity-check', action='store_true', help='skip checksums')


def run(args: argparse.Namespace) -> None:
    from .. import datasets

    names = {name.lower(): name for name in _PARTS}
    name = names.get(args.name.lower().replace('-', '').replace('_', ''))
    if name is None:
        raise ConfigError(f'There is no download for "{args.name}". {suggest(args.name, _PARTS)}')
    argument, default_parts = _PARTS[name]
    config = {
        'data_root': args.data_root,
        'download': True,
        'mirrors': args.mirror,
        'skip_integrity_check': args.skip_integrity_check,
        'lazy_init': True,
    }
    # All are built before any is fetched, so that a misspelt split costs no download.
    parts = {
        part: vars(datasets)[name](**config, **{argument: part})
        for part in args.split or default_parts
    }
    for part, dataset in parts.items():
        dataset.full_init()
        print(f'{name} {part}: {len(dataset):,} images are ready in {args.data_root}')
