"""Write a model as one ONNX file, which needs neither torch nor this package."""

from __future__ import annotations

import json
import os
import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from ..core.batch import concatenate, is_tensor
from ..errors import ConfigError, DataError, MMDataError, import_extra, warn
from ..matching.strangers import check_rate
from ..storage.files import StrPath, atomic_path
from .embedder import Embedder
from .exported_file import FORMAT_VERSION, open_session, trained_on_as_json
from .gallery import Gallery
from .model_file import TrainedModel
from .photos import Images, Photo, list_photos, trial_photo
from .thresholds import FALSE_ACCEPT_RATE, check_threshold

if TYPE_CHECKING:
    from mmengine.config import Config

TOLERANCE = 2e-3
COMPARED_PHOTOS, LEAST_AGREEMENT = 64, 0.9

_TABULATED_NAMES, _PHOTOS_A_NAME, _USUAL_NAMES = (1, 10, 100, 1000, 10_000), 5, 100
_SUPERSAMPLED = 'cv2.INTER_LINEAR, by halves, through twice the size of a side that shrinks'
_INTERPOLATIONS = {
    'linear': 'cv2.INTER_LINEAR',
    'area': 'cv2.INTER_AREA if both sides shrink, else cv2.INTER_LINEAR',
    'supersample': _SUPERSAMPLED,
    'auto': f'cv2.INTER_AREA if both sides shrink by whole factors, else {_SUPERSAMPLED}',
}
_TRIAL_SIZES = ((224, 224), (300, 180), (150, 260), (97, 97), (480, 640))


@dataclass(frozen=True)
class Export:
    """An ONNX file's ``outputs`` and ``metadata``, and how far onnxruntime was from torch.

    An int8 file's ``agreement`` with the checkpoint has a number for each photograph that was
    compared: the cosine of the embeddings, or the probability that both give to the same classes.
    """

    outputs: list[str]
    metadata: dict[str, str]
    largest_difference: float
    agreement: tuple[float, ...] = ()


def export_onnx(
    model: TrainedModel | StrPath,
    path: StrPath,
    config: Config | StrPath | None = None,
    gallery: StrPath | None = None,
    false_accept_rate: float = FALSE_ACCEPT_RATE,
    threshold: float | None = None,
    *,
    for_tracker: bool = False,
    int8: bool = False,
    photos: Images | None = None,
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
        int8: Quantise the backbone. The file is smaller, and a transformer is faster.
        photos: On which an int8 file is compared with the checkpoint. By default, the run's data.
    """
    from . import tracing  # late: it imports torch

    if not os.fspath(path).lower().endswith('.onnx'):
        raise ConfigError(f'The name of an ONNX file must end with .onnx, but is "{path}".')
    check_rate(false_accept_rate)
    onnx, *_ = (import_extra(name, 'onnx') for name in ('onnx', 'onnxruntime', 'onnxscript'))
    if not isinstance(model, TrainedModel):
        model = (TrainedModel if gallery is None else Embedder)(model, config)
    if gallery is not None and not isinstance(model, Embedder):
        raise ConfigError('A gallery needs an Embedder, a checkpoint or a work folder.')
    if model.checkpoint.pattern_weight:
        raise ConfigError(
            f'The model in {model.path} matches patterns, which an ONNX file cannot. Use the '
            'checkpoint, or train reid_photos to export an embedding alone.'
        )
    enrolled = Gallery(gallery, model) if gallery and isinstance(model, Embedder) else None
    compared = _photos_to_compare(model, photos) if int8 else []
    model = tracing.copy_on_cpu(model)
    trials = [trial_photo(*size, seed) for seed, size in enumerate(_TRIAL_SIZES)]
    pixels, expected = _pixels_and_outputs(model, trials + compared)
    metadata = _describe(model, pixels)
    if for_tracker:
        metadata |= _tracker_entries(model, metadata, pixels, enrolled) | tracing.TRACKER_ENTRIES
        pixels = tracing.as_trackers_feed(pixels)
    elif model.gives_classes:
        metadata |= {'names': model.classes, 'calibrated': model.is_calibrated}
        if not model.is_calibrated:
            warn('This model has no calibration of its own: the file gives its raw scores.')
    else:
        metadata |= _threshold_entries(model, enrolled, false_accept_rate, threshold)
    network = tracing.Network(model, enrolled, for_tracker).eval()
    if network.gives_last_input:
        metadata['embedding_tensor'] = tracing.LAST_INPUT
    graph, pixels, count = tracing.trace(network, pixels[:2]), pixels.numpy(), len(trials)
    difference = _largest_difference(graph, pixels[:count], expected[:count], enrolled)
    if not difference <= TOLERANCE:
        raise DataError(
            f'In onnxruntime the exported model is off by {difference:.2g}, so {path} is not '
            'written. The model does something that the exporter does not follow.'
        )
    agreement: tuple[float, ...] = ()
    if int8:
        graph = tracing.quantised(graph)
        agreement = _agreement(graph, pixels[count:], expected[count:], model.gives_classes)
        metadata['int8_agreement'] = round(float(np.mean(agreement)), 4)
        if not np.mean(agreement) >= LEAST_AGREEMENT:
            raise DataError(
                f'In int8 this model agrees with its checkpoint to only {np.mean(agreement):.2f}, '
                f'so {path} is not written. Leave out --int8.'
            )
    texts = {
        key: value if isinstance(value, str) else json.dumps(value, allow_nan=False)
        for key, value in metadata.items()
    }
    onnx.helper.set_model_props(graph, texts)
    with atomic_path(path) as temporary:
        temporary.write_bytes(graph.SerializeToString())
    return Export(network.outputs, texts, difference, agreement)


def _photos_to_compare(model: TrainedModel, photos: Images | None) -> list[Photo]:
    """Some of the given ones, or of the folder that the run's config names. That is not run."""
    from ..codecs.checkpoints import load_checkpoint

    config = str(load_checkpoint(model.path).get('meta', {}).get('cfg'))
    roots = filter(os.path.exists, re.findall(r"""data_root=\(?\s*'([^']+)'""", config))
    try:
        found = list_photos(list(roots)[:1] if photos is None else photos)
    except MMDataError:
        if photos is not None:
            raise
        raise ConfigError(
            'An int8 file is compared with its checkpoint on real photographs, and those of the '
            'run are not at hand. Name some with --photos.'
        ) from None
    return found[:: -(-len(found) // COMPARED_PHOTOS)]


def _pixels_and_outputs(model: TrainedModel, photos: list[Photo]) -> tuple[Any, np.ndarray]:
    prepared = list(map(model.prepare, photos))
    if not is_tensor(pixels := concatenate(prepared)['inputs']):
        raise ConfigError(
            f'The test pipeline of {model.path} gives images of several sizes, but an ONNX file '
            'takes one. Pass a --config whose pipeline ends with ResizeImages and PackBatch.'
        )
    return pixels.float().contiguous(), model.forward(prepared).features


def _describe(model: TrainedModel, pixels: Any) -> dict[str, Any]:
    channels, height, width = pixels.shape[1:]
    *steps, _ = json.loads(model.recipe.preprocessing)
    at_least = steps[0].get('at_least')
    shrink = next((step['shrink'] for step in steps if 'shrink' in step), 'area')
    colours = 'grey' if channels == 1 else 'RGB'
    entries = {
        'format_version': FORMAT_VERSION,
        'input': f'float32 N×{channels}×{height}×{width}, {colours} from 0 to 255',
        'height': height,
        'width': width,
        'decode_at_least': at_least if at_least is None else np.broadcast_to(at_least, 2).tolist(),
        'resize': [step for step in steps if step['type'] not in ('LoadImages', 'PackBatch')],
        'interpolation': _INTERPOLATIONS[shrink],
        'weights': model.weights_hash,
        'preprocessing': model.recipe.preprocessing,
    }
    if (strangers := model.file.strangers) is not None:
        entries['strangers'] = strangers.flatten().astype(float).round(6).tolist()
    elif (known := model.file.trained_on()) is not None:
        # A gallery's names that are new to the model then set the threshold.
        entries['trained_on'] = trained_on_as_json(known)
    return entries | ({'pixel_range': model.recipe.pixel_range} if model.recipe.pixel_range else {})


def _tracker_entries(
    model: TrainedModel, described: dict[str, Any], pixels: Any, gallery: Gallery | None
) -> dict[str, Any]:
    if model.gives_classes or pixels.shape[1] != 3 or gallery is not None:
        raise ConfigError(
            'A tracker takes a re-identification model of colour images, with no gallery inside.'
        )
    if [step['type'] for step in described['resize']] != ['ResizeImages']:
        raise ConfigError(
            f'A tracker only stretches each box, but the model expects {described["resize"]}. '
            'Train it with ResizeImages alone, or pass a --config whose test pipeline has that.'
        )
    text = described['input'].replace('from 0 to 255', "normalised with ImageNet's mean and std")
    return {'input': text}


def _threshold_entries(
    model: TrainedModel, gallery: Gallery | None, rate: float, threshold: float | None
) -> dict[str, Any]:
    entries: dict[str, Any] = {'names': [] if gallery is None else list(gallery.counts())}
    if threshold is not None:
        return {**entries, 'threshold': check_threshold(threshold)}
    if gallery is not None:
        return {**entries, 'threshold': gallery.threshold(rate), 'false_accept_rate': rate}
    if (strangers := model.file.strangers) is None:
        warn('The file has no threshold, as the model has none. Pass --gallery or --threshold.')
        return entries
    table = {n: strangers.threshold(rate, n, n * _PHOTOS_A_NAME) for n in _TABULATED_NAMES}
    return entries | {
        'threshold': table[_USUAL_NAMES],
        'threshold_by_names': table,
        'false_accept_rate': rate,
    }


def _largest_difference(
    graph: Any, pixels: np.ndarray, expected: np.ndarray, gallery: Gallery | None
) -> float:
    """The longest distance between a row of onnxruntime and ours, at two other batch sizes."""
    session, differences = open_session(graph.SerializeToString()), []
    for count in (1, len(pixels)):
        answer, *nearest = session.run(None, {'images': pixels[:count]})
        differences.append(np.linalg.norm(answer - expected[:count], axis=1).max())
        if gallery is not None:
            best = (expected[:count] @ gallery.entries.features.T).max(1)
            differences.append(np.abs(nearest[0] - best).max())
    return float(np.max(differences))


def _agreement(
    graph: Any, pixels: np.ndarray, expected: np.ndarray, of_classes: bool
) -> tuple[float, ...]:
    session = open_session(graph.SerializeToString())
    answers = np.concatenate([session.run(None, {'images': one[None]})[0] for one in pixels])
    return tuple((np.minimum if of_classes else np.multiply)(answers, expected).sum(1).tolist())
