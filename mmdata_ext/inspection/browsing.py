"""Save the batch that training sees at one step."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

import numpy as np
from mmengine.config import Config
from mmengine.registry import DefaultScope

from ..datasets import StemDataset
from ..engine.loaders import build_loader, custom_part
from ..errors import ConfigError, check_count
from ..io.audio import write_wav
from ..io.files import StrPath
from ..transforms.batch import Batch
from ..visualization import Row, Tile, contact_sheet, save_picture, spectrogram
from ..visualization.sheets import picture_format
from .samples import describe, displayable


def save_batch(cfg: Config, step: int, path: StrPath, seed: int | None = None) -> list[Path]:
    """Draw the batch of ``step``, which counts from 0, and return the files written.

    For stems, the audio goes into a folder named as the picture without its suffix.

    Args:
        path: A ``.png`` or ``.jpg`` file.
        seed: By default the config's.
    """
    path = Path(path)
    picture_format(path)
    check_count('step', step, least=0)
    if not (loader_cfg := cfg.get('train_dataloader')):
        raise ConfigError(f'{cfg.filename} has no train_dataloader to browse.')
    if part := custom_part(loader_cfg):
        raise ConfigError(
            f'With a {part} of its own, a batch depends on more than its step. '
            f'Remove train_dataloader.{part}.'
        )
    seed = (cfg.get('randomness') or {}).get('seed') if seed is None else seed
    if seed is None:
        raise ConfigError("The config fixes no seed. Pass --seed, with the one in the run's log.")
    with DefaultScope.overwrite_default_scope(cfg.get('default_scope')):
        loader = build_loader({**loader_cfg, 'num_workers': 0}, seed, training=True)
        batch = next(iter(loader.batches(step)))
    source = loader.stream.source if hasattr(loader, 'stream') else None
    title = f'Step {step}, seed {seed}'
    if source and isinstance(source.leaves[0], StemDataset):
        return _save_audio(batch, source.leaves[0], title, path)
    steps = getattr(getattr(source and source.leaves[0], 'pipeline', None), 'transforms', ())
    stock_is_rgb = any(getattr(step, 'channel_order', None) == 'rgb' for step in steps)
    images = _images(batch, stock_is_rgb)
    facts = _describe_batch(batch, source, len(images))
    if shape := source and source.triplet_shape:
        width = shape.ins_per_id
        labels = [fact['label'] for fact in facts[::width]]
        captions = [
            fact['name'] + (f'\ncamera {fact["camera"]}' if fact['camera'] >= 0 else '')
            for fact in facts
        ]
    else:
        width = max(8, int(np.ceil(np.sqrt(len(images)))))
        labels, captions = [''] * len(images), [f'{f["label"]}\n{f["name"]}'.strip() for f in facts]
    tiles = list(map(Tile, images, captions))
    rows = [
        Row(label, tiles[at : at + width]) for label, at in zip(labels, range(0, len(tiles), width))
    ]
    side = min(256, max(96, *images[0].shape[:2]))
    save_picture(contact_sheet(rows, title, side), path)
    return [path]


def _images(batch: Batch, stock_is_rgb: bool) -> list[np.ndarray]:
    if 'inputs' not in batch:
        raise ConfigError(
            f'There is nothing to draw: the batch has {sorted(batch)}, but no "inputs". '
            'End the pipeline with PackBatch.'
        )
    inputs = [np.asarray(image) for image in batch['inputs']]
    if {image.ndim for image in inputs} - {3, 4}:
        raise ConfigError(f'Cannot draw inputs of the shape {inputs[0].shape}: expected C×H×W.')
    if len({image.shape for image in inputs}) == 1:
        inputs = [np.stack(inputs)]  # so that floats share one scale
    rgb = stock_is_rgb or 'data_samples' not in batch
    groups = (part.reshape(-1, *part.shape[-3:]).transpose(0, 2, 3, 1) for part in inputs)
    return [image for group in groups for image in displayable(group, rgb)]


def _describe_batch(batch: Batch, source: Any, count: int) -> list[dict[str, Any]]:
    # From the batch and not the sampler, because a skipped image has been replaced.
    indices = batch.get('sample_idx')
    if indices is None:
        indices = [sample.get('sample_idx') for sample in batch.get('data_samples', ())]
    known = source is not None and len(indices) == count and indices[0] is not None
    # Under a wrapper, a data sample's index counts within its own dataset.
    if known and (source.positions is None or 'sample_idx' in batch):
        facts = [describe(*source.locate(int(index))) for index in indices]
    else:
        facts = [{'label': '', 'name': '', 'camera': -1} for _ in range(count)]
    labels = np.asarray(batch.get('gt_label', [])).ravel().tolist()
    for fact, label in zip(facts, labels if len(labels) == count else ()):
        fact['label'] = fact['label'] or str(label)
    return facts


def _save_audio(batch: Batch, dataset: StemDataset, title: str, path: Path) -> list[Path]:
    names, rate = ['mixture', *dataset.sources], dataset.sample_rate
    rows, files = [], []
    for slot in range(len(batch['mixture'])):
        tiles = []
        for number, name in enumerate(names):
            audio = np.asarray(batch[name][slot])
            safe = name if re.fullmatch(r'\w[\w -]*', name) else f'source.{number}'
            files.append(path.with_suffix('') / f'{slot:02d}_{safe}.wav')
            write_wav(files[-1], audio, rate)
            tiles.append(Tile(spectrogram(audio), f'{name}, peak {np.abs(audio).max():.2f}'))
        rows.append(Row(f'{slot:02d}', tiles))
    title += f': {audio.shape[1] / rate:g} s across, 0 to {rate / 2000:g} kHz upward'
    save_picture(contact_sheet(rows, title, side=None), path)
    return [path, *files]
