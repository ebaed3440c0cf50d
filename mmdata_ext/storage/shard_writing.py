"""Write a folder of shards, in parallel, so that a killed run goes on where it stopped."""

from __future__ import annotations

import json
import os
import tarfile
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from ..core.threads import map_in_threads
from ..errors import ConfigError, DataError
from .archive_index import scan_tar
from .blobs import LocalBlob
from .files import atomic_path, write_text
from .shards import FORMAT_VERSION, MANIFEST
from .tree import Tree


class Item(NamedTuple):
    """A file to store under its relative ``path``. ``label`` is a number, and ``name`` says it."""

    path: str
    label: int | None = None
    name: str | None = None


class Content(NamedTuple):
    """``scale`` is the stored image's width and height over the original's."""

    data: bytes
    suffix: str
    scale: tuple[float, float] = (1.0, 1.0)


class Shard(NamedTuple):
    """``source`` differs whenever the shard's bytes would."""

    name: str
    source: str
    items: Sequence[Item]


Contents = Iterable[tuple[Content, int]]
"""What to store for each item, and the digest of its original."""

_PLACE = np.dtype(
    [('offset', '<i8'), ('size', '<u4'), ('crc', '<u4'), ('scale', '<f4', 2), ('digest', '<u8')]
)


def _member(name: str, data: bytes) -> bytes:
    """With no time or owner, so that the same files give the same shard."""
    info = tarfile.TarInfo(name)
    info.size = len(data)
    return info.tobuf(tarfile.USTAR_FORMAT) + data + bytes(-len(data) % tarfile.BLOCKSIZE)


def _write_shard(path: Path, shard: Shard, contents: Contents) -> np.ndarray:
    places = np.empty(len(shard.items), _PLACE)
    stem = shard.name.partition('.')[0][-60:]  # WebDataset ends a key at the first dot
    with atomic_path(path, locked=True) as temporary, temporary.open('wb') as file:
        for number, (item, ((data, suffix, scale), digest)) in enumerate(
            zip(shard.items, contents)
        ):
            key, crc = f'{stem}-{number:06d}', zlib.crc32(data)
            places[number] = file.tell() + tarfile.BLOCKSIZE, len(data), crc, scale, digest
            facts = {'path': item.path, 'label': item.name, 'crc32': crc, 'scale': scale}
            facts['digest'] = f'{digest:016x}'
            file.write(_member(f'{key}.{suffix}', data))
            if item.label is not None:
                file.write(_member(f'{key}.cls', b'%d' % item.label))
            file.write(_member(f'{key}.json', json.dumps(facts).encode()))
        file.write(bytes(2 * tarfile.BLOCKSIZE))
    return places


def _read_back(path: Path, shard: Shard) -> np.ndarray | None:
    """The places in a shard that an earlier run wrote, if it is there and sound."""
    places: list[tuple] = []
    try:
        for member in scan_tar(LocalBlob(str(path)), wanted=lambda name, size: True):
            if member.name.endswith('.json'):
                facts = json.loads(member.content or b'')
                if places[-1][2] != facts['crc32']:
                    return None
                places[-1] += (facts['scale'], int(facts['digest'], 16))
            elif not member.name.endswith('.cls'):
                places.append(member.place)
        return np.array(places, _PLACE) if len(places) == len(shard.items) else None
    except (OSError, ValueError, LookupError):
        return None


def earlier_manifest(out: Path) -> dict[str, Any]:
    """That of the pack in ``out``, or none if it is empty. Other folders are refused."""
    try:
        manifest = dict(json.loads((out / MANIFEST).read_bytes()))
    except FileNotFoundError:
        if others := [name for name in os.listdir(out) if not name.startswith('.')]:
            raise ConfigError(
                f'--out {out} already holds {others[0]}. Choose a new or empty folder.'
            ) from None
        return {}
    except (TypeError, ValueError) as error:
        raise DataError(f'{out / MANIFEST} is damaged. Remove {out}, and pack again.') from error
    if manifest.get('version', 0) > FORMAT_VERSION:
        raise ConfigError(f'--out {out} was written by a newer mmdata_ext. Choose another folder.')
    return manifest


def _begin(out: Path, shards: Sequence[Shard], source: str) -> None:
    """Leave only shards that this run would write, and say in the manifest that it is under way."""
    earlier = earlier_manifest(out).get('shards', [])
    manifest = {'version': FORMAT_VERSION, 'unfinished': True, 'source': source}
    write_text(out / MANIFEST, json.dumps(manifest | {'shards': earlier}))
    wanted = {shard.name: shard.source for shard in shards}
    for file in earlier:
        if wanted.get(file['name']) != file['source']:
            (out / Path(file['name']).name).unlink(missing_ok=True)
    for path in (*out.glob('.*.tmp'), *out.glob('index-*.bin')):
        path.unlink()
    planned = [{'name': name, 'source': own} for name, own in wanted.items()]
    write_text(out / MANIFEST, json.dumps(manifest | {'shards': planned}))


def _write_index(out: Path, chunks: Iterable[memoryview]) -> dict[str, Any]:
    """Its name stands for its content, so a half-copied folder never pairs old with new."""
    chunks, crc = list(chunks), 0
    for chunk in chunks:
        crc = zlib.crc32(chunk, crc)
    size = sum(map(len, chunks))
    path = out / f'index-{size:x}-{crc:08x}.bin'
    with atomic_path(path, locked=True) as temporary, temporary.open('wb') as file:
        file.writelines(chunks)
    return {'name': path.name, 'size': size}


def finish(
    out: Path,
    facts: Mapping[str, Any],
    index: Iterable[memoryview],
    tables: Mapping[tuple[str, ...], Iterable[memoryview]],
) -> None:
    """Write the index, each table under all of its keys, and last of all the manifest."""
    stored = {keys: _write_index(out, chunks) for keys, chunks in tables.items()}
    manifest = {'version': FORMAT_VERSION, **facts, 'index': _write_index(out, index)}
    manifest['tables'] = {key: file for keys, file in stored.items() for key in keys}
    write_text(out / MANIFEST, json.dumps(manifest, indent=1) + '\n')


def write_shards(
    out: Path,
    shards: Sequence[Shard],
    read: Callable[[Sequence[Item]], Contents],
    facts: Mapping[str, Any],
    tables: Mapping[tuple[str, ...], Iterable[memoryview]],
) -> int:
    """Write a pack, whose lock the caller holds. Returns how many shards were there already.

    Args:
        facts: The manifest's ``source``, ``max_side`` and ``specs``.
    """

    def produce(shard: Shard) -> tuple[np.ndarray, bool]:
        if (places := _read_back(out / shard.name, shard)) is not None:
            return places, True
        return _write_shard(out / shard.name, shard, read(shard.items)), False

    _begin(out, shards, facts['source'])
    results = map_in_threads(produce, shards)
    done = list(tqdm(results, 'Packing', len(shards), unit=' shards', disable=None))
    places = np.concatenate([places for places, _ in done])
    columns = {n: places[n] for n in _PLACE.names or () if n != 'scale' or facts['max_side']}
    counts = [len(shard.items) for shard in shards]
    columns['part'] = np.repeat(np.arange(len(shards), dtype=np.uint32), counts)
    files = [
        {'name': name, 'size': (out / name).stat().st_size, 'source': source}
        for name, source, _ in shards
    ]
    names = [item.path for shard in shards for item in shard.items]
    finish(out, {**facts, 'shards': files}, Tree.chunks(names, columns), tables)
    return sum(kept for _, kept in done)
