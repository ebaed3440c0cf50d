"""Models whose head is fitted in closed form, on the features of a frozen, pretrained backbone."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import nn

from ..errors import ConfigError, DataError, check_choice, check_count, inform, warn
from ..registry import MODELS, register
from . import class_head, identity_head
from .backbones import build_backbone, feature_width
from .base import Backbone, ImageModel, labels_of
from .classifier import class_predictions, cross_entropy, weights_of_classes
from .losses import build_metric_loss
from .pooling import pool_features
from .preprocessor import FROM_WEIGHTS, build_preprocessor
from .reid import embedding_predictions, identities_of
from .scatter import Scatter
from .strangers import LEAST_IDENTITIES, StrangerScores

SHRINKAGES = (1e-3, 3e-3, 3e-4, 1e-2, 1e-4, 3e-2, 3e-5, 1e-5)
PROJECTIONS = (0.0, 0.5, 0.8, 1.0)

_FEW_IDENTITIES = 20


def _candidates(what: str, value: Any, low: float, high: float) -> list[float]:
    values = list(value) if isinstance(value, list | tuple) else [value]
    if not values or not all(isinstance(x, int | float) and low <= x <= high for x in values):
        raise ConfigError(
            f'{what} must be a number from {low:g} to {high:g}, or a list of them to choose from, '
            f'not {value!r}.'
        )
    return [float(x) for x in values]


class PhotoModel(ImageModel):
    """A backbone, and a head that :meth:`fit` sets. ``FitHeadLoop`` trains such a model.

    Attributes:
        recall: If set, gives the backbone's features for a batch, perhaps from a cache.
        backbone_settings: Text that differs when the backbone's arguments do.
    """

    centre: torch.Tensor
    recall: Callable[[torch.Tensor], torch.Tensor] | None = None

    def __init__(
        self,
        backbone: Mapping[str, Any] | nn.Module,
        shrinkage: float | Sequence[float],
        data_preprocessor: dict | nn.Module | None,
        init_cfg: dict | None,
    ) -> None:
        super().__init__(None, init_cfg)
        self.shrinkages = _candidates('shrinkage', shrinkage, 1e-8, 1e3)
        self.backbone = build_backbone(backbone)
        stated = sorted(backbone.items()) if isinstance(backbone, Mapping) else [('', backbone)]
        # A checkpoint adds the description, which the backbone has with or without it.
        self.backbone_settings = repr([item for item in stated if item[0] != 'description'])
        declared = self.backbone if isinstance(self.backbone, Backbone) else Backbone()
        if declared.expected_input and not isinstance(data_preprocessor, nn.Module):
            data_preprocessor = {**FROM_WEIGHTS, **(data_preprocessor or {})}
        self.data_preprocessor = build_preprocessor(data_preprocessor, self.backbone)
        self.block_widths = declared.block_widths or (feature_width(self.backbone),)
        self.register_buffer('centre', torch.zeros(sum(self.block_widths)))

    def backbone_features(self, inputs: torch.Tensor) -> torch.Tensor:
        """N×D float32, with the block of each layer at unit length."""
        blocks = pool_features(self.backbone(inputs)).float().split(list(self.block_widths), 1)
        return torch.cat([nn.functional.normalize(block) for block in blocks], 1)

    def extract_features(self, inputs: torch.Tensor) -> torch.Tensor:
        """What the head takes."""
        recalls = self.recall is not None and not self.training
        return (self.recall if recalls else self.backbone_features)(inputs) - self.centre  # type: ignore[misc]

    def fit(self, features: np.ndarray, columns: Mapping[str, np.ndarray]) -> None:
        """Set the head from the :meth:`backbone_features` of the training set, and its columns."""
        raise NotImplementedError

    def _scatter(self, features: np.ndarray, labels: np.ndarray, count: int) -> Scatter:
        if not np.isfinite(features).all():
            raise DataError('The backbone gives features that are not finite. Check its weights.')
        if not np.ptp(features, axis=0).max() > 1e-6:
            raise DataError(
                f'All {len(features)} training pictures look the same to the backbone. Look at '
                'them with "mmdata browse".'
            )
        scatter = Scatter(features, labels, count)
        self.centre.copy_(torch.from_numpy(scatter.centre))
        return scatter


@register(MODELS)
class PhotoReID(PhotoModel):
    """Embeds pictures so that what varies within an identity counts for little.

    The head whitens by the scatter within identities. Its modes are those of :class:`ReIDModel`.
    An ordinary training loop fine-tunes the backbone under the fitted head, with ``triplet``.

    Args:
        backbone: ``HubBackbone``, or any other with pretrained weights.
        shrinkage: Added to the scatter's diagonal, as a share of its trace. More whitens less.
            From a list, cross-validation on the training identities chooses.
        projection: From 0 to 1: how far to project on the training identities' means, as a linear
            discriminant does. From a list, likewise.
        triplet: As for :class:`ReIDModel`. It gets the unit embeddings.
        data_preprocessor: By default, with the ``mean`` and ``std`` of the backbone's weights.
        init_cfg: As in ``BaseModel``.

    Attributes:
        strangers: Gives the threshold for "someone new". Fine-tuning clears it.
    """

    matrix: torch.Tensor

    def __init__(
        self,
        backbone: Mapping[str, Any] | nn.Module,
        shrinkage: float | Sequence[float] = SHRINKAGES,
        projection: float | Sequence[float] = PROJECTIONS,
        triplet: Mapping[str, Any] | None = None,
        data_preprocessor: dict | nn.Module | None = None,
        init_cfg: dict | None = None,
    ) -> None:
        super().__init__(backbone, shrinkage, data_preprocessor, init_cfg)
        self.projections = _candidates('projection', projection, 0, 1)
        self.register_buffer('matrix', torch.eye(len(self.centre)))
        self.triplet = build_metric_loss(triplet, len(self.centre))
        self.strangers = StrangerScores()

    def forward(self, inputs: torch.Tensor, data_samples: Any = None, mode: str = 'tensor') -> Any:
        check_choice('mode', mode, ('tensor', 'predict', 'loss'))
        embeddings = nn.functional.normalize((self.extract_features(inputs) @ self.matrix).float())
        if mode == 'tensor':
            return embeddings
        if mode == 'predict':
            return embedding_predictions(embeddings, data_samples)
        self.strangers.forget()
        return {'loss_triplet': self.triplet(embeddings, identities_of(data_samples or {}, self))}

    def fit(self, features: np.ndarray, columns: Mapping[str, np.ndarray]) -> None:
        names, labels = np.unique(identities_of(columns, self), return_inverse=True)
        scatter = self._scatter(features, labels, len(names))
        cameras = columns.get('camera', np.full(len(labels), -1))
        settings = identity_head.choose_settings(
            scatter, cameras, self.shrinkages, self.projections
        )
        chosen = f'shrinkage={settings.shrinkage:g} and projection={settings.projection:g}'
        if scatter.sizes.max() < 2:
            warn(
                "Each identity has one picture, so the head learns nothing and the backbone's "
                'features are only centred. Give some identities two or more pictures.'
            )
        elif settings.held_out_map is None:
            warn(f'{len(names)} identities are too few to compare settings. Using {chosen}.')
        else:
            inform(
                f'Fitted the head on {len(labels)} pictures of {len(names)} identities, with '
                f'{chosen}. Among held-out training identities, its mAP is '
                f'{settings.held_out_map:.3f}.'
            )
        self.matrix.copy_(torch.from_numpy(identity_head.embedding_matrix(scatter, settings)))
        self.strangers.forget()
        if len(names) < LEAST_IDENTITIES:
            return warn(
                f'The model has no threshold for "someone new": that takes {LEAST_IDENTITIES} '
                f'training identities, and there are {len(names)}.'
            )
        self.strangers.fit(*identity_head.held_out_cosines(scatter, settings))
        if len(names) < _FEW_IDENTITIES:
            warn(f'With only {len(names)} identities, the threshold for "someone new" is rough.')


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

    def forward(self, inputs: torch.Tensor, data_samples: Any = None, mode: str = 'tensor') -> Any:
        check_choice('mode', mode, ('tensor', 'predict', 'loss'))
        features = self.extract_features(inputs)
        with torch.autocast(features.device.type, enabled=False):  # large terms cancel
            logits = self.head(features)
        if mode == 'tensor':
            return logits
        if mode == 'predict':
            return class_predictions(logits, data_samples or {})
        self.was_calibrated.fill_(False)
        return {'loss': cross_entropy(logits, labels_of(data_samples or {}))}

    def fit(self, features: np.ndarray, columns: Mapping[str, np.ndarray]) -> None:
        labels = labels_of(columns)
        if labels is None:
            raise ConfigError('PhotoClassifier cannot be fitted on data without "gt_label".')
        if labels.min() < 0 or labels.max() >= self.num_classes:
            raise ConfigError(
                f'The labels run from {labels.min()} to {labels.max()}, but the model has '
                f"num_classes={self.num_classes}. Set model.num_classes='auto'."
            )
        if labels.min() == labels.max():
            raise DataError('All the training pictures are of one class. A classifier needs two.')
        scatter = self._scatter(features, labels.astype(np.int64), self.num_classes)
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
        with torch.no_grad():
            layer = class_head.linear_layer(scatter, settings, odds)
            for parameter, values in zip((self.head.weight, self.head.bias), layer):
                parameter.copy_(torch.from_numpy(values))
        self.was_calibrated.fill_(settings.held_out_accuracy is not None)
