"""Open a file of ``mmdata export`` as a model, with no torch."""

from __future__ import annotations

import base64
import functools
import json
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..annotations.trained_on import TrainedOn
from ..codecs import resizing
from ..codecs.images import decode_image
from ..core.threads import usable_cores
from ..errors import ConfigError, DataError, import_extra
from ..matching.scores import Described
from ..matching.strangers import StrangerTable
from ..storage.files import StrPath
from ..storage.stores import read_bytes
from .photos import Photo, whole_path

FORMAT_VERSION = 2
MAX_BYTES = 2**31 - 2**24  # what one protobuf message holds, less room for the graph

_PLAIN_TEXTS = ('input', 'interpolation', 'weights', 'preprocessing', 'embedding_tensor')
_STEPS: dict[str, Callable[..., np.ndarray]] = {
    'ResizeImages': lambda image, height, width, shrink='area': resizing.resize(
        image, (height, width), shrink
    ),
    'ResizeShortEdge': functools.partial(resizing.resize_short_edge, shrink='area'),
    'CenterCropImages': functools.partial(resizing.crop_centre, fill=0),
}


def trained_on_as_json(known: TrainedOn) -> list[Any]:
    arrays = known.identities, known.samples
    return [known.homes, *(base64.b64encode(own.astype('<u8').data).decode() for own in arrays)]


def open_session(content: bytes) -> Any:
    runtime = import_extra('onnxruntime', 'onnx')
    options, threads = runtime.SessionOptions(), os.environ.get('OMP_NUM_THREADS', '')
    options.intra_op_num_threads = int(threads) if threads.isdigit() else usable_cores()
    options.add_session_config_entry('session.intra_op.allow_spinning', '0')
    return runtime.InferenceSession(content, options, ['CPUExecutionProvider'])


class ExportedFile:
    """What ``TrainedModel`` runs for an ONNX file. It has ``CheckpointFile``'s interface."""

    pattern_weight = 0.0

    def __init__(self, path: StrPath, embeds: bool) -> None:
        self.path = Path(path)
        import_extra('onnxruntime', 'onnx')
        content = read_bytes(whole_path(path), 'model', MAX_BYTES, 'Write it with "mmdata export".')
        try:
            self._session = open_session(content)
            texts = self._session.get_modelmeta().custom_metadata_map
            stated = {k: v if k in _PLAIN_TEXTS else json.loads(v) for k, v in texts.items()}
            if stated['format_version'] <= FORMAT_VERSION:
                self._read(stated)
        except Exception as error:  # onnxruntime's errors share no base
            raise DataError(
                f'{path} is not a complete file from "mmdata export". Export the model again.'
            ) from error
        if stated['format_version'] > FORMAT_VERSION:
            raise DataError(f'{path} was written by a newer mmdata_ext. Upgrade to use it.')
        if unknown := [name for name, _ in self._steps if name not in _STEPS]:
            raise ConfigError(
                f'{path} prepares images with {unknown[0]}, which needs torch. Use its checkpoint, '
                f'or export it with a --config whose pipeline has only {", ".join(_STEPS)}.'
            )
        if embeds and self.classifies:
            self._give_last_input(content)

    def _read(self, stated: dict[str, Any]) -> None:
        self._stated, self._output = stated, self._session.get_outputs()[0].name
        self._is_gray = self._session.get_inputs()[0].shape[1] == 1
        self._steps = [(step.pop('type'), step) for step in stated['resize']]
        self._at_least = stated['decode_at_least'] and tuple(stated['decode_at_least'])
        self._range = tuple(stated['pixel_range']) if 'pixel_range' in stated else None
        self._mean = np.array(stated.get('input_mean', 0), np.float32)
        self._std = np.array(stated.get('input_std', 1), np.float32)
        self.classifies = self._output == 'probabilities'
        self.classes: list[str] = stated['names'] if self.classifies else []
        self.is_calibrated: bool = stated.get('calibrated', False)
        self.weights_hash: str = stated['weights']
        self.preprocessing: str | None = stated.get('preprocessing')
        table = stated.get('strangers')
        self.strangers = StrangerTable.unflatten(table) if table else None

    def _give_last_input(self, content: bytes) -> None:
        """A classifier's embedding is in its graph, but is not among its outputs."""
        if 'embedding_tensor' not in self._stated:
            raise ConfigError(f'{self.path} gives no embedding. Export the model again.')
        graph = import_extra('onnx', 'onnx').load_from_string(content)
        self._output = graph.graph.output.add(name=self._stated['embedding_tensor']).name
        self._session = open_session(graph.SerializeToString())

    def prepare(self, photo: Photo, content: bytes) -> np.ndarray:
        """1×C×H×W pixels, as the test pipeline gives them."""
        image = decode_image(
            content, photo.path, self._is_gray, self._at_least, rgb=True, pixel_range=self._range
        )[0]
        try:
            for name, arguments in self._steps:
                image = _STEPS[name](image, **arguments)
        except DataError as error:
            raise DataError(f'{photo.path}: {error}') from None
        return ((np.atleast_3d(image) - self._mean) / self._std).transpose(2, 0, 1)[None]

    def outputs(self, prepared: Sequence[np.ndarray]) -> Described:
        # One at a time: an int8 file scales by the whole batch, so neighbours would count.
        rows = (self._session.run([self._output], {'images': one})[0] for one in prepared)
        return Described(np.concatenate(list(rows)))

    def trained_on(self) -> TrainedOn | None:
        if 'trained_on' not in self._stated:
            return None
        homes, *texts = self._stated['trained_on']
        return TrainedOn(homes, *(np.frombuffer(base64.b64decode(own), '<u8') for own in texts))
