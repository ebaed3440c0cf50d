"""Write a model as one ONNX file, which needs neither torch nor this package."""

from __future__ import annotations

import contextlib
import copy
import json
import logging
import os
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from mmengine.config import Config
from torch import nn

from ..core.batch import concatenate
from ..errors import ConfigError, DataError, import_extra, warn
from ..models import ImagePreprocessor
from ..models.backbones.base import IMAGENET_MEAN, IMAGENET_STD
from ..models.heads.strangers import check_rate
from ..storage.files import StrPath, atomic_path
from .embedder import Embedder
from .gallery import Gallery
from .model_file import TrainedModel, trial_photo
from .thresholds import FALSE_ACCEPT_RATE, calibration_of, check_threshold

FORMAT_VERSION = 1
MAX_BYTES = 2**31 - 2**24  # what one protobuf message holds, less room for the graph
TOLERANCE = 2e-3

_TABULATED_NAMES, _PHOTOS_A_NAME, _USUAL_NAMES = (1, 10, 100, 1000, 10_000), 5, 100
_TRIAL_SIZES = ((224, 224), (300, 180), (150, 260), (97, 97), (480, 640))
_TRACKER_MEAN, _TRACKER_STD = torch.tensor([IMAGENET_MEAN, IMAGENET_STD]).view(2, 3, 1, 1)


@dataclass(frozen=True)
class Export:
    """An ONNX file's ``outputs`` and ``metadata``, and how far onnxruntime was from torch."""

    outputs: list[str]
    metadata: dict[str, str]
    largest_difference: float


class _Network(nn.Module):
    """From pixels to the answer."""

    def __init__(self, trained: TrainedModel, gallery: Gallery | None, for_tracker: bool) -> None:
        super().__init__()
        used = trained.model.data_preprocessor
        self.model, self._answer = trained.model, trained.answer
        self.mean, self.std = (torch.tensor(x).view(-1, 1, 1) for x in (used.mean, used.std))
        if for_tracker:
            self.mean, self.std = _as_trackers_feed(self.mean), self.std / _TRACKER_STD
        self.enrolled = None if gallery is None else torch.from_numpy(gallery.entries.features)
        if gallery is not None:
            names = gallery.entries.names or []
            self.owners = torch.tensor(np.searchsorted([*gallery.counts()], names))

    def forward(self, images: torch.Tensor) -> tuple[torch.Tensor, ...]:
        answer = self._answer(self.model, (images - self.mean) / self.std)
        if self.enrolled is None:
            return (answer,)
        similarity, row = nn.functional.linear(answer, self.enrolled).max(1)
        return answer, similarity, self.owners[row]


def export_onnx(
    model: TrainedModel | StrPath,
    path: StrPath,
    config: Config | StrPath | None = None,
    gallery: StrPath | None = None,
    false_accept_rate: float = FALSE_ACCEPT_RATE,
    threshold: float | None = None,
    *,
    for_tracker: bool = False,
) -> Export:
    """Write an ONNX file, but only if onnxruntime gives the same results with it.

    Its input ``images`` is float32 N×C×H×W, RGB from 0 to 255, for any N. Its output is
    ``embeddings`` or ``probabilities``. The metadata has the resize, the names and the threshold.

    Args:
        model: A checkpoint, a work folder, or a model that is open already.
        path: Ends with ``.onnx``.
        config: For a checkpoint that does not describe itself.
        gallery: An enrolled file to put inside. It adds the outputs ``similarity`` and ``name``.
        false_accept_rate: Decides the threshold in the metadata.
        threshold: Replaces ``false_accept_rate``.
        for_tracker: Take what trackers feed: RGB that is normalised with ImageNet's mean and std.
    """
    if not os.fspath(path).lower().endswith('.onnx'):
        raise ConfigError(f'The name of an ONNX file must end with .onnx, but is "{path}".')
    check_rate(false_accept_rate)
    onnx, runtime, _ = (
        import_extra(name, 'onnx') for name in ('onnx', 'onnxruntime', 'onnxscript')
    )
    if not isinstance(model, TrainedModel):
        model = (TrainedModel if gallery is None else Embedder)(model, config)
    if gallery is not None and not isinstance(model, Embedder):
        raise ConfigError('A gallery needs an Embedder, a checkpoint or a work folder.')
    if not isinstance(model.model.data_preprocessor, ImagePreprocessor):
        raise ConfigError(
            f'The model in {model.path} has the data_preprocessor of another library, whose '
            "normalisation cannot be put into the file. Use that library's exporter."
        )
    enrolled = Gallery(gallery, model) if gallery and isinstance(model, Embedder) else None
    model = copy.copy(model)
    model.model = copy.deepcopy(
        model.model
    ).cpu()  # a GPU's TF32 would be off by more than we allow
    batch = _trial_batch(model)
    pixels, expected = batch['inputs'].float().contiguous(), model.forward(batch)
    metadata = _describe(model, pixels)
    if for_tracker:
        metadata |= _tracker_entries(model, metadata, pixels, enrolled)
        pixels = _as_trackers_feed(pixels)
    elif model.gives_classes:
        metadata |= {'names': model.classes, 'calibrated': model.is_calibrated}
        if not model.is_calibrated:
            warn('This model has no calibration of its own: the file gives its raw scores.')
    else:
        metadata |= _threshold_entries(model, enrolled, false_accept_rate, threshold)
    outputs = ['probabilities' if model.gives_classes else 'embeddings']
    outputs += ['similarity', 'name'] * (enrolled is not None)

    graph = _trace(_Network(model, enrolled, for_tracker).eval(), pixels[:2], outputs, model.path)
    texts = {
        key: value if isinstance(value, str) else json.dumps(value, allow_nan=False)
        for key, value in metadata.items()
    }
    onnx.helper.set_model_props(graph, texts)
    with atomic_path(path) as temporary:
        temporary.write_bytes(graph.SerializeToString())
        session = runtime.InferenceSession(str(temporary), providers=['CPUExecutionProvider'])
        difference = _largest_difference(session, pixels.numpy(), expected, enrolled)
        if not difference <= TOLERANCE:
            raise DataError(
                f'In onnxruntime the exported model is off by {difference:.2g}, so {path} is not '
                'written. The model does something that the exporter does not follow.'
            )
    return Export(outputs, texts, difference)


def _trial_batch(model: TrainedModel) -> dict[str, Any]:
    photos = [trial_photo(*size, seed) for seed, size in enumerate(_TRIAL_SIZES)]
    batch = concatenate([model.prepare(photo) for photo in photos])
    if not torch.is_tensor(batch['inputs']):
        raise ConfigError(
            f'The test pipeline of {model.path} gives images of several sizes, but an ONNX file '
            'takes one. Pass a --config whose pipeline ends with ResizeImages and PackBatch.'
        )
    return batch


def _describe(model: TrainedModel, pixels: torch.Tensor) -> dict[str, Any]:
    channels, height, width = pixels.shape[1:]
    *steps, _ = json.loads(model.recipe.preprocessing)
    at_least = steps[0].get('at_least')
    by_area = all(step.get('shrink') != 'linear' for step in steps)
    colours = 'grey' if channels == 1 else 'RGB'
    return {
        'format_version': FORMAT_VERSION,
        'input': f'float32 N×{channels}×{height}×{width}, {colours} from 0 to 255',
        'height': height,
        'width': width,
        'decode_at_least': at_least if at_least is None else np.broadcast_to(at_least, 2).tolist(),
        'resize': [step for step in steps if step['type'] not in ('LoadImages', 'PackBatch')],
        'interpolation': 'cv2.INTER_AREA if both sides shrink, else ' * by_area
        + 'cv2.INTER_LINEAR',
        'weights': model.weights_hash,
    } | ({'pixel_range': model.recipe.pixel_range} if model.recipe.pixel_range else {})


def _as_trackers_feed(pixels: torch.Tensor) -> torch.Tensor:
    return (pixels - _TRACKER_MEAN) / _TRACKER_STD


def _tracker_entries(
    model: TrainedModel, described: dict[str, Any], pixels: torch.Tensor, gallery: Gallery | None
) -> dict[str, Any]:
    if model.gives_classes or pixels.shape[1] != 3 or gallery is not None:
        raise ConfigError(
            'A tracker takes a re-identification model of colour images, with no gallery inside.'
        )
    if [step['type'] for step in described['resize']] != ['ResizeImages']:
        warn(f'A tracker only stretches each box, but the model expects {described["resize"]}.')
    text = described['input'].replace('from 0 to 255', "normalised with ImageNet's mean and std")
    return {'input': text, 'input_mean': IMAGENET_MEAN, 'input_std': IMAGENET_STD}


def _threshold_entries(
    model: TrainedModel, gallery: Gallery | None, rate: float, threshold: float | None
) -> dict[str, Any]:
    entries: dict[str, Any] = {'names': [] if gallery is None else list(gallery.counts())}
    if threshold is not None:
        return {**entries, 'threshold': check_threshold(threshold)}
    if gallery is not None:
        return {**entries, 'threshold': gallery.threshold(rate), 'false_accept_rate': rate}
    if (strangers := calibration_of(model.model)) is None:
        warn('The file has no threshold, as the model has none. Pass --gallery or --threshold.')
        return entries
    table = {n: strangers.threshold(rate, n, n * _PHOTOS_A_NAME) for n in _TABULATED_NAMES}
    return entries | {
        'threshold': table[_USUAL_NAMES],
        'threshold_by_names': table,
        'false_accept_rate': rate,
    }


def _trace(network: _Network, pixels: torch.Tensor, outputs: list[str], source: StrPath) -> Any:
    tensors = [*network.state_dict().values(), *filter(torch.is_tensor, [network.enrolled])]
    if not all(tensor.isfinite().all() for tensor in tensors):
        raise DataError(f'Some weights in {source} are NaN or infinite. Train at a lower rate.')
    if sum(tensor.nbytes for tensor in tensors) > MAX_BYTES:
        raise ConfigError('The model and its gallery are larger than the 2 GiB of an ONNX file.')
    try:
        with _quiet_exporter():
            program: Any = torch.onnx.export(
                network,
                (pixels,),
                input_names=['images'],
                output_names=outputs,
                dynamic_shapes=({0: torch.export.Dim('batch')},),
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition('\n')[0]
        raise ConfigError(f'torch cannot export the model in {source} to ONNX: {cause}') from error
    graph = program.model_proto
    for node in graph.graph.node:
        del node.metadata_props[:]  # tracebacks, with this machine's paths
    return graph


@contextlib.contextmanager
def _quiet_exporter() -> Iterator[None]:
    """It warns of its own deprecations, and of each operator of torchvision that is absent."""
    logger = logging.getLogger('torch.onnx')
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter('ignore')
            yield
    finally:
        logger.setLevel(level)


def _largest_difference(
    session: Any, pixels: np.ndarray, expected: np.ndarray, gallery: Gallery | None
) -> float:
    """The longest distance between a row of onnxruntime and ours, at two other batch sizes."""
    differences = []
    for count in (1, len(pixels)):
        answer, *nearest = session.run(None, {'images': pixels[:count]})
        differences.append(np.linalg.norm(answer - expected[:count], axis=1).max())
        if gallery is not None:
            best = (expected[:count] @ gallery.entries.features.T).max(1)
            differences.append(np.abs(nearest[0] - best).max())
    return float(np.max(differences))
