"""Generated pictures that can be told apart, and their copies."""

import io

import cv2
import numpy as np
from PIL import Image


def scene(seed, size=(96, 128)):
    """BGR pixels with detail at two scales, as a photograph has."""
    random = np.random.default_rng(seed)
    layers = (random.integers(0, 128, (side, side, 3), np.uint8) for side in (4, 14))
    return sum(cv2.resize(layer, size[::-1], interpolation=cv2.INTER_CUBIC) for layer in layers)


def degraded(image, scale=0.5, quality=60):
    image, file = Image.fromarray(image[..., ::-1]), io.BytesIO()
    size = [int(side * scale) for side in image.size]
    image.resize(size).save(file, 'JPEG', quality=quality)
    return np.asarray(Image.open(file))[..., ::-1]


def write_scenes(root, names, first_seed=0, size=(96, 128)):
    for seed, name in enumerate(names, first_seed):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        cv2.imwrite(str(root / name), scene(seed, size))
    return root


def class_files(classes, counts):
    return [
        f'{s}/{c}/{n}.png' for s, count in counts.items() for c in classes for n in range(count)
    ]
