"""Pack images into tar shards, or audio stems into HDF5, ahead of a job."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import Any

from ..errors import ConfigError

_IMAGE_FLAGS = ('max_side', 'shard_size', 'ann_file', 'columns', 'spec')
_AUDIO_FLAGS = ('sample_rate', 'channels', 'sum')


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument('folder', help='a data_root of images or of songs')
    parser.add_argument(
        '--out',
        metavar='DIR',
        help='images: the new data_root. Songs: write <song>.h5 files that bytesep reads too '
        '(default: fill the cache)',
    )
    parser.add_argument(
        '--layout', action='append', help="a known layout's name, or a pattern; may be repeated"
    )
    images = parser.add_argument_group('images')
    images.add_argument('--max-side', type=int, metavar='N', help='shrink larger images to this')
    images.add_argument(
        '--shard-size', type=float, metavar='MB', help='default: 1/32 of the set, from 1 to 64'
    )
    images.add_argument('--ann-file', metavar='FILE', help='the list in the folder that has labels')
    images.add_argument(
        '--columns', nargs='+', metavar='KEY=HEADING', help='as in identity=whale_id camera=None'
    )
    images.add_argument('--spec', metavar='FILE', help='what "mmdata check DIR --save" wrote')
    songs = parser.add_argument_group('songs')
    songs.add_argument('--sample-rate', type=int, metavar='HZ', help='default: the most frequent')
    songs.add_argument('--channels', type=int, help='default: the most that a stem has')
    songs.add_argument(
        '--sum',
        action='append',
        metavar='NAME=STEM+STEM',
        help='with --out, also store this sum of stems; may be repeated',
    )


def _parse_columns(texts: list[str]) -> dict[str, Any]:
    """Read the values as ``--cfg-options`` does, so that ``0``, ``None`` and ``a,b`` work."""
    from mmengine.config import DictAction

    if odd := [text for text in texts if '=' not in text]:
        raise ConfigError(f'--columns {odd[0]}: expected KEY=HEADING, as in identity=whale_id.')
    pairs = (text.split('=', 1) for text in texts)
    return {k: v if ' ' in v and ',' not in v else DictAction._parse_iterable(v) for k, v in pairs}


def run(args: argparse.Namespace) -> None:
    from ..annotations.index import FileIndex
    from ..datasets.packing import pack_images
    from ..datasets.stems.packing import pack_stems
    from ..detect.songs import holds_songs
    from ..storage.paths import is_url
    from ..storage.storage import locate
    from ..storage.stores import require_folder

    if args.out and is_url(args.out):
        raise ConfigError('--out must be on this machine. Copy it to the bucket afterwards.')
    folder, out = locate(args.folder), Path(args.out) if args.out else None
    index = FileIndex(folder)
    require_folder(folder, 'Give the folder to pack.')
    is_audio = holds_songs(index)
    for name in _IMAGE_FLAGS if is_audio else _AUDIO_FLAGS:
        if vars(args)[name] is not None:
            content = 'songs' if is_audio else 'no songs'
            raise ConfigError(
                f'{folder} holds {content}, so --{name.replace("_", "-")} has no use.'
            )
    layout = args.layout[0] if len(args.layout or ()) == 1 else args.layout
    if is_audio:
        print(pack_stems(folder, out, args.sample_rate, args.channels, args.sum or (), layout))
    else:
        described = layout, args.ann_file, _parse_columns(args.columns or []), args.spec
        print(pack_images(folder, out, args.max_side, args.shard_size, *described))
