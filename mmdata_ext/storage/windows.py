"""Decide which shards to fetch whole, of a set that is larger than the cache."""

from __future__ import annotations

import collections

from ..core.job import job_size
from ..errors import warn
from .byte_cache import byte_cache
from .caches import format_size
from .containers import Container, Member

_TAR_OVERHEAD = 3072


class Window:
    """The shards that a sampler is in just now.

    A sampler may claim a window and still jump about, as an unshuffled pass over shuffled shards
    does, and each jump would cost a whole shard. So shards are paid for with the samples that are
    asked for: whatever the order, at most twice the bytes that the job reads are fetched whole.
    """

    def __init__(self, container: Container) -> None:
        self._container = container
        # Weighted by size, so that neither one huge shard nor the short last ones decide.
        self._usual = max(sum(part.size**2 for part in container.parts) // (container.size or 1), 1)
        self._open: collections.OrderedDict[int, None] = collections.OrderedDict()
        self._debt = 0
        self._ranks = job_size()
        self._has_advised = False

    def admits(self, member: Member, window: int | None) -> bool:
        """Whether to fetch the shard of a sample that was announced with this ``window``."""
        if not self._container.is_remote or self._container.fits_cache():
            return True
        # At the end of an epoch, the next one's first window is fetched beside this one's last.
        room = byte_cache().limit // (2 * self._usual)
        if window is None or window > room:
            self._advise(room)
            return False
        self._debt = max(self._debt - 2 * self._ranks * (member.size + _TAR_OVERHEAD), 0)
        if member.part_number not in self._open:
            if self._debt > 2 * window * self._usual:
                return False
            self._debt += self._container.parts[member.part_number].size
            self._open[member.part_number] = None
            if len(self._open) > 2 * room:
                self._open.popitem(last=False)
        self._open.move_to_end(member.part_number)
        return True

    def _advise(self, room: int) -> None:
        if not self._has_advised:
            self._has_advised = True
            can_window = room > 0 and len(self._container.parts) > 1
            advice = f', or set train_dataloader.shuffle_window={room}' * can_window
            warn(
                f'{self._container.root} ({format_size(self._container.size)}) does not fit the '
                f'cache ({format_size(byte_cache().limit)}), so each image is a request of its '
                f'own. To fetch large blocks, raise MMDATA_CACHE_LIMIT{advice}.'
            )
