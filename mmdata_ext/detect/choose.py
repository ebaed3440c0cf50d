"""Take the one reading that accounts for the data, or show how to ask for each."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..annotations.spec import DatasetSpec
from ..errors import DataError, some_of

_MOST_SHOWN = 8


@dataclass
class Proposal:
    """A spec that might fit.

    Attributes:
        summary: What it takes the data to be, such as ``'8 identities: "ash", "elm" and 6 more'``.
        arguments: The dataset arguments that ask for it outright.
        unexplained: What it neither reads nor has a reason to leave out.
        works: False if it has too little to be split, so that it is not worth offering.
    """

    spec: DatasetSpec
    summary: str
    arguments: Mapping[str, Any]
    unexplained: list[str] = field(default_factory=list)
    works: bool = True

    def leave_out(self, paths: Iterable[str], reason: str) -> None:
        """Account for files, or folders with a closing slash, that are not read."""
        self.spec = self.spec.replace(
            left_out={**self.spec.left_out, **dict.fromkeys(paths, reason)}
        )


class Ambiguous(DataError):
    """Data can be read in several ways, or in none that accounts for all of it.

    Attributes:
        offers: The arguments of each reading, by the text that shows them in the message.
    """

    offers: Mapping[str, Mapping[str, Any]] = {}


def choose(proposals: Sequence[Proposal], where: str) -> DatasetSpec:
    """The spec of the only proposal that leaves nothing unexplained."""
    complete = [proposal for proposal in proposals if not proposal.unexplained]
    if len(complete) == 1:
        return complete[0].spec
    lines, offers = [], {}
    shown = complete or proposals
    for proposal in ([own for own in shown if own.works] or shown)[:_MOST_SHOWN]:
        arguments = ', '.join(f'{name}={value!r}' for name, value in proposal.arguments.items())
        offers[arguments] = proposal.arguments
        without = f', without {some_of(proposal.unexplained, 3)}' if proposal.unexplained else ''
        lines.append(f'\n  {arguments}  for {proposal.summary}{without}')
    problem = 'can be read in several ways' if complete else 'has files that no reading explains'
    error = Ambiguous(f'{where} {problem}. Give the dataset one of:{"".join(lines)}')
    error.offers = offers
    raise error
