"""Pack folders of audio stems into HDF5 ahead of a job."""

from __future__ import annotations

import argparse
from pathlib import Path

from ..datasets.stems.sources import split_folders
from ..errors import ConfigError, DataError, check_count, warn
from ..io.audio_packs import pack_songs
from ..io.audio_songs import (
    ACCOMPANIMENT,
    common_format,
    find_songs,
    missing_stem,
    separable,
    with_sums,
)
from ..io.files import cache_dir


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument('folder', help='songs, or train/ and test/ folders of songs')
    parser.add_argument(
        '--out',
        type=Path,
        metavar='DIR',
        help='write <song>.h5 files that bytesep reads too (default: fill the cache)',
    )
    parser.add_argument('--sample-rate', type=int, metavar='HZ', help='default: the most frequent')
    parser.add_argument('--channels', type=int, help='default: the most that a stem has')
    parser.add_argument(
        '--sum',
        action='append',
        default=[],
        metavar='NAME=STEM+STEM',
        help='with --out, also store this sum of stems; may be repeated',
    )


def _parse_sums(args: argparse.Namespace) -> dict[str, list[str]]:
    sums = {}
    for text in args.sum:
        name, _, stems = text.partition('=')
        if not name or '/' in name or not all(stems.split('+')):
            raise ConfigError(f'--sum {text}: expected NAME=STEM+STEM, as in rhythm=drums+bass.')
        sums[name] = stems.split('+')
    if sums and not args.out:
        raise ConfigError('--sum needs --out. Without it, name the sum in the sources of a config.')
    return sums


def run(args: argparse.Namespace) -> None:
    root, asked = Path(args.folder), _parse_sums(args)
    if args.out and args.out.resolve().is_relative_to(root.resolve()):
        raise ConfigError(
            f'--out lies in {root}, which would hold each song twice. Choose another.'
        )
    songs = [song for song in find_songs(root) if not song.is_packed]
    if not songs:
        raise DataError(f'{root} holds only HDF5 files, which datasets read as they are.')
    formats = {song: song.formats() for song in songs}
    # The training songs settle the format, as for a dataset, so that it finds these in the cache.
    train = split_folders(root).get('train', root)
    reference = [song for song in songs if song.path.is_relative_to(train)] or songs
    rate, channels = common_format(form for song in reference for form in formats[song].values())
    rate = check_count('--sample-rate', rate if args.sample_rate is None else args.sample_rate)
    channels = check_count('--channels', channels if args.channels is None else args.channels)
    stems = separable(stem for song in songs for stem in formats[song])
    sums = {}
    for song, present in formats.items():
        for stem in stems:
            if stem not in present:
                warn(missing_stem(song.name, song.path, stem, present))
        usual = {'accompaniment': list(ACCOMPANIMENT), 'mixture': separable(present)}
        lacking = (with_sums(present) | {'mixture'}) - set(present)
        sums[song.name] = {name: usual[name] for name in sorted(lacking) if usual[name]} | asked
    pack_songs(songs, rate, channels, args.out, sums if args.out else None)
    print(
        f'Packed in {args.out or cache_dir("stems")}: {len(songs)} song(s), {rate} Hz, '
        f'{channels} channel(s); stems: {", ".join(stems)}'
    )
