"""Take labels, cameras and other fields from the paths of images."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ..annotations.patterns import Pattern
from ..errors import ConfigError, DataError
from .labels import camera_number
from .rows import Ambiguous, Annotations, Coded, Reading, Request, free_name, some_of
from .tree import Tree

MARKET_NAME = Pattern('{identity:d}_c{camera:d}*')

_ROLES = {'identity': 'label', 'class': 'label', 'id': 'label', 'cam': 'camera'}


def as_patterns(layout: str | Sequence[str]) -> list[Pattern]:
    patterns = [Pattern(text) for text in ([layout] if isinstance(layout, str) else layout)]
    roles = [sorted(_ROLES.get(name, name) for name in pattern.fields) for pattern in patterns]
    if any(own != sorted(set(roles[0])) for own in roles):
        raise ConfigError(f'The patterns {layout!r} must have the same fields, and one label.')
    return patterns


def fields_in_paths(
    paths: Sequence[str], patterns: Sequence[Pattern]
) -> tuple[np.ndarray, dict[str, Coded]]:
    """Which paths end as one of the patterns says, and the fields of those that do."""
    columns: dict[str, list[str]] = {_ROLES.get(name, name): [] for name in patterns[0].fields}
    matched = np.zeros(len(paths), bool)
    for row, path in enumerate(paths):
        for pattern in patterns:
            if found := pattern.search(path):
                matched[row] = True
                for name, text in found[1].items():
                    value = str(int(text)) if name in pattern.numbers else text
                    columns[_ROLES.get(name, name)].append(value)
                break
    return matched, {
        name if name in ('camera', 'split') else free_name(name): Coded.of(texts)
        for name, texts in columns.items()
    }


def read_by_patterns(tree: Tree, request: Request) -> Reading:
    """What ``layout`` describes, below any folders that unzipping has added."""
    assert request.layout
    patterns, start = as_patterns(request.layout), ''
    while True:
        images = tree.images_below(start, start)
        found = [pattern.find(images) for pattern in patterns]
        best = max(found, key=lambda matches: len(matches.paths))
        chosen = {path for own in found if own.base == best.base for path in own.paths}
        listed = [path[len(best.base) :] for path in images if path in chosen]
        fields = fields_in_paths(listed, patterns)[1]
        if 'label' not in fields and request.with_label:
            raise ConfigError(f'The layout {request.layout!r} needs the field {{{request.label}}}.')
        labels = fields.pop('label', Coded.filled('', len(listed)))
        inside = tree.subfolders(start)
        if len(labels.texts) != 1 or len(inside) != 1 or tree.images(start + inside[0] + '/'):
            break
        start += f'{inside[0]}/'
    where = tree.whole(start + best.base)
    if not listed:
        examples = f'It has {some_of(images, 3)}.' if images else 'It holds no images.'
        raise DataError(f'No image in {tree.root} is like layout={request.layout!r}. {examples}')
    if best.rivals:
        roots = [tree.whole(start + base) for base in sorted([best.base, *best.rivals])[:4]]
        choices = [('the images there', {'data_root': root}) for root in roots]
        everywhere = ('all of them', {'layout': f'**/{patterns[0].text}'})
        raise Ambiguous.between(tree.root, [*choices, everywhere])
    cameras = fields.pop('camera').mapped(camera_number, np.int64) if 'camera' in fields else None
    rows = Annotations.of(listed, labels, cameras)
    rows.columns = fields
    reading = Reading(where, rows, f'layout={request.layout!r}', {'layout': request.layout})
    if missed := [path for path in images if path not in chosen]:
        reading.warnings.append(
            f'{tree.whole(start)}: left out {len(missed):,} image(s) that are not like the layout, '
            f'such as {missed[0]}.'
        )
    return reading
