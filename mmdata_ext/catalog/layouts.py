"""Recognise the folder layouts of re-identification data."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from ..errors import DataError, inform, warn
from ..io.images import find_images, is_image_name
from ..io.stores import list_folder, require_folder
from .lists import NO_CAMERA, Annotations, number_names, read_annotations
from .splits import hold_out

HELD_OUT_SHARE = 0.25
IMAGES_PER_QUERY = 5

Layout = Callable[[str], Annotations]
"""Lists one of train, query and gallery, with paths relative to the layout's folder."""

_NAMED_FILE_LAYOUTS = {
    'Market-1501': dict(train='bounding_box_train', query='query', gallery='bounding_box_test'),
    'VeRi-776': dict(train='image_train', query='image_query', gallery='image_test'),
}
_IDENTITY_AND_CAMERA = re.compile(r'(-?\d{1,18})_c(\d{1,18})')
_SPLIT_FOLDERS = {'train', 'query', 'gallery', 'test', 'val'}
_JUNK = -1


def find_layout(data_root: str) -> tuple[Path, Layout]:
    """The folder that holds the data, which unzipping may have nested, and its reader."""
    require_folder(data_root)
    root = Path(data_root)
    for _ in range(4):
        folders, files = list_folder(root)
        for name, splits in _NAMED_FILE_LAYOUTS.items():
            if splits['train'] in folders or splits['gallery'] in folders:
                return root, _named_files(root, name)
        if {'list_train.txt', 'list_gallery.txt'} & set(files):
            return root, _msmt17(root)
        splits = {name.lower(): name for name in folders if name.lower() in _SPLIT_FOLDERS}
        if 'train' in splits or 'gallery' in splits:
            return root, _split_folders(root, splits)
        published = [name for name in folders if re.match(r'Market-1501|MSMT17|VeRi$', name)]
        if len(folders) != 1 and len(published) != 1:
            break
        root /= (published or folders)[0]
    if len(folders) < 2:
        raise DataError(
            f'{data_root} holds no layout that ReIDDataset knows. Expected one folder for each '
            'identity (at least two), Market-1501, MSMT17 or VeRi-776. For a list, set ann_file.'
        )
    return root, _held_out(root, '')


def select(listing: Annotations, chosen: np.ndarray) -> Annotations:
    paths = [listing.paths[row] for row in np.flatnonzero(chosen)]
    return Annotations(paths, listing.identities[chosen], listing.cameras[chosen], listing.names)


def join(listings: Sequence[Annotations]) -> Annotations:
    return Annotations(
        [path for listing in listings for path in listing.paths],
        np.concatenate([listing.identities for listing in listings]),
        np.concatenate([listing.cameras for listing in listings]),
        listings[0].names,
    )


def _named_files(root: Path, name: str) -> Layout:
    def read(split: str) -> Annotations:
        folder = _NAMED_FILE_LAYOUTS[name][split]
        require_folder(root / folder, f'The {name} layout keeps its {split} images there.')
        paths, numbers = [], []
        for path in find_images(root / folder):
            found = _IDENTITY_AND_CAMERA.match(path.rpartition('/')[2])
            if not found:
                raise DataError(
                    f'{root / folder / path}: a {name} file name starts with the identity and '
                    'the camera, as in "0002_c1...". Rename or remove the file.'
                )
            if int(found[1]) != _JUNK:
                paths.append(f'{folder}/{path}')
                numbers.append((int(found[1]), int(found[2])))
        identities, cameras = np.array(numbers, np.int64).reshape(-1, 2).T
        return Annotations(paths, identities, cameras)

    return read


def _msmt17(root: Path) -> Layout:
    def read_list(name: str, part: str) -> Annotations:
        folder = f'mask_{part}_v2' if (root / f'mask_{part}_v2').is_dir() else part
        list_path = root / f'list_{name}.txt'
        listing = read_annotations(str(list_path), str(root / folder))
        for row, path in enumerate(listing.paths):
            found = re.match(r'[^_]*_[^_]*_(\d{1,18})', path.rpartition('/')[2])
            if not found:
                raise DataError(
                    f'{list_path}: "{path}" has no camera as the third field of its name, as '
                    'MSMT17 has. For a list of your own, set ann_file.'
                )
            listing.paths[row], listing.cameras[row] = f'{folder}/{path}', int(found[1])
        return listing

    def read(split: str) -> Annotations:
        if split != 'train':
            return read_list(split, 'test')
        extra = root / 'list_val.txt'
        names = ['train', 'val'] if extra.is_file() and extra.stat().st_size else ['train']
        return join([read_list(name, 'train') for name in names])

    return read


def _identity_folders(root: Path, parents: Sequence[str]) -> Annotations:
    """The images in ``root/<parent>/<identity>/``. One name is one identity under all parents."""
    paths: list[str] = []
    owners: list[str] = []
    for parent in parents:
        folders, files = list_folder(root / parent)
        if loose := list(filter(is_image_name, files)):
            warn(
                f'{root / parent}: left out {len(loose)} image(s) in no identity folder, '
                f'such as {loose[0]}.'
            )
        for name in folders:
            images = find_images(root / parent / name)
            if not images:
                warn(f'{root / parent / name} holds no images, so it is not an identity.')
            paths += [f'{parent}/{name}/{image}'.lstrip('/') for image in images]
            owners += [name] * len(images)
    if not paths:
        raise DataError(
            f'{root / parents[0]} has no images in folders. Expected <identity>/<image>.'
        )
    distinct = list(dict.fromkeys(owners))
    numbers, names = number_names(distinct)
    number_of = dict(zip(distinct, numbers.tolist()))
    identities = np.array([number_of[owner] for owner in owners], np.int64)
    return Annotations(paths, identities, np.full(len(paths), NO_CAMERA), names)


def _split_folders(root: Path, folders: dict[str, str]) -> Layout:
    if set(folders) == {'train'}:
        return _held_out(root, folders['train'])

    def folder_of(split: str) -> str:
        name = folders.get(split, split)
        require_folder(root / name, f'It should hold one folder for each {split} identity.')
        return name

    def read(split: str) -> Annotations:
        if split == 'train':
            return _identity_folders(root, [folder_of('train')])
        gallery = folder_of(
            next((s for s in ('gallery', 'test', 'val') if s in folders), 'gallery')
        )
        if 'query' not in folders:
            return _draw_queries(_identity_folders(root, [gallery]), split)
        listing = _identity_folders(root, [folders['query'], gallery])
        is_query = np.array([path.startswith(folders['query'] + '/') for path in listing.paths])
        return select(listing, is_query == (split == 'query'))

    return read


def _held_out(root: Path, parent: str) -> Layout:
    """Split identity folders by a hash of their names, so that it is the same on any machine."""
    listing = _identity_folders(root, [parent])
    identities, counts = np.unique(listing.identities, return_counts=True)
    eligible = {
        listing.names[i] if listing.names else i: i for i in identities[counts > 1].tolist()
    }
    chosen = hold_out(eligible, max(2, int(len(identities) * HELD_OUT_SHARE)))
    if len(identities) < 4 or not eligible:
        raise DataError(
            f'{root / parent} has {len(identities)} identities, {len(eligible)} of them with two '
            'images or more. Splitting needs at least 4 identities, and one with two images.'
        )
    held_out = np.isin(listing.identities, [eligible[name] for name in chosen])

    def read(split: str) -> Annotations:
        if split != 'gallery':
            inform(
                f'{root / parent} has no split, so a reproducible one is made: '
                f'{len(chosen)} of its {len(identities)} identities are held out of '
                'training, for queries and the gallery.'
            )
        if split == 'train':
            return select(listing, ~held_out)
        return _draw_queries(select(listing, held_out), split)

    return read


def _draw_queries(listing: Annotations, split: str) -> Annotations:
    """Every fifth image of an identity is a query, unless it is the only one."""
    _, first, group, counts = np.unique(
        listing.identities, return_index=True, return_inverse=True, return_counts=True
    )
    place = np.arange(len(group)) - first[group]
    is_query = (place % IMAGES_PER_QUERY == 0) & (counts[group] > 1)
    return select(listing, is_query == (split == 'query'))
