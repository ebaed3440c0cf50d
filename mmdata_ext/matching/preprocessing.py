"""Say how two models prepare images differently."""

from __future__ import annotations

import json
from typing import Any


def differing_steps(first: str, second: str) -> tuple[str, str]:
    """For two values of ``Recipe.preprocessing``, the steps that only each one has, as text."""
    one, other = ([_as_call(step) for step in json.loads(text)] for text in (first, second))
    if sorted(one) == sorted(other):
        return ', '.join(one), ', '.join(other)
    return (
        ', '.join(step for step in one if step not in other) or 'no such step',
        ', '.join(step for step in other if step not in one) or 'no such step',
    )


def _as_call(step: dict[str, Any]) -> str:
    arguments = (f'{name}={value!r}' for name, value in step.items() if name != 'type')
    return f'{step.get("type")}({", ".join(arguments)})'
