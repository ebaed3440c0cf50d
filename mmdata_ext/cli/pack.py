"""Pack images into tar shards, or audio stems into HDF5, ahead of a job."""

from __future__ import annotations

import argparse
from pathlib import Path

from ..errors import ConfigError
from .options import add_data_arguments, data_arguments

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
    add_data_arguments(parser)
    images = parser.add_argument_group('images')
    images.add_argument('--max-side', type=int, metavar='N', help='shrink larger images to this')
    images.add_argument(
        '--shard-size', type=float, metavar='MB', help='default: 1/32 of the set, from 1 to 64'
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
    layout, ann_file, columns = map(data_arguments(args).get, ('layout', 'ann_file', 'columns'))
    if is_audio:
        print(pack_stems(folder, out, args.sample_rate, args.channels, args.sum or (), layout))
    else:
        described = layout, ann_file, columns, args.spec
        print(pack_images(folder, out, args.max_side, args.shard_size, *described))
