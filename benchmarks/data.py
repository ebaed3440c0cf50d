"""Generated files with the real sets' formats and sizes. Each is written once into ``scratch``."""

from __future__ import annotations

import gzip
import os
import struct
from pathlib import Path

import cv2
import h5py
import numpy as np

PCAM_PATCHES = 16_384
SOURCES = ['vocals', 'accompaniment']
SAMPLE_RATE = 44_100
SONG_SAMPLES = 120 * SAMPLE_RATE


def idx(scratch: Path, name: str) -> dict:
    """Arguments for an MNIST-like set: the real one if ``$MMDATA_TEST_DATA/<name>`` holds it."""
    folder, real = scratch / name, Path(os.environ.get('MMDATA_TEST_DATA', scratch), name)
    is_real = real != folder and real.is_dir()
    if not folder.exists():
        folder.mkdir()
        rng = np.random.default_rng(0)
        for stem, count in (('train', 60_000), ('t10k', 10_000)):
            for kind, shape in (('images-idx3', (count, 28, 28)), ('labels-idx1', (count,))):
                file = f'{stem}-{kind}-ubyte'
                if not is_real:
                    data = struct.pack(f'>xxBB{len(shape)}I', 8, len(shape), *shape)
                    data += rng.integers(0, 10, shape, np.uint8).tobytes()
                elif (real / file).exists():
                    data = (real / file).read_bytes()
                else:
                    data = gzip.decompress((real / f'{file}.gz').read_bytes())
                (folder / file).write_bytes(data)
    return dict(data_root=str(folder), download=False, skip_integrity_check=not is_real)


def pcam(scratch: Path) -> Path:
    """The file of patches, beside its labels."""
    patches = scratch / 'pcam' / 'camelyonpatch_level_2_split_train_x.h5'
    if not patches.exists():
        patches.parent.mkdir()
        rng = np.random.default_rng(0)
        with h5py.File(patches, 'w') as file:
            file['x'] = rng.integers(0, 256, (PCAM_PATCHES, 96, 96, 3), np.uint8)
        with h5py.File(patches.with_name(patches.name.replace('_x', '_y')), 'w') as file:
            file['y'] = rng.integers(0, 2, (PCAM_PATCHES, 1, 1, 1), np.uint8)
    return patches


def crops(scratch: Path) -> dict:
    """Arguments for 751 identities with four 64x128 JPEGs each, of about 2.5 kB as in Market."""
    folder = scratch / 'crops'
    if not folder.exists():
        folder.mkdir()
        rng = np.random.default_rng(0)
        for row in range(751 * 4):
            image = cv2.resize(rng.integers(60, 200, (16, 8, 3), np.uint8), (64, 128))
            cv2.imwrite(str(folder / f'{row}.jpg'), image, [cv2.IMWRITE_JPEG_QUALITY, 85])
        (folder / 'list.txt').write_text(''.join(f'{r}.jpg {r // 4}\n' for r in range(751 * 4)))
    return dict(data_root=str(folder), ann_file='list.txt', data_prefix=dict(img_path=''))


def listing(scratch: Path, identities: int, images: int) -> dict:
    """Arguments for a list whose images do not exist."""
    path = scratch / f'list-{identities}-{images}.txt'
    with path.open('w') as file:
        for row in range(identities * images):
            file.write(f'{row // images:06}/{row:07}_c1s1_000451.jpg {row // images}\n')
    return dict(data_root=str(scratch), ann_file=path.name, data_prefix=dict(img_path=''))


def songs(scratch: Path) -> list[Path]:
    """Eight songs of two minutes, as bytesep packs them."""
    folder = scratch / 'songs'
    if not folder.exists():
        folder.mkdir()
        rng = np.random.default_rng(0)
        for number in range(8):
            with h5py.File(folder / f'{number}.h5', 'w') as file:
                file.attrs.update(audio_name=str(number), sample_rate=SAMPLE_RATE)
                for source in SOURCES:
                    file[source] = rng.integers(-8000, 8000, (2, SONG_SAMPLES), np.int16)
    return sorted(folder.glob('*.h5'))


def mapped(path: Path, key: str) -> np.ndarray:
    with h5py.File(path) as file:
        array = file[key]
        return np.asarray(np.memmap(path, array.dtype, 'r', array.id.get_offset(), array.shape))


def embeddings(queries: int, gallery: int, identities: int, width: int = 512) -> tuple:
    """The arguments of ``rank_queries``, noisy enough to rank like a middling model's."""
    rng = np.random.default_rng(0)
    centres = rng.standard_normal((identities, width), np.float32)
    ids = [rng.integers(0, identities, count) for count in (queries, gallery)]
    features = [centres[i] + 2.5 * rng.standard_normal((len(i), width), np.float32) for i in ids]
    return *features, *ids, *(rng.integers(0, 6, len(i)) for i in ids)
