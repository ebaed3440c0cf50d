"""Keep lines that tell the user nothing out of a run's log."""

from __future__ import annotations

import logging

# MMEngine's checkpoint code warns of its own use of these, which no user can change.
_OWN_WARNINGS = ('"FileClient" will be deprecated', '"HardDiskBackend" is the alias')


class QuietFilter(logging.Filter):
    """Also drops a note that repeats the last one, as each split of one folder would give."""

    _last_note = ''

    def filter(self, record: logging.LogRecord) -> bool:
        text = record.getMessage()
        if record.levelno != logging.INFO:
            return not text.startswith(_OWN_WARNINGS)
        is_new, self._last_note = text != self._last_note, text
        return is_new
