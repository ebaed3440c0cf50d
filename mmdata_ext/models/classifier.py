"""Image classification: a model that is trained, and one whose head is fitted."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

from ..errors import ConfigError, DataError, check_count, check_probability, inform, warn
from ..registry import MODELS, register
from .backbones.base import build_backbone, feature_width
from .backbones.pooling import pool_features
from .base import ImageModel, labels_of
from .global_batch import batch_mean
from .heads import class_head
from .photos import SHRINKAGES, PhotoModel
from .preprocessor import build_preprocessor


def weights_of_classes(
    weights: Sequence[float] | str | None, counts: Any, classes: int
) -> torch.Tensor | None:
    """``class_weights`` as numbers. ``'balanced'`` makes the classes that occur count equally."""
    if weights is None:
        return None
    what, values = ('class_counts', counts) if weights == 'balanced' else ('class_weights', weights)
    if not (
        isinstance(values, list | tuple)
        and len(values) == classes
        and all(isinstance(value, int | float) and 0 <= value < 1e30 for value in values)
        and any(values)
    ):
        fix = "'auto'" if weights == 'balanced' else "'balanced'"
        raise ConfigError(
            f'{what} must be {fix}, or a number of at least 0 for each of the {classes} classes, '
            f'not {values!r}.'
        )
    given = torch.tensor(values, dtype=torch.float32)
    if weights != 'balanced':
        return given
    return torch.where(given > 0, given.sum() / (given.count_nonzero() * given), 0)


def class_predictions(logits: torch.Tensor, columns: Mapping[str, Any]) -> list[dict[str, Any]]:
    # Doubles keep confident scores apart, which ROC AUC and the log-likelihood depend on.
    scores = logits.detach().cpu().double().softmax(1).numpy()
    labels = columns.get('class_index', columns.get('gt_label'))
    known = {'gt_label': labels, 'sample_idx': columns.get('sample_idx')}
    results = {name: column.tolist() for name, column in known.items() if column is not None}
    results |= {'pred_score': scores, 'pred_label': scores.argmax(1).tolist()}
    return [dict(zip(results, values)) for values in zip(*results.values())]


@register(MODELS)
class Classifier(ImageModel):
    """A backbone, global pooling and a linear layer, trained with cross-entropy.

    ``mode='predict'`` gives one dict a sample: ``pred_score`` (probabilities), ``pred_label``,
    and ``gt_label`` and ``sample_idx`` where known. ``mode='tensor'`` gives logits.

    Args:
        backbone: A config or a module.
        num_classes: In a config, ``'auto'`` takes it from the training data.
        label_smoothing: The share of each target that is spread over all classes.
        data_preprocessor: By default an ``ImagePreprocessor`` that scales pixels to 0..1.
        init_cfg: As in ``BaseModel``.
        class_weights: A factor on the loss of each class: a list, or ``'balanced'`` for factors
            that make the classes count equally.
        class_counts: The training images of each class, which ``'balanced'`` needs. In a config,
            ``'auto'``.
    """

    class_weights: torch.Tensor | None
    predictions = staticmethod(class_predictions)

    def __init__(
        self,
        backbone: Mapping[str, Any] | nn.Module,
        num_classes: int,
        label_smoothing: float = 0.0,
        data_preprocessor: dict | nn.Module | None = None,
        init_cfg: dict | None = None,
        class_weights: Sequence[float] | str | None = None,
        class_counts: Sequence[int] | None = None,
    ) -> None:
        super().__init__(None, init_cfg)
        self.num_classes = check_count('num_classes', num_classes, least=2)
        self.label_smoothing = check_probability('label_smoothing', label_smoothing)
        self.backbone = build_backbone(backbone)
        self.data_preprocessor = build_preprocessor(data_preprocessor, self.backbone)
        self.head = nn.Linear(feature_width(self.backbone), num_classes)
        weights = weights_of_classes(class_weights, class_counts, num_classes)
        self.register_buffer('class_weights', weights, persistent=False)

    def extract_features(self, inputs: torch.Tensor) -> torch.Tensor:
        return pool_features(self.backbone(inputs))

    def outputs(self, inputs: torch.Tensor) -> torch.Tensor:
        return self.logits_of(self.extract_features(inputs))

    def logits_of(self, features: torch.Tensor) -> torch.Tensor:
        return self.head(features)

    def losses(self, inputs: torch.Tensor, columns: Mapping) -> dict[str, torch.Tensor]:
        labels, smoothing = labels_of(columns, self.num_classes), self.label_smoothing
        logits, weights = self.outputs(inputs), self.class_weights
        # torch would divide by the batch's weights, which differ with how ranks share the batch.
        each = F.cross_entropy(logits, labels, reduction='none', label_smoothing=smoothing)
        return {'loss': batch_mean(each if weights is None else each * weights[labels])}


@register(MODELS)
class PhotoClassifier(PhotoModel):
    """A linear discriminant with shrinkage, whose probabilities are calibrated.

    Its modes are those of :class:`Classifier`. Cross-validation keeps the dataset's ``group``
    column apart, if it has one. An ordinary training loop fine-tunes it with cross-entropy.

    Args:
        backbone: ``HubBackbone``, or any other with pretrained weights.
        num_classes: In a config, ``'auto'`` takes it from the training data.
        shrinkage: As for :class:`PhotoReID`.
        class_weights: Scale the odds of each class: a list, or ``'balanced'`` to make the classes
            equally likely before a picture is seen.
        data_preprocessor: By default, with the ``mean`` and ``std`` of the backbone's weights.
        init_cfg: As in ``BaseModel``.
    """

    was_calibrated: torch.Tensor
    predictions = staticmethod(class_predictions)

    def __init__(
        self,
        backbone: Mapping[str, Any] | nn.Module,
        num_classes: int,
        shrinkage: float | Sequence[float] = SHRINKAGES,
        class_weights: Sequence[float] | str | None = None,
        data_preprocessor: dict | nn.Module | None = None,
        init_cfg: dict | None = None,
    ) -> None:
        self.num_classes = check_count('num_classes', num_classes, least=2)
        super().__init__(backbone, shrinkage, data_preprocessor, init_cfg)
        weights_of_classes(class_weights, [1] * num_classes, num_classes)
        self.class_weights = class_weights
        self.head = nn.Linear(len(self.centre), num_classes)
        self.register_buffer('was_calibrated', torch.tensor(False))

    @property
    def calibrated(self) -> bool:
        """Whether its confidence was fitted on held-out pictures. Fine-tuning clears it."""
        return bool(self.was_calibrated)

    def outputs(self, inputs: torch.Tensor) -> torch.Tensor:
        return self.logits_of(self.extract_features(inputs))

    def logits_of(self, features: torch.Tensor) -> torch.Tensor:
        with torch.autocast(features.device.type, enabled=False):  # large terms cancel
            return self.head(features)

    def losses(self, inputs: torch.Tensor, columns: Mapping) -> dict[str, torch.Tensor]:
        self.was_calibrated.fill_(False)
        labels = labels_of(columns, self.num_classes)
        return {'loss': batch_mean(F.cross_entropy(self.outputs(inputs), labels, reduction='none'))}

    def fit(self, features: np.ndarray, columns: Mapping[str, np.ndarray]) -> None:
        labels = labels_of(columns, self.num_classes).numpy()
        if labels.min() == labels.max():
            raise DataError('All the training pictures are of one class. A classifier needs two.')
        scatter = self._scatter(features, labels, self.num_classes)
        settings = class_head.choose_settings(scatter, columns.get('group'), self.shrinkages)
        if settings.held_out_accuracy is None:
            warn(
                'The confidence is not calibrated: that takes two classes with two pictures each, '
                'and in different groups if there are groups.'
            )
        else:
            inform(
                f'Fitted the head on {len(labels)} pictures, with shrinkage={settings.shrinkage:g}'
                f'. Its accuracy on held-out ones is {settings.held_out_accuracy:.3f}.'
            )
        if empty := int((scatter.sizes == 0).sum()):
            warn(f'{empty} class(es) have no training picture, and will never be predicted.')
        odds = np.ones(self.num_classes)
        if self.class_weights == 'balanced':
            settings = settings._replace(prior=0)
        elif self.class_weights is not None:
            odds = np.array(self.class_weights, float)
        weight, bias = map(torch.from_numpy, class_head.linear_layer(scatter, settings, odds))
        self.head.load_state_dict({'weight': weight, 'bias': bias})
        self.was_calibrated.fill_(settings.held_out_accuracy is not None)
