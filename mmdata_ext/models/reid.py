"""Re-identification: a model that is trained, and one whose head is fitted."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import nn

from ..errors import ConfigError, check_count, check_probability, inform, warn
from ..registry import MODELS, register
from .backbones.base import build_backbone, feature_width
from .backbones.pooling import pool_features
from .base import ImageModel, labels_of
from .heads import identity_head
from .heads.strangers import LEAST_IDENTITIES, StrangerScores
from .losses import build_metric_loss
from .photos import SHRINKAGES, PhotoModel, candidates
from .preprocessor import build_preprocessor

PROJECTIONS = (0.0, 0.5, 0.8, 1.0)

_FEW_IDENTITIES = 20


def embedding_predictions(embeddings: torch.Tensor, data_samples: Any) -> list[dict[str, Any]]:
    """A dict for each image, with its ``embedding`` and its columns."""
    columns: dict[str, Any] = {'embedding': embeddings.detach().cpu().numpy()}
    for name, column in data_samples.items():
        columns[name] = column.tolist() if isinstance(column, torch.Tensor) else column
    return [dict(zip(columns, values)) for values in zip(*columns.values())]


@register(MODELS)
class ReIDModel(ImageModel):
    """A backbone with the batch-norm neck of Bag of Tricks (Luo et al. 2019).

    The triplet loss takes the features before the neck, and the classifier those after it. The
    embedding is the neck's output at unit length.

    Args:
        backbone: ``ConvNet``, ``ResNet``, ``HubBackbone``, ``TimmBackbone``, or one like
            ``'mmpretrain.ResNet'``.
        num_classes: The number of training identities; ``'auto'`` in a config.
        triplet: Arguments of ``BatchHardTripletLoss``, or the config of a loss with a ``type``
            that takes (features, labels), such as ``MetricLearningLoss``.
        label_smoothing: Of the cross-entropy.
        orientations: 4 embeds each quarter turn of an image and joins the results; 8 adds their
            mirror images. It suits a model that was trained on all of them. Training is unchanged.
        data_preprocessor: By default an ``ImagePreprocessor`` that scales pixels to 0..1.
    """

    predictions = staticmethod(embedding_predictions)

    def __init__(
        self,
        backbone: Mapping[str, Any] | nn.Module,
        num_classes: int,
        triplet: Mapping[str, Any] | None = None,
        label_smoothing: float = 0.1,
        orientations: int = 1,
        data_preprocessor: dict | nn.Module | None = None,
        init_cfg: dict | None = None,
    ) -> None:
        super().__init__(None, init_cfg)
        if orientations not in (1, 4, 8):
            raise ConfigError(f'orientations must be 1, 4 or 8, not {orientations!r}.')
        self.orientations = orientations
        self.label_smoothing = check_probability('label_smoothing', label_smoothing)
        self.register_module('triplet', None)  # an optimizer's state goes by this order
        self.backbone = build_backbone(backbone)
        self.data_preprocessor = build_preprocessor(data_preprocessor, self.backbone)
        width = feature_width(self.backbone)
        self.triplet = build_metric_loss(triplet, width)
        self.neck = nn.BatchNorm1d(width)
        self.neck.bias.requires_grad_(False)
        self.classifier = nn.Linear(width, check_count('num_classes', num_classes), bias=False)
        nn.init.normal_(self.classifier.weight, std=0.001)

    def outputs(self, inputs: torch.Tensor) -> torch.Tensor:
        views = [self._embed(inputs, orientation) for orientation in range(self.orientations)]
        return torch.cat(views, 1) / len(views) ** 0.5

    def _embed(self, inputs: torch.Tensor, orientation: int) -> torch.Tensor:
        if orientation:
            inputs = (inputs.flip(3) if orientation >= 4 else inputs).rot90(orientation, (2, 3))
        return nn.functional.normalize(self.neck(pool_features(self.backbone(inputs))).float())

    def losses(self, inputs: torch.Tensor, columns: Mapping) -> dict[str, torch.Tensor]:
        labels = labels_of(columns, self.classifier.out_features)
        features = pool_features(self.backbone(inputs))
        logits = self.classifier(self.neck(features)).float()
        identity = nn.functional.cross_entropy(logits, labels, label_smoothing=self.label_smoothing)
        return {'loss_triplet': self.triplet(features, labels), 'loss_identity': identity}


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
    predictions = staticmethod(embedding_predictions)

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
        self.projections = candidates('projection', projection, 0, 1)
        self.register_buffer('matrix', torch.eye(len(self.centre)))
        self.triplet = build_metric_loss(triplet, len(self.centre))
        self.strangers = StrangerScores()

    def outputs(self, inputs: torch.Tensor) -> torch.Tensor:
        return nn.functional.normalize((self.extract_features(inputs) @ self.matrix).float())

    def losses(self, inputs: torch.Tensor, columns: Mapping) -> dict[str, torch.Tensor]:
        self.strangers.forget()
        return {'loss_triplet': self.triplet(self.outputs(inputs), labels_of(columns))}

    def fit(self, features: np.ndarray, columns: Mapping[str, np.ndarray]) -> None:
        names, labels = np.unique(labels_of(columns).numpy(), return_inverse=True)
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
