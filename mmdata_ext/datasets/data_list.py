"""A dataset's ``data_list`` as a real list of dicts, which knows when it has been changed."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any

_OF_BOTH = ('__setitem__', '__delitem__', 'pop', 'clear')
_OF_LISTS = ('__iadd__', '__imul__', 'append', 'extend', 'insert', 'remove', 'reverse', 'sort')
_OF_DICTS = ('__ior__', 'popitem', 'setdefault', 'update')


class _Row(dict):
    owner: DataList

    def __reduce__(self) -> tuple:
        return dict, (dict(self),)  # a copy belongs to nobody


class DataList(list):
    """``changed`` turns true when the list, or a key of one of its rows, is set or removed."""

    changed = True

    @property
    def owner(self) -> DataList:
        return self

    def __reduce__(self) -> tuple:
        return list, (list(self),)

    def watch(self) -> DataList:
        """Take the rows as they are now for unchanged."""
        self[:] = self._own(self)
        self.changed = False
        return self

    def _own(self, rows: Iterable[Mapping[str, Any]]) -> Iterable[_Row]:
        for row in rows:
            if not (isinstance(row, _Row) and row.owner is self):
                row = _Row(row)
                row.owner = self
            yield row


def _noting_the_change(method: Callable) -> Callable:
    def change(self: Any, *args: Any, **kwargs: Any) -> Any:
        self.owner.changed = True
        return method(self, *args, **kwargs)

    return change


for _kind, _names in ((DataList, _OF_LISTS), (_Row, _OF_DICTS)):
    for _name in (*_OF_BOTH, *_names):
        setattr(_kind, _name, _noting_the_change(getattr(_kind, _name)))
