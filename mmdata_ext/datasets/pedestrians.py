"""A small generated set of pedestrian drawings, for a first run that needs no download.

A person is a build and an outfit. A camera is a backdrop, a colour cast and a sharpness. Each
picture adds its own pose, framing, light and noise, and sometimes an obstacle.
"""

from __future__ import annotations

from pathlib import Path

import cv2
import numpy as np

from ..core.job import prepare_once
from ..errors import inform
from ..storage.caches import cached

# Raise the number whenever the pictures change, so that older caches are left behind.
_FOLDER = 'pedestrians-v1'
_TRAIN_PEOPLE, _TEST_PEOPLE, _DISTRACTORS, _JUNK = 200, 80, 120, 20
_CAMERAS, _CAMERAS_EACH, _SHOTS = 6, 4, 3
_HEIGHT, _WIDTH = 128, 64

_NOTE = """These pictures are generated: mmdata_ext drew them, and they show no real people.
They follow Market-1501's layout. Accuracy on them says nothing about real data.
This folder can be deleted; it is drawn again when needed.
"""

# BGR. There are few, so that many people share the colour of a garment.
_CLOTH = np.array(
    [
        *[(35, 35, 35), (225, 225, 225), (130, 130, 130), (110, 55, 35), (200, 130, 60)],
        *[(45, 45, 190), (70, 140, 55), (60, 200, 225), (50, 85, 125), (160, 80, 150)],
    ]
)
_SKIN = np.array([(170, 195, 235), (125, 160, 210), (85, 120, 170), (55, 75, 110)])
_HAIR = np.array([(20, 20, 25), (35, 60, 95), (100, 175, 205), (170, 170, 170)])


def generated_root() -> Path:
    """The folder of the generated set, in the user's cache. The first call draws it."""
    root = prepare_once(_FOLDER, lambda: cached('generated', _FOLDER, _write_set, Path))
    inform(f'Using generated drawings of pedestrians ({root}). For real data, give --data-root.')
    return root


class _Person:
    def __init__(self, rng: np.random.RandomState) -> None:
        top, self.trim, bottom, self.shoes, bag = _CLOTH[rng.randint(len(_CLOTH), size=5)]
        self.top = top + rng.uniform(-12, 12, 3)
        self.bottom = bottom + rng.uniform(-12, 12, 3)
        self.skin = _SKIN[rng.randint(len(_SKIN))]
        self.hair = _HAIR[rng.randint(len(_HAIR))]
        self.bag = bag if rng.rand() < 0.4 else None
        self.pattern = rng.choice(['plain', 'stripes', 'band', 'jacket'])
        self.legwear = rng.choice(['trousers', 'trousers', 'shorts', 'skirt'])
        self.long_sleeves = rng.rand() < 0.5
        self.long_hair = rng.rand() < 0.35
        self.half_width = rng.uniform(9, 14)


class _Camera:
    def __init__(self, rng: np.random.RandomState) -> None:
        self.wall, self.ground = rng.uniform(70, 170, (2, 1)) + rng.uniform(-30, 30, (2, 3))
        self.cast = rng.uniform(0.75, 1.1) * rng.uniform(0.85, 1.15, 3)
        self.blur = rng.uniform(0.5, 1.3)


def _write_set(root: Path) -> None:
    rng = np.random.RandomState(0)  # unlike Generator, its stream is frozen across numpy versions
    cameras = [_Camera(rng) for _ in range(_CAMERAS)]
    train, query, gallery = (root / n for n in ('bounding_box_train', 'query', 'bounding_box_test'))
    for folder in (train, query, gallery):
        folder.mkdir(parents=True)
    (root / 'README.txt').write_text(_NOTE)

    def save(folder: Path, label: str, person: _Person | None, camera: int, frame: int) -> None:
        jpeg = cv2.imencode('.jpg', _photograph(person, cameras[camera], rng))[1]
        (folder / f'{label}_c{camera + 1}s1_{frame:06d}_00.jpg').write_bytes(jpeg.tobytes())

    for identity in range(1, _TRAIN_PEOPLE + _TEST_PEOPLE + 1):
        person = _Person(rng)
        for camera in rng.permutation(_CAMERAS)[:_CAMERAS_EACH]:
            for shot in range(_SHOTS):
                folder = train if identity <= _TRAIN_PEOPLE else gallery if shot else query
                save(folder, f'{identity:04d}', person, camera, shot)
    for frame in range(_DISTRACTORS):
        save(gallery, '0000', _Person(rng), frame % _CAMERAS, frame)
    for frame in range(_JUNK):
        save(gallery, '-1', None, frame % _CAMERAS, frame)


class _Canvas:
    """Draws in the figure's units, about (0, 0) at the middle of the hips."""

    def __init__(self, image: np.ndarray, origin: np.ndarray, matrix: np.ndarray) -> None:
        self.image, self.origin, self.matrix = image, origin, matrix

    def _fixed_point(self, points: list) -> np.ndarray:
        return np.rint((np.array(points) @ self.matrix + self.origin) * 8).astype(np.int32)

    def polygon(self, colour: np.ndarray, *points: tuple) -> None:
        corners = self._fixed_point(list(points))
        cv2.fillConvexPoly(self.image, corners, colour.tolist(), cv2.LINE_AA, 3)

    def box(self, colour: np.ndarray, left: float, top: float, right: float, low: float) -> None:
        self.polygon(colour, (left, top), (right, top), (right, low), (left, low))

    def limb(self, colour: np.ndarray, start: tuple, end: tuple, thickness: float) -> None:
        first, last = self._fixed_point([start, end]).tolist()
        pixels = round(thickness * self.matrix[1, 1])
        cv2.line(self.image, first, last, colour.tolist(), pixels, cv2.LINE_AA, 3)


def _draw_person(canvas: _Canvas, person: _Person, rng: np.random.RandomState) -> None:
    half = person.half_width * rng.uniform(0.75, 1)  # narrower from the side
    stride, from_behind = rng.uniform(-4, 9), rng.rand() < 0.4
    if person.long_hair:
        canvas.limb(person.hair, (0, -50), (0, -42), 16)
    for side in (-1, 1):
        hip = (side * half / 2, 2)
        knee = (hip[0] + side * stride * 0.6, 26)
        foot = (hip[0] + side * stride, rng.uniform(46, 53))
        canvas.limb(person.bottom if person.legwear == 'trousers' else person.skin, knee, foot, 7)
        canvas.limb(person.bottom, hip, knee, 9)
        canvas.limb(person.shoes, foot, (foot[0] + 4, foot[1] + 1), 6)
    if person.legwear == 'skirt':
        canvas.polygon(person.bottom, (-half, 0), (half, 0), (half + 5, 30), (-half - 5, 30))
    canvas.polygon(person.top, (-half - 1, -39), (half + 1, -39), (half, 2), (-half, 2))
    if person.pattern == 'stripes':
        for top in range(-34, 0, 10):
            canvas.box(person.trim, -half, top, half, top + 3)
    elif person.pattern == 'band':
        canvas.box(person.trim, -half, -29, half, -18)
    elif person.pattern == 'jacket' and not from_behind:
        canvas.box(person.trim, -3, -39, 3, 2)
    for side in (-1, 1):
        elbow = (side * (half + rng.uniform(2, 7)), -19)
        hand = (elbow[0] + rng.uniform(-7, 7), rng.uniform(-8, 1))
        canvas.limb(person.top if person.long_sleeves else person.skin, elbow, hand, 5)
        canvas.limb(person.top, (side * (half + 1), -36), elbow, 6)
    if person.bag is not None:
        canvas.limb(person.bag, (-half + 2, -38), (half, -6), 2)
        canvas.box(person.bag, half - 4, -8, half + 8, 8)
    canvas.limb(person.skin, (0, -46), (0, -41), 5)
    canvas.limb(person.hair, (0, -52), (0, -49), 13)
    if not from_behind:
        canvas.limb(person.skin, (1, -49), (1, -47), 10)


def _photograph(person: _Person | None, camera: _Camera, rng: np.random.RandomState) -> np.ndarray:
    image = np.empty((_HEIGHT, _WIDTH, 3), np.uint8)
    scene = _Canvas(image, np.zeros(2), np.eye(2))
    image[:] = camera.wall
    image[rng.randint(40, 100) :] = camera.ground
    for left, top, width, height in rng.uniform((-10, -10, 5, 8), (64, 90, 25, 50), (4, 4)):
        scene.box(camera.wall + rng.uniform(-45, 45, 3), left, top, left + width, top + height)
    if person is not None:
        zoom, lean, facing = rng.uniform(0.85, 1.08), rng.uniform(-0.07, 0.07), rng.choice([-1, 1])
        matrix = zoom * np.array([[facing, 0], [lean, 1]])
        _draw_person(_Canvas(image, rng.uniform((26, 60), (38, 72)), matrix), person, rng)
    if rng.rand() < 0.25:
        left, top, width = rng.uniform((-10, 85, 25), (40, 110, 50))
        if rng.rand() < 0.4:  # a pole, in place of something low
            left, top, width = rng.uniform(5, 55), 0, rng.uniform(4, 9)
        scene.box(rng.uniform(40, 200, 3), left, top, left + width, _HEIGHT)
    shade = np.linspace(rng.uniform(0.8, 1.15), rng.uniform(0.8, 1.15), _HEIGHT)[:, None, None]
    lit = cv2.GaussianBlur(image, (0, 0), camera.blur) * (shade * camera.cast)
    noise = rng.randint(-6, 7, (_HEIGHT, _WIDTH, 1), np.int8)
    return (lit + noise).clip(0, 255).astype(np.uint8)
