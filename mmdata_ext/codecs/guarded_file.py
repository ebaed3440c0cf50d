"""Hand a Python file to a C library without losing the file's errors."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any


class GuardedFile:
    """A file whose failing calls return 0, and whose first error :meth:`raising` raises later.

    libsndfile takes a failed read for the end of the file, and HDF5 can crash on a failed write.
    """

    def __init__(self, file: Any) -> None:
        self._error: BaseException | None = None
        for name in ('seek', 'tell', 'read', 'readinto', 'write', 'truncate', 'flush'):
            setattr(self, name, self._guarded(getattr(file, name)))

    def _guarded(self, method: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any) -> Any:
            try:
                return method(*args)
            except BaseException as error:
                self._error = self._error or error
                return 0

        return call

    @contextlib.contextmanager
    def raising(self) -> Iterator[None]:
        """Raise the file's error on leaving, in place of whatever the library made of it."""
        try:
            yield
        finally:
            if self._error:
                raise self._error
