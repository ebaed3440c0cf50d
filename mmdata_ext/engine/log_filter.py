"""Keep lines that tell the user nothing out of a run's log."""

from __future__ import annotations

import logging

# MMEngine's checkpoint code warns of its own use of these, which no user can change.
_OWN_WARNINGS = ('"FileClient" will be deprecated', '"HardDiskBackend" is the alias')


class QuietFilter(logging.Filter):
    """Also drops a description of data that repeats the last, as each of its splits would give."""

    _last_reading = ''

    def filter(self, record: logging.LogRecord) -> bool:
        text = record.getMessage()
        if ': read as ' not in text:
            return not text.startswith(_OWN_WARNINGS)
        is_new, self._last_reading = text != self._last_reading, text
        return is_new
