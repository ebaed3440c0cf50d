"""Name the class of a photograph, with a confidence."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from ..errors import ConfigError, DataError, inform, suggest, warn
from ..storage.files import StrPath
from .model_file import TrainedModel
from .naming import clean_name, name_photos
from .photos import Images, list_photos

if TYPE_CHECKING:
    from mmengine.config import Config

LEAST_CALIBRATION_PHOTOS = 20


@dataclass(frozen=True)
class Prediction:
    """The likeliest ``label`` of the photograph at ``path``, and its probability, ``confidence``.

    ``probabilities`` has one for each of ``Predictor.classes``.
    """

    path: str
    label: str
    confidence: float
    probabilities: np.ndarray = field(repr=False, compare=False)


class Predictor(TrainedModel):
    """A trained classifier. The arguments are ``TrainedModel``'s, and images are ``Embedder``'s."""

    def __init__(
        self, model: StrPath, config: Config | StrPath | None = None, batch_size: int = 64
    ) -> None:
        super().__init__(model, config, batch_size)
        if not self.classifies:
            raise ConfigError(
                f'The model in {self.path} gives embeddings, not classes. To name who a photograph '
                'shows, use "mmdata enroll" and "mmdata identify".'
            )
        self._has_warned = False

    def predict(self, images: Images, skip_broken: bool = False) -> list[Prediction]:
        """The class of each image, and of every image below folders."""
        predictions = []
        for photo, _, scores, _ in self.run(list_photos(images), skip_broken):
            probabilities = np.asarray(scores)
            best = int(probabilities.argmax())
            label, confidence = self.classes[best], float(probabilities[best])
            predictions.append(Prediction(photo.path, label, confidence, probabilities))
        if not (self.is_calibrated or self._has_warned):
            self._has_warned = True
            warn(
                "This model has no calibration of its own: the confidence is the network's raw "
                'probability. To fit it, pass --calibrate FOLDER with a folder of unseen '
                'photographs for each class.'
            )
        return predictions

    def calibrate(
        self, images: Images, labels: Sequence[str | int] | None = None, skip_broken: bool = False
    ) -> float:
        """Fit the confidence on images that the model was not trained on. No label changes.

        Args:
            images: At least 20.
            labels: A class name or number for each item. By default, as a dataset reads them.
            skip_broken: Leave out, with a warning, the files that cannot be read.

        Returns:
            The temperature, by which the logits are now divided.
        """
        from scipy.optimize import minimize_scalar  # late: predicting starts sooner without
        from scipy.special import log_softmax

        numbers = {str(number): number for number in range(len(self.classes))}
        numbers |= {clean_name(name): number for number, name in enumerate(self.classes)}
        given = None if labels is None else list(map(str, labels))
        named = name_photos(images, given, task='classification')
        for photo, name in named.items():
            if name not in numbers:
                raise DataError(
                    f'{photo.path}: the model has no class "{name}". {suggest(name, self.classes)}'
                )
        outputs = list(self.run(list(named), skip_broken))
        if len(outputs) < LEAST_CALIBRATION_PHOTOS:
            raise DataError(
                f'Calibrating needs at least {LEAST_CALIBRATION_PHOTOS} photographs, but there are '
                f'{len(outputs)}.'
            )
        scores = np.array([output.values for output in outputs])
        logits = np.log(scores.clip(min=np.finfo(float).tiny)) * self.temperature
        truth = np.c_[[numbers[named[o.photo]] for o in outputs]] == np.arange(len(self.classes))
        # As in Platt scaling: a sample with no mistake must not make the model certain.
        doubt = 1 / (len(outputs) + 2)
        targets = np.where(truth, 1 - doubt, doubt / (len(self.classes) - 1))

        def loss(log_temperature: float) -> float:
            return -(targets * log_softmax(logits / np.exp(log_temperature), axis=1)).sum()

        self.temperature = float(np.exp(minimize_scalar(loss, bounds=(-5, 5)).x))
        self.is_calibrated = True
        inform(f'Calibrated on {len(outputs):,} photographs: temperature {self.temperature:.3f}.')
        return self.temperature
