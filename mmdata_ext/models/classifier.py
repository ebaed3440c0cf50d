"""Image classification: a linear head on any backbone, and LeNet-5."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import nn
from torch.nn import functional as F

from ..errors import ConfigError, check_choice, check_count, check_probability
from ..registry import MODELS, register
from .backbones import build_backbone, feature_width
from .base import Backbone, ImageModel, labels_of
from .pooling import average_to_grid, pool_features
from .preprocessor import build_preprocessor


@register(MODELS)
class LeNet5(Backbone):
    """LeNet-5 (LeCun et al. 1998) with ReLU and max pooling, as a backbone. Gives N×84 features.

    Made for 28×28 images; the maps of other sizes are averaged to the same 5×5 grid.
    """

    feature_width = 84

    def __init__(self, in_channels: int = 1, init_cfg: Any = None) -> None:
        super().__init__()
        self.init_cfg = init_cfg
        self.in_channels = check_count('in_channels', in_channels)
        self.convolutions = nn.Sequential(
            nn.Conv2d(in_channels, 6, 5, padding=2),
            nn.MaxPool2d(2),
            nn.ReLU(),
            nn.Conv2d(6, 16, 5),
            nn.MaxPool2d(2),
            nn.ReLU(),
        )
        self.dense = nn.Sequential(
            nn.Flatten(), nn.Linear(400, 120), nn.ReLU(), nn.Linear(120, 84), nn.ReLU()
        )

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        if images.shape[1] != self.in_channels or min(images.shape[2:]) < 12:
            raise ConfigError(
                f'LeNet5 takes images of {self.in_channels} channel(s) and at least 12×12 pixels, '
                f'not {tuple(images.shape[1:])}. Set model.backbone.in_channels, or resize.'
            )
        maps = self.convolutions(images.to(memory_format=torch.channels_last))
        return self.dense(average_to_grid(maps, 5, 5))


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


def cross_entropy(
    logits: torch.Tensor, labels: torch.Tensor | None, **options: Any
) -> torch.Tensor:
    if labels is None:
        raise ConfigError('Classifier cannot train on a batch without "gt_label".')
    try:
        return F.cross_entropy(logits, labels.long(), **options)
    except IndexError as error:
        raise ConfigError(
            f'The labels run from {int(labels.min())} to {int(labels.max())}, but the model '
            f"has num_classes={logits.shape[1]}. Set model.num_classes='auto'."
        ) from error


def class_predictions(logits: torch.Tensor, columns: Mapping[str, Any]) -> list[dict[str, Any]]:
    # Doubles keep confident scores apart, which ROC AUC and the log-likelihood depend on.
    scores = logits.detach().cpu().double().softmax(1).numpy()
    known = {'gt_label': labels_of(columns), 'sample_idx': columns.get('sample_idx')}
    results = {name: column.tolist() for name, column in known.items() if column is not None}
    results |= {'pred_score': scores, 'pred_label': scores.argmax(1).tolist()}
    return [dict(zip(results, values)) for values in zip(*results.values())]


@register(MODELS)
class Classifier(ImageModel):
    """A backbone, global pooling and a linear layer, trained with cross-entropy.

    The label is ``class_index`` where the batch has it, as identity datasets do, else ``gt_label``.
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

    def forward(
        self, inputs: torch.Tensor, data_samples: dict[str, Any] | None = None, mode: str = 'tensor'
    ) -> Any:
        check_choice('mode', mode, ('tensor', 'loss', 'predict'))
        logits = self.head(self.extract_features(inputs))
        if mode == 'tensor':
            return logits
        if mode == 'predict':
            return class_predictions(logits, data_samples or {})
        labels, smoothing = labels_of(data_samples or {}), self.label_smoothing
        if self.class_weights is None:
            return {'loss': cross_entropy(logits, labels, label_smoothing=smoothing)}
        # torch would divide by the batch's weights, which differ with how ranks share the batch.
        losses = cross_entropy(logits, labels, label_smoothing=smoothing, reduction='none')
        return {'loss': (losses * self.class_weights[labels.long()]).mean()}
