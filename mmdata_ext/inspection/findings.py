"""The result of checking a config's data."""

from __future__ import annotations

import contextlib
import copy
import logging
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, dataclass, field
from typing import Any

from mmengine.logging import MMLogger

from ..errors import MMDataError
from ..storage.files import StrPath
from ..visualization.sheets import Row, Tile, contact_sheet, save_picture, wrapped
from ..visualization.tables import printable

FORMAT_VERSION = 1
SEVERITIES = ('error', 'warning', 'note')

_HEADINGS = {
    'unusable': 'reasons why it cannot be used',
    'missing': 'missing files',
    'undecodable': 'files that cannot be decoded',
    'duplicate': 'groups of identical samples',
    'conflicting_labels': 'groups of identical images with different labels',
    'near_duplicate': 'images that are near-copies of another',
    'leaked': 'samples that are also in train or val',
    'leaked_near_duplicate': 'images with a near-copy in train or val',
    'shared_group': 'groups that span splits, which group_by= on the dataset prevents',
    'shared_identity': 'identities that are also in train',
    'small_identity': 'identities with fewer than K images, which a batch repeats',
    'unmatched_query': 'queries with no valid match',
    'unseen_class': 'classes that train lacks',
    'shifted_label': 'labels that mean another class in train, so give both one class list',
    'missing_stem': 'missing stems',
    'silent_stem': 'silent stems',
    'clipped_stem': 'clipped stems',
    'cut_short': 'audio files that lack their end',
    'uneven_stems': 'songs whose stems differ in length',
    'message': 'messages from the reader',
}


@dataclass
class Finding:
    """Faults of one ``kind`` in one split. An ``'error'`` would stop a job."""

    severity: str
    kind: str
    split: str
    items: list[str]


@dataclass
class DataReport:
    """``splits`` holds each split's counts, and for each balance a count by name.

    ``pairs`` has a function for each pair of identical or near-identical images, which reads them.
    """

    splits: dict[str, dict[str, Any]] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)
    pairs: list[Callable[[], Iterable[Tile]]] = field(default_factory=list, repr=False)

    @property
    def ok(self) -> bool:
        return not self.has_errors(None)

    def has_errors(self, split: str | None) -> bool:
        return any(f.severity == 'error' and split in (None, f.split) for f in self.findings)

    def add(self, severity: str, kind: str, split: str, items: Iterable[str]) -> None:
        for known in self.findings:
            if (known.severity, known.kind, known.split) == (severity, kind, split):
                known.items = list(dict.fromkeys([*known.items, *items]))
                return
        if items := list(dict.fromkeys(items)):
            self.findings.append(Finding(severity, kind, split, items))
            self.findings.sort(key=lambda finding: SEVERITIES.index(finding.severity))

    def to_dict(self) -> dict[str, Any]:
        found = {'splits': copy.deepcopy(self.splits), 'findings': list(map(asdict, self.findings))}
        return {'version': FORMAT_VERSION, 'ok': self.ok, **found}

    def draw_pairs(self, path: StrPath, limit: int = 120) -> int:
        """Save the copies side by side, if there are any, and return how many pairs it shows."""
        # Spread over the list, so that each split and kind is among them.
        shown = self.pairs[:: math.ceil(len(self.pairs) / limit) or 1]
        tiles = [tile for pair in shown for tile in pair()]
        if rows := [Row('', line) for line in wrapped(tiles, 8)]:
            title = f'{len(shown):,} of {len(self.pairs):,} pairs of copies, four pairs a row'
            save_picture(contact_sheet(rows, title, 160), path, 'check')
        return len(shown)

    def format(self, limit: int = 10) -> str:
        """The report as text, with at most ``limit`` items of a finding."""
        lines = []
        for split, facts in self.splits.items():
            counts = (f'{v:,} {name}' for name, v in facts.items() if not isinstance(v, dict))
            lines.append(f'{split}: {", ".join(counts)}')
            balances = ((k, v) for k, v in facts.items() if isinstance(v, dict) and v)
            lines += [f'  {k.replace("_", " ")}: {_balance(v)}' for k, v in balances]
        totals = dict.fromkeys(SEVERITIES, 0)
        for found in self.findings:
            count = len(found.items)
            totals[found.severity] += count
            heading = _HEADINGS.get(found.kind, found.kind.replace('_', ' '))
            lines += ['', f'{found.severity.upper()} in {found.split}: {heading} ({count:,})']
            # A group of a thousand blank images would fill the screen.
            lines += [f'  {i:.1000}' + '...' * (len(i) > 1000) for i in found.items[:limit]]
            if count > limit:
                lines.append(f'  ... and {count - limit:,} more, which --json lists')
        lines += ['', f'{totals["error"]:,} error(s), {totals["warning"]:,} warning(s).']
        return '\n'.join(map(printable, lines)).lstrip()


def _balance(counts: dict[str, float]) -> str:
    if len(counts) <= 10:
        return ', '.join(f'{name}: {count:,}' for name, count in counts.items())
    names = sorted(counts, key=counts.__getitem__)
    least, middle, most = (counts[names[at]] for at in (0, len(names) // 2, -1))
    if least == most:
        return f'{most:,} each'
    return f'least {least:,} ({names[0]}), median {middle:,}, most {most:,} ({names[-1]})'


@contextlib.contextmanager
def recording(report: DataReport, split: str, loudest: str = 'warning') -> Iterator[None]:
    """Turn what the readers log or raise into findings."""

    def add(severity: str, kind: str, text: str) -> None:
        if not any(text in finding.items for finding in report.findings):
            report.add(severity, kind, split, [text])

    def record(entry: logging.LogRecord) -> None:
        text = entry.getMessage()
        if entry.levelno >= logging.INFO and not text.startswith('Skipped: '):
            add(loudest if entry.levelno >= logging.WARNING else 'note', 'message', text)

    try:
        with diverting(record):
            yield
    except MMDataError as error:
        add('error', 'unusable', ' '.join(str(error).splitlines()))


@contextlib.contextmanager
def diverting(receive: Callable[[logging.LogRecord], None]) -> Iterator[None]:
    """Give the log's entries to ``receive`` and print none."""
    logger = MMLogger.get_current_instance()
    # A filter that returns None drops the entry. It goes first, so that the innermost wins.
    logger.filters.insert(0, receive)
    try:
        yield
    finally:
        logger.filters.pop(0)
