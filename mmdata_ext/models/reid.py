"""Re-identification: a model that is trained, and one whose head is fitted."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import nn

from ..core.contexts import contexts_of
from ..errors import ConfigError, check_count, check_probability, inform, warn
from ..matching.strangers import LEAST_IDENTITIES
from ..registry import MODELS, register
from .backbones.base import Backbone, build_backbone, feature_width
from .backbones.pooling import pool_features
from .base import ImageModel, labels_of
from .global_batch import at_least_float32, whole_batch
from .heads import identity_head
from .heads.classifiers import LinearHead
from .heads.strangers import StrangerScores
from .losses import BatchHardTripletLoss
from .parts import WeightedLosses, build_part
from .photos import SHRINKAGES, PhotoModel, candidates
from .preprocessor import build_preprocessor

PROJECTIONS = (0.0, 0.5, 0.8, 1.0)

_FEW_IDENTITIES = 20


class EmbeddingModel(ImageModel):
    """Its outputs have unit length. A prediction also has ``embedding_norm``, the length before."""

    embed: Callable[[torch.Tensor], torch.Tensor]

    def outputs(self, inputs: torch.Tensor) -> torch.Tensor:
        return nn.functional.normalize(self.embed(inputs))

    def forward(self, inputs: torch.Tensor, data_samples: Any = None, mode: str = 'tensor') -> Any:
        if mode != 'predict':
            return super().forward(inputs, data_samples, mode)
        return self.as_predictions(self.embed(inputs).detach(), data_samples)

    def as_predictions(self, embeddings: torch.Tensor, data_samples: Any) -> list[dict[str, Any]]:
        columns: dict[str, Any] = {
            'embedding': nn.functional.normalize(embeddings).cpu().numpy(),
            'embedding_norm': embeddings.norm(dim=1).tolist(),
        }
        for name, column in (data_samples or {}).items():
            columns[name] = column.tolist() if isinstance(column, torch.Tensor) else column
        return [dict(zip(columns, values)) for values in zip(*columns.values())]


def build_triplet(config: Mapping[str, Any] | None, **sizes: Any) -> nn.Module:
    return build_part('triplet', {'type': BatchHardTripletLoss, **(config or {})}, **sizes)


@register(MODELS)
class ReIDModel(EmbeddingModel):
    """A backbone with the batch-norm neck of Bag of Tricks (Luo et al. 2019).

    The losses take the features before the neck, and the classifier those after it. All of them
    see the rows of every process. The embedding is the neck's output at unit length. A head or
    a loss gets ``embedding_size`` and ``num_classes`` if its constructor names them.

    Args:
        backbone: One of ours, or one like ``'mmpretrain.ResNet'``.
        num_classes: The number of training identities; ``'auto'`` in a config. With None, the
            model has no classifier.
        triplet: Arguments of ``BatchHardTripletLoss``, or the config of a loss with a ``type``.
            None is the default triplet loss, unless ``losses`` is given.
        label_smoothing: Of the cross-entropy.
        orientations: 4 embeds each quarter turn of an image and joins the results; 8 adds their
            mirror images. It suits a model that was trained on all of them. Training is unchanged.
        data_preprocessor: By default an ``ImagePreprocessor`` that scales pixels to 0..1.
        pooling: The config of a module from N×C×H×W to N×C, such as ``GeM``. None averages.
        head: The config of the classifier, which gives logits for (features, labels):
            ``LinearHead`` by default, ``ArcFace``, ``CosFace``, ``Circle`` or ``MemoryHead``.
        losses: Configs of losses that take (features, labels), each with an optional ``weight``.
        neck: False leaves the batch norm out.
        flip: Embed the mirror image too, and average the two. Training is unchanged.
    """

    def __init__(
        self,
        backbone: Mapping[str, Any] | nn.Module,
        num_classes: int | None,
        triplet: Mapping[str, Any] | None = None,
        label_smoothing: float = 0.1,
        orientations: int = 1,
        data_preprocessor: dict | nn.Module | None = None,
        init_cfg: dict | None = None,
        *,
        pooling: Mapping[str, Any] | None = None,
        head: Mapping[str, Any] | None = None,
        losses: Sequence[Mapping[str, Any]] | None = None,
        neck: bool = True,
        flip: bool = False,
    ) -> None:
        super().__init__(None, init_cfg)
        if orientations not in (1, 4, 8):
            raise ConfigError(f'orientations must be 1, 4 or 8, not {orientations!r}.')
        self.orientations, self.flip = orientations, flip
        self.label_smoothing = check_probability('label_smoothing', label_smoothing)
        self.num_classes = None if num_classes is None else check_count('num_classes', num_classes)
        self.register_module('triplet', None)  # an optimizer's state goes by this order
        self.backbone = build_backbone(backbone)
        self.data_preprocessor = build_preprocessor(data_preprocessor, self.backbone)
        width = feature_width(self.backbone)
        sizes = {'embedding_size': width, 'num_classes': num_classes}
        has_triplet = triplet is not None or losses is None
        self.triplet = build_triplet(triplet, **sizes) if has_triplet else None
        self.neck = nn.BatchNorm1d(width) if neck else nn.Identity()
        self.classifier = None
        if num_classes is not None or head is not None:
            self.classifier = build_part('head', head or {'type': LinearHead}, **sizes)
        for name, parameter in self.neck.named_parameters():
            parameter.requires_grad_(name == 'weight' and self.classifier is not None)
        self.pooling = None if pooling is None else build_part('pooling', pooling)
        self.further = WeightedLosses(losses or (), ('loss_triplet', 'loss_identity'), **sizes)

    def embed(self, inputs: torch.Tensor) -> torch.Tensor:
        views = [self._embed(inputs, orientation) for orientation in range(self.orientations)]
        if len(views) == 1:
            return views[0]
        length = torch.stack(views).norm(dim=2, keepdim=True).mean(0) / len(views) ** 0.5
        return torch.cat(list(map(nn.functional.normalize, views)), 1) * length

    def _features(self, inputs: torch.Tensor) -> torch.Tensor:
        if isinstance(self.backbone, Backbone) and self.backbone.takes_pooling and self.pooling:
            return self.backbone(inputs, self.pooling)
        return pool_features(self.backbone(inputs), self.pooling)

    def _embed(self, inputs: torch.Tensor, orientation: int) -> torch.Tensor:
        if orientation:
            inputs = (inputs.flip(3) if orientation >= 4 else inputs).rot90(orientation, (2, 3))
        features = self._features(inputs)
        if self.flip:
            features = (features + self._features(inputs.flip(3))) / 2
        return self.neck(features).float()

    def losses(self, inputs: torch.Tensor, columns: Mapping) -> dict[str, torch.Tensor]:
        own = at_least_float32(self._features(inputs)), labels_of(columns, self.num_classes)
        # Half precision is too coarse for cosines that a head multiplies by 64.
        with whole_batch(*own) as rows, torch.autocast(inputs.device.type, enabled=False):
            features, labels = rows
            losses = {} if self.triplet is None else {'loss_triplet': self.triplet(*rows)}
            normalised = self.neck(features)  # with no classifier too, to learn its statistics
            if self.classifier is not None:
                logits, smoothing = self.classifier(normalised, labels), self.label_smoothing
                identity = nn.functional.cross_entropy(logits, labels, label_smoothing=smoothing)
                losses['loss_identity'] = identity
            return losses | self.further(*rows)


def contexts_in(columns: Mapping[str, np.ndarray]) -> np.ndarray:
    unknown = np.full(len(labels_of(columns)), -1)
    return contexts_of(columns.get('camera', unknown), columns.get('encounter', unknown))


@register(MODELS)
class PhotoReID(EmbeddingModel, PhotoModel):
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
        self.projections = candidates('projection', projection, 0, 1)
        self.register_buffer('matrix', torch.eye(len(self.centre)))
        self.triplet = build_triplet(triplet, embedding_size=len(self.centre))
        self.strangers = StrangerScores()

    def embed(self, inputs: torch.Tensor) -> torch.Tensor:
        return at_least_float32(self.extract_features(inputs) @ self.matrix)

    def losses(self, inputs: torch.Tensor, columns: Mapping) -> dict[str, torch.Tensor]:
        self.strangers.forget()
        with whole_batch(self.outputs(inputs), labels_of(columns)) as rows:
            return {'loss_triplet': self.triplet(*rows)}

    def fit(self, features: np.ndarray, columns: Mapping[str, np.ndarray]) -> None:
        names, labels = np.unique(labels_of(columns).numpy(), return_inverse=True)
        scatter = self._scatter(features, labels, len(names))
        settings = identity_head.choose_settings(
            scatter, contexts_in(columns), self.shrinkages, self.projections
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
        self.calibrate(*identity_head.held_out_cosines(scatter, settings), columns)
        if len(names) < _FEW_IDENTITIES:
            warn(f'With only {len(names)} identities, the threshold for "someone new" is rough.')

    def calibrate(self, cosines: np.ndarray, rows: np.ndarray, columns: Mapping) -> None:
        """From the cosines among some ``rows``, each from a head that saw neither identity."""
        self.strangers.fit(cosines, labels_of(columns).numpy()[rows])
