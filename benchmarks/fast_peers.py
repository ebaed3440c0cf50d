"""The fastest loaders, each with the operators that its own docs advise, on one thread.

Each function returns a job that gives the next uint8 batch of a workload.
"""

from __future__ import annotations

import math
import os
import random
from collections.abc import Callable
from typing import Any

import cv2
import numpy as np
from torch.utils.data import DataLoader, Dataset

from .measure import Job, reading
from .workloads import (
    BRIGHTNESS,
    CONTRAST,
    CROP_RATIO,
    CROP_SCALE,
    ERASE_ASPECT,
    ERASE_FILL,
    Workload,
)


class _Files(Dataset):
    def __init__(self, paths: list[str], read: Callable[[str], Any]) -> None:
        self.paths, self.read = paths, read

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, row: int) -> tuple[Any, int]:
        return self.read(self.paths[row]), row // 4


def _torch_loader(work: Workload, read: Callable[[str], Any]) -> Job:
    loader = DataLoader(_Files(work.paths, read), work.batch_size, shuffle=True)
    return reading(loader, lambda batch: batch[0])


def _rgb(path: str) -> np.ndarray:
    return cv2.imread(path, cv2.IMREAD_COLOR_RGB)


def albumentations(work: Workload) -> Job:
    os.environ['NO_ALBUMENTATIONS_UPDATE'] = '1'  # or importing it asks a server for news
    import albumentations as A

    steps = {
        'none': [],
        'enlarge': [A.Resize(*work.size)],
        'shrink': [A.Resize(*work.size, interpolation=cv2.INTER_AREA)],
        'random crop': [A.RandomResizedCrop(work.size, CROP_SCALE, CROP_RATIO)],
    }[work.sizing] + [A.HorizontalFlip()]
    if work.jitter:
        steps.append(A.RandomBrightnessContrast(BRIGHTNESS, CONTRAST, p=1))
    if work.padding:
        steps += [A.Pad(work.padding), A.RandomCrop(*work.size)]
    if work.erase:
        steps.append(A.Erasing(work.erase, ERASE_ASPECT, fill=ERASE_FILL))
    transform = A.Compose(steps)
    return _torch_loader(work, lambda path: transform(image=_rgb(path))['image'])


def torchvision(work: Workload) -> Job:
    from torchvision.io import decode_image
    from torchvision.transforms import v2

    steps = {
        'none': [],
        'enlarge': [v2.Resize(work.size)],
        'shrink': [v2.Resize(work.size)],
        'random crop': [v2.RandomResizedCrop(work.size, CROP_SCALE, CROP_RATIO)],
    }[work.sizing] + [v2.RandomHorizontalFlip()]
    if work.jitter:
        steps.append(v2.ColorJitter(BRIGHTNESS, CONTRAST))
    if work.padding:
        steps.append(v2.RandomCrop(work.size, work.padding))
    if work.erase:
        steps.append(v2.RandomErasing(0.5, work.erase, ERASE_ASPECT, ERASE_FILL, inplace=True))
    transform = v2.Compose(steps)
    return _torch_loader(work, lambda path: transform(decode_image(path, mode='RGB')))


def tf_data(work: Workload) -> Job:
    os.environ['TF_CPP_MIN_LOG_LEVEL'] = '3'
    import tensorflow as tf

    tf.config.threading.set_intra_op_parallelism_threads(1)
    tf.config.threading.set_inter_op_parallelism_threads(1)
    height, width = work.size

    def decode(data: Any) -> Any:
        if work.sizing != 'random crop':
            return tf.io.decode_jpeg(data, 3, ratio=4 if work.sizing == 'shrink' else 1)
        start, size, _ = tf.image.sample_distorted_bounding_box(
            tf.io.extract_jpeg_shape(data),
            tf.zeros((0, 0, 4)),
            min_object_covered=0,
            aspect_ratio_range=CROP_RATIO,
            area_range=CROP_SCALE,
            max_attempts=10,
            use_image_if_no_bounding_boxes=True,
        )
        return tf.io.decode_and_crop_jpeg(data, tf.concat([start[:2], size[:2]], 0), 3)

    def erase(image: Any) -> Any:
        area = tf.random.uniform((), *work.erase) * height * width
        aspect = tf.exp(tf.random.uniform((), *np.log(ERASE_ASPECT)))
        tall = tf.minimum(tf.cast(tf.sqrt(area * aspect), tf.int32), height - 1)
        wide = tf.minimum(tf.cast(tf.sqrt(area / aspect), tf.int32), width - 1)
        top = tf.random.uniform((), 0, height - tall, tf.int32)
        left = tf.random.uniform((), 0, width - wide, tf.int32)
        patch = tf.tile(tf.constant([[ERASE_FILL]], tf.uint8), (tall, wide, 1))
        rows = image[top : top + tall]
        middle = tf.concat([rows[:, :left], patch, rows[:, left + wide :]], 1)
        return tf.concat([image[:top], middle, image[top + tall :]], 0)

    def read(path: Any, label: Any) -> Any:
        image = decode(tf.io.read_file(path))
        if work.sizing != 'none':
            image = tf.image.resize(image, work.size, antialias=work.sizing == 'shrink')
            image = tf.cast(image, tf.uint8)
        image = tf.image.random_flip_left_right(image)
        if work.jitter:
            image = tf.image.random_brightness(tf.cast(image, tf.float32), 128 * BRIGHTNESS)
            image = tf.image.random_contrast(image, 1 - CONTRAST, 1 + CONTRAST)
            image = tf.saturate_cast(image, tf.uint8)
        if work.padding:
            image = tf.pad(image, [[work.padding] * 2] * 2 + [[0, 0]])
            image = tf.image.random_crop(image, (height, width, 3))
        if work.erase:
            image = tf.cond(tf.random.uniform(()) < 0.5, lambda: erase(image), lambda: image)
        return image, label

    paths = work.paths
    rows = tf.data.Dataset.from_tensor_slices((paths, np.arange(len(paths)) // 4))
    batches = rows.shuffle(len(paths)).repeat().map(read).batch(work.batch_size)
    return reading(batches, lambda batch: batch[0])


def dali(work: Workload) -> Job:
    from nvidia.dali import fn, math, pipeline_def, types

    paths, (height, width) = work.paths, work.size

    @pipeline_def(batch_size=work.batch_size, num_threads=1, device_id=None, prefetch_queue_depth=1)
    def pipeline() -> Any:
        labels = [row // 4 for row in range(len(paths))]
        data, label = fn.readers.file(files=paths, labels=labels, shuffle_after_epoch=True)
        if work.sizing == 'random crop':
            image = fn.decoders.image_random_crop(
                data, random_area=CROP_SCALE, random_aspect_ratio=CROP_RATIO
            )
        else:
            image = fn.decoders.image(data)
        if work.sizing != 'none':
            image = fn.resize(image, size=work.size, antialias=work.sizing == 'shrink')
        image = fn.flip(image, horizontal=fn.random.coin_flip())
        if work.jitter:
            image = fn.brightness_contrast(
                image,
                brightness=fn.random.uniform(range=(1 - BRIGHTNESS, 1 + BRIGHTNESS)),
                contrast=fn.random.uniform(range=(1 - CONTRAST, 1 + CONTRAST)),
            )
        if work.padding:
            shifts = list(range(-work.padding, work.padding + 1))
            start = fn.cast(fn.random.uniform(values=shifts, shape=2), dtype=types.INT32)
            image = fn.slice(
                image, start=start, shape=work.size, axes=(0, 1), out_of_bounds_policy='pad'
            )
        if work.erase:
            area = fn.random.uniform(range=work.erase) * fn.random.coin_flip() * (height * width)
            aspect = math.exp(fn.random.uniform(range=np.log(ERASE_ASPECT).tolist()))
            shape = math.sqrt(fn.stack(area * aspect, area / aspect))
            corner = fn.random.uniform(range=(0, 1), shape=2) * (-shape + np.float32(work.size))
            image = fn.erase(image, anchor=corner, shape=shape, axes=(0, 1), fill_value=ERASE_FILL)
        return image, label

    built = pipeline()
    built.build()
    return lambda: built.run()[0].as_array()


def _ffmpeg_filters(work: Workload) -> str:
    """One image's draws, as an FFmpeg filter graph."""
    (height, width), pad, filters = work.size, work.padding, []

    def share_and_shape(shares: tuple, shapes: tuple) -> tuple[float, float]:
        return random.uniform(*shares), math.exp(random.uniform(*map(math.log, shapes)))

    if work.sizing == 'random crop':
        share, ratio = share_and_shape(CROP_SCALE, CROP_RATIO)
        filters.append(
            f"crop='min(iw,sqrt(iw*ih*{share * ratio}))':'min(ih,sqrt(iw*ih*{share / ratio}))'"
            f':(iw-ow)*{random.random()}:(ih-oh)*{random.random()}'
        )
    if work.sizing != 'none':
        filters.append(f'scale={width}:{height}:flags=bilinear')
    if random.random() < 0.5:
        filters.append('hflip')
    if work.jitter:
        brightness, contrast = (random.uniform(-most, most) for most in (BRIGHTNESS, CONTRAST))
        filters.append(f'eq=brightness={brightness / 2}:contrast={1 + contrast}')
    if pad:
        filters.append(f'pad=iw+{2 * pad}:ih+{2 * pad}:{pad}:{pad}')
        left, top = random.randint(0, 2 * pad), random.randint(0, 2 * pad)
        filters.append(f'crop={width}:{height}:{left}:{top}')
    if work.erase and random.random() < 0.5:
        share, aspect = share_and_shape(work.erase, ERASE_ASPECT)
        tall = min(round(math.sqrt(share * height * width * aspect)), height)
        wide = min(round(math.sqrt(share * height * width / aspect)), width)
        left, top = random.randint(0, width - wide), random.randint(0, height - tall)
        filters.append(f'drawbox={left}:{top}:{wide}:{tall}:0x{bytes(ERASE_FILL).hex()}:fill')
    return ','.join([*filters, 'format=rgb24'])


def spdl(work: Workload) -> Job:
    from spdl import io
    from spdl.pipeline import PipelineBuilder

    paths = work.paths

    def read(batch: list[str]) -> np.ndarray:
        frames = [
            io.decode_packets(io.demux_image(path), filter_desc=_ffmpeg_filters(work))
            for path in batch
        ]
        return io.to_numpy(io.convert_frames(frames))

    source = iter(lambda: random.sample(paths, work.batch_size), None)
    pipeline = PipelineBuilder().add_source(source).pipe(read).add_sink(2).build(num_threads=1)
    pipeline.start()
    return lambda: pipeline.get_item(timeout=600)


def ffcv(work: Workload) -> Job:
    """From its own file of raw pixels, at the size that our cache holds."""
    from ffcv import DatasetWriter, Loader, fields, transforms
    from ffcv.fields import decoders
    from ffcv.loader import OrderOption

    def read(path: str) -> np.ndarray:
        image = _rgb(path)
        if work.sizing != 'random crop':
            return cv2.resize(image, work.size[::-1])
        scale = 256 / min(image.shape[:2])
        return cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)

    file = str(work.folder.with_suffix('.beton'))
    columns = {'image': fields.RGBImageField('raw'), 'label': fields.IntField()}
    DatasetWriter(file, columns, num_workers=1).from_indexed_dataset(_Files(work.paths, read))
    steps = [
        decoders.RandomResizedCropRGBImageDecoder(work.size, CROP_SCALE, CROP_RATIO)
        if work.sizing == 'random crop'
        else decoders.SimpleRGBImageDecoder(),
        transforms.RandomHorizontalFlip(),
    ]
    if work.padding:
        steps.append(transforms.RandomTranslate(work.padding))
    if work.erase:  # it erases a square from every image: this one has the same area on average
        side = round(math.sqrt(np.mean(work.erase) / 2 * math.prod(work.size)))
        steps.append(transforms.Cutout(side, ERASE_FILL))
    pipelines = {'image': [*steps, transforms.ToTensor()]}
    loader = Loader(file, work.batch_size, 1, order=OrderOption.RANDOM, pipelines=pipelines)
    return reading(loader, lambda batch: batch[0])
