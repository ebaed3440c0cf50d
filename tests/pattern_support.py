"""Generated animals, which differ only in their spots."""

import cv2
import numpy as np


def write_herd(folder, animals, sightings=3, first=0):
    """Files ``<animal>/<sighting>_<take>.png``. The two takes of a sighting share a background."""
    for animal in range(first, first + animals):
        random = np.random.default_rng(animal)
        spots = cv2.GaussianBlur(random.normal(size=(240, 320)), (0, 0), 4) > 0.03
        coat = np.where(spots[..., None], (30, 40, 60), (90, 170, 230)).astype(np.uint8)
        body = cv2.ellipse(np.zeros((240, 320), 'u1'), (160, 120), (125, 85), 0, 0, 360, 1, -1)
        (folder / f'a{animal}').mkdir(parents=True)
        for sighting in range(sightings):
            grass = cv2.resize(random.integers(0, (150, 200, 60), (24, 32, 3), 'u1'), (320, 240))
            for take in range(2):
                pose = cv2.getRotationMatrix2D(
                    (160, 120), random.uniform(-8, 8), random.uniform(0.85, 1.05)
                )
                pose[:, 2] += random.uniform(-15, 15, 2)
                seen, mask = (cv2.warpAffine(part, pose, (320, 240)) for part in (coat, body))
                path = folder / f'a{animal}/{animal}s{sighting}_{take}.png'
                cv2.imwrite(str(path), np.where(mask[..., None], seen, grass))
    return folder
