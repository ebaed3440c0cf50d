"""Generated data for each shipped config, and digests of the batches that it makes of them."""

import hashlib
import struct

import h5py
import numpy as np
import soundfile
from PIL import Image

from mmdata_ext.engine import load_config
from mmdata_ext.engine.loaders import build_loader

STEPS = (0, 1, 1000)


def _pixels(random, *shape):
    return random.randint(0, 256, shape, np.uint8)


def _save(path, image):
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path)


def _market(root, random):
    for folder, people, shots in (
        ('bounding_box_train', range(1, 19), 5),
        ('query', range(20, 24), 1),
        ('bounding_box_test', range(20, 25), 3),
    ):
        for person, shot in np.ndindex(len(people), shots):
            size = [(64, 128), (150, 300), (40, 90)][(person + shot) % 3]
            image = Image.fromarray(_pixels(random, 16, 8, 3)).resize(size, Image.NEAREST)
            _save(root / folder / f'{people[person]:04}_c{shot + 1}s1_000001_00.jpg', image)


def _omniglot(root, random):
    for subset, alphabets in (('small1', 'AB'), ('small2', 'BC')):
        for alphabet, character, drawer in np.ndindex(2, 3, 6):
            folder = root / f'images_background_{subset}' / alphabets[alphabet] / f'c{character}'
            image = Image.fromarray(_pixels(random, 105, 105) > 40)
            _save(folder / f'01_{drawer + 1:02}.png', image)


def _idx(root, random):
    for stem in ('train', 't10k'):
        images, labels = _pixels(random, 300, 28, 28), _pixels(random, 300) % 10
        for name, array in (('images-idx3', images), ('labels-idx1', labels)):
            header = struct.pack(f'>xxBB{array.ndim}I', 8, array.ndim, *array.shape)
            (root / f'{stem}-{name}-ubyte').write_bytes(header + array.tobytes())


def _pcam(root, random):
    for stem in ('train', 'valid', 'test'):
        arrays = {'x': _pixels(random, 130, 96, 96, 3), 'y': _pixels(random, 130, 1, 1, 1) % 2}
        for key, array in arrays.items():
            with h5py.File(root / f'camelyonpatch_level_2_split_{stem}_{key}.h5', 'w') as file:
                file[key] = array


def _songs(root, random):
    for song in ('train/one', 'train/two', 'train/Leaf - Summerghost', 'test/three'):
        (root / song).mkdir(parents=True)
        for stem in ('bass', 'drums', 'other', 'vocals'):
            samples = random.randint(-5000, 5000, (4 * 44100, 2), np.int16)
            soundfile.write(root / song / f'{stem}.wav', samples, 44100)


WRITERS = {
    'fashion_mnist': _idx,
    'mnist': _idx,
    'pcam': _pcam,
    'reid_market1501_resnet50': _market,
    'reid_omniglot': _omniglot,
    'reid_triplet': _market,
    'separation_musdb18': _songs,
    'separation_stems': _songs,
}


def _digest(column):
    """Floats round differently on other processors, so they become a few random projections."""
    array = np.ascontiguousarray(column)
    if array.dtype.kind != 'f':
        return f'{array.dtype} {array.shape} {hashlib.sha256(array).hexdigest()[:16]}'
    directions = np.random.RandomState(0).standard_normal((2, array.size)) / array.size**0.5
    return (directions @ array.ravel()).round(7).tolist()


def digests(name, root):
    root.mkdir(parents=True, exist_ok=True)
    WRITERS[name](root, np.random.RandomState(0))
    cfg, found = load_config(name, root), {}
    for stage in ('train', 'val', 'test'):
        config = {**cfg[f'{stage}_dataloader'], 'num_workers': 0}
        if WRITERS[name] in (_idx, _pcam, _omniglot):
            config['dataset']['skip_integrity_check'] = True
        loader = build_loader(config, cfg.randomness.seed, training=stage == 'train')
        for step in STEPS if stage == 'train' else (0,):
            for column, values in loader.stream[step].items():
                found[f'{stage} {step} {column}'] = _digest(values)
    return found
