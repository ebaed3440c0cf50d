"""The re-identification model."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch
from torch import nn

from ..errors import ConfigError, check_choice, check_count, check_probability
from ..registry import MODELS, register
from .backbones import build_backbone, feature_width
from .base import ImageModel, labels_of
from .losses import build_metric_loss
from .pooling import pool_features
from .preprocessor import build_preprocessor


def embedding_predictions(embeddings: torch.Tensor, data_samples: Any) -> list[dict[str, Any]]:
    """A dict for each image, with its ``embedding`` and its columns."""
    columns: dict[str, Any] = {'embedding': embeddings.detach().cpu().numpy()}
    for name, column in (data_samples or {}).items():
        columns[name] = column.tolist() if isinstance(column, torch.Tensor) else column
    return [dict(zip(columns, values)) for values in zip(*columns.values())]


def identities_of(columns: Mapping[str, Any], model: nn.Module) -> Any:
    if (labels := labels_of(columns)) is None:
        raise ConfigError(
            f'{type(model).__name__} needs "class_index", but the batch has {sorted(columns)}.'
        )
    return labels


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

    def forward(self, inputs: torch.Tensor, data_samples: Any = None, mode: str = 'tensor') -> Any:
        """Embed normalised images.

        Returns:
            For ``'tensor'``, the N×D embeddings. For ``'predict'``, a dict for each image with its
            ``embedding`` and its columns. For ``'loss'``, the losses; it reads ``class_index``.
        """
        check_choice('mode', mode, ('tensor', 'predict', 'loss'))
        if mode == 'loss':
            return self._losses(pool_features(self.backbone(inputs)), data_samples or {})
        views = [self._embed(inputs, orientation) for orientation in range(self.orientations)]
        embeddings = torch.cat(views, 1) / len(views) ** 0.5
        return embeddings if mode == 'tensor' else embedding_predictions(embeddings, data_samples)

    def _embed(self, inputs: torch.Tensor, orientation: int) -> torch.Tensor:
        if orientation:
            inputs = (inputs.flip(3) if orientation >= 4 else inputs).rot90(orientation, (2, 3))
        return nn.functional.normalize(self.neck(pool_features(self.backbone(inputs))).float())

    def _losses(self, features: torch.Tensor, columns: Mapping) -> dict[str, torch.Tensor]:
        labels, classes = identities_of(columns, self).long(), self.classifier.out_features
        # On a GPU this check would stall every step; the loss asserts the same there.
        if labels.is_cpu and not 0 <= labels.min() <= labels.max() < classes:
            raise ConfigError(
                f'The batch has class indices from {labels.min()} to {labels.max()}, but the model '
                f"has num_classes={classes}. Set num_classes='auto'."
            )
        logits = self.classifier(self.neck(features)).float()
        return {
            'loss_triplet': self.triplet(features, labels),
            'loss_identity': nn.functional.cross_entropy(
                logits, labels, label_smoothing=self.label_smoothing
            ),
        }
