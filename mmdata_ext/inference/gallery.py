"""A file of named photographs, and who a new photograph shows."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import itertools
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from ..core.threads import map_in_threads
from ..errors import ConfigError, DataError, MissingFileError, check_count, some_of, suggest, warn
from ..matching.scores import Owners, score_lines
from ..matching.strangers import check_rate
from ..storage.files import StrPath, lock
from ..storage.paths import absolute, canonical, is_url
from ..storage.stores import stat_of
from .embedder import Embedder
from .embeddings import Embeddings
from .enrolment import Enrolment, Entry, settle, with_corrections, with_new
from .identifying import Identification, identify
from .matches import check_searchable
from .naming import clean_name, encounters_of, name_of_folder, name_photos
from .photos import Images, Photo, whole_path
from .thresholds import FALSE_ACCEPT_RATE, check_threshold, threshold_above, thresholds_of

SAVE_EVERY_SECONDS = 15.0
SAVE_SPACING = 10  # a large gallery is saved less often: at most a tenth of the time


class Gallery:
    """Named photographs in one file, which several processes may read and change at once.

    Args:
        path: The file. :meth:`enroll` creates it. One from ``mmdata embed`` works too: each
            photograph is then named after its folder.
        model: An ``Embedder``, or what that opens. Renaming and removing need none.
    """

    def __init__(self, path: StrPath, model: Embedder | StrPath | None = None) -> None:
        self.path = whole_path(path)
        self._embedder = model if model is None or isinstance(model, Embedder) else Embedder(model)
        self._stamp: object = None
        self._entries: Embeddings | None = None
        self._thresholds: Callable[[float], float] | None = None
        self._owners: Owners | None = None
        self._refresh()

    @property
    def embedder(self) -> Embedder:
        if self._embedder is None:
            raise ConfigError('This needs the model: Gallery(path, model).')
        return self._embedder

    @property
    def entries(self) -> Embeddings:
        """What the file holds now."""
        if (entries := self._refresh()) is None:
            raise MissingFileError(f'The gallery {self.path} does not exist. Run "mmdata enroll".')
        return entries

    def counts(self) -> dict[str, int]:
        """The number of photographs of each name."""
        return dict(sorted(collections.Counter(self.entries.names).items()))

    def enroll(
        self,
        images: Images,
        names: str | Sequence[str] | None = None,
        skip_broken: bool = False,
        layout: str | Sequence[str] | None = None,
    ) -> Enrolment:
        """Add photographs. One that is there already, by its content, is not embedded again.

        The file is saved as the work goes on, so a run that was stopped can be repeated.

        Args:
            images: As for ``Embedder.embed``.
            names: One name for all, or one for each item of ``images``. By default, those that
                training reads. A name that is given also corrects an enrolled photograph's, and
                brings back one that was removed.
            skip_broken: Leave out, with a warning, the files that cannot be read.
            layout: In place of ``names``, where the name is in a path, as in ``'{identity}_*'``.
        """
        self._require_local()
        embedder, named = self.embedder, name_photos(images, names, layout)
        before, total, is_named = self._entries_so_far(), Enrolment(), names is not None
        if isinstance(names, str):
            _refuse_to_merge(before, named)
        known = {*(before.digests or ()), *(() if is_named else before.corrections or ())}
        seen: list[Entry] = []
        saved, due = 0, time.monotonic() + SAVE_EVERY_SECONDS

        def add(entries: Embeddings) -> Embeddings:
            after = with_new(entries, seen[saved:], is_named)
            total.added += len(after) - len(entries)
            return after

        for photo, digest, features, pattern in embedder.run(list(named), skip_broken, known):
            seen.append(Entry(photo.path, digest, named[photo], features, pattern))
            if (start := time.monotonic()) >= due:
                self._change(add)
                saved, spent = len(seen), time.monotonic() - start
                due = time.monotonic() + max(SAVE_EVERY_SECONDS, SAVE_SPACING * spent)
        self._change(lambda entries: settle(add(entries), before, seen, is_named, total))
        if total.conflicts:
            path, name = total.conflicts[0]
            warn(
                f'{len(total.conflicts)} photograph(s) are enrolled already under another name, '
                f'and keep it. {path} is "{name}". To change that, enroll it with --name.'
            )
        return total

    def rename(self, old: str, new: str) -> int:
        """Give a name's photographs, and its later ones, another name. Returns their number."""
        new = clean_name(new)
        with self._locked():
            entries, old = self.entries, clean_name(old)
            if old not in (names := entries.names or []):
                raise ConfigError(f'{self.path} has no name "{old}". {_suggest(old, names)}')
            renamed = [new if name == old else name for name in names]
            self._save(with_corrections(dataclasses.replace(entries, names=renamed), {old: new}))
        return names.count(old)

    def remove(self, *names_or_files: StrPath) -> int:
        """Remove all photographs of each name, or single files, for good. Returns their number."""
        with self._locked():
            entries = self.entries
            names, paths = np.array(entries.names, str), np.array(entries.paths, str)
            gone, gone_names = np.zeros(len(entries), bool), {}
            for given in map(str, names_or_files):
                if (rows := names == clean_name(given)).any():
                    gone_names[clean_name(given)] = ''
                else:
                    rows = np.isin(paths, [absolute(given), canonical(given)])
                if not rows.any():
                    raise ConfigError(
                        f'{self.path} has no name or file "{given}", so nothing was removed. '
                        f'{_suggest(given, names.tolist())}'
                    )
                gone |= rows
            digests = filter(None, itertools.compress(entries.digests or (), gone))
            self._save(with_corrections(entries, gone_names, digests).take(np.flatnonzero(~gone)))
        return int(gone.sum())

    def threshold(
        self,
        false_accept_rate: float = FALSE_ACCEPT_RATE,
        strangers: Images | Embeddings | None = None,
    ) -> float:
        """The similarity that this share of strangers reaches, in a gallery of this size.

        It comes from ``strangers``, photographs of individuals who are not enrolled; else from the
        model's calibration; else from the gallery's names that the model was not trained on.
        """
        check_rate(false_accept_rate)
        if strangers is not None:
            lines = score_lines(*(own.described for own in self._embedded(strangers, False)))
            return threshold_above(np.array([line.max() for line in lines]), false_accept_rate)
        entries = self.entries
        check_searchable(entries, entries)
        if self._thresholds is None:
            self._thresholds = thresholds_of(self.embedder, entries)
        return self._thresholds(false_accept_rate)

    def identify(
        self,
        images: Images | Embeddings,
        false_accept_rate: float = FALSE_ACCEPT_RATE,
        threshold: float | None = None,
        skip_broken: bool = False,
        *,
        top: int = 1,
        encounters: str | bool = False,
    ) -> list[Identification]:
        """For each photograph, the name of its nearest enrolled one, or None for someone new.

        Args:
            images: As for ``Embedder.embed``, or their embeddings.
            false_accept_rate: The share of strangers who may be given a name.
            threshold: The least similarity that is accepted. It replaces ``false_accept_rate``.
            skip_broken: Leave out, with a warning, the files that cannot be read.
            top: How many names each has as ``candidates``.
            encounters: Take the photographs of one sighting as one query. True is all of them, and
                a pattern such as ``'{encounter}_*'`` finds the sighting at the end of each path.
        """
        if threshold is None:
            threshold = self.threshold(false_accept_rate)
        check_threshold(threshold)
        check_count('top', top)
        queries, entries = self._embedded(images, skip_broken)
        self._owners = self._owners or Owners(entries.names)
        together = encounters_of(queries.paths, encounters)
        return identify(queries, entries, self._owners, threshold, top, together)

    def _embedded(
        self, images: Images | Embeddings, skip_broken: bool
    ) -> tuple[Embeddings, Embeddings]:
        """The queries, and the entries that they can be compared with."""
        entries = self.entries
        if not isinstance(images, Embeddings):
            images = self.embedder.embed(images, skip_broken)
        check_searchable(images, entries)
        return images, entries

    def _refresh(self) -> Embeddings | None:
        """The entries, read again if the file has changed. None if there is no file yet."""
        status = stat_of(self.path)
        if status is not None and status.is_folder:
            raise DataError(f'{self.path} is a folder. A gallery is a file from "mmdata enroll".')
        if status != self._stamp:
            self._hold(self._read() if status and status.size else None, status)
        return self._entries

    def _read(self) -> Embeddings:
        entries = Embeddings.load(self.path)
        if self._embedder is not None:
            self._embedder.check_gallery(entries)
        if entries.names is None:
            entries = dataclasses.replace(entries, names=list(map(name_of_folder, entries.paths)))
        return entries

    def _hold(self, entries: Embeddings | None, stamp: object) -> None:
        self._entries, self._stamp, self._thresholds, self._owners = entries, stamp, None, None

    def _require_local(self) -> None:
        if is_url(self.path):
            raise ConfigError(f'Cannot change {self.path}. Change a local copy, and upload it.')
        if self.path.lower().endswith(('.zip', '.tar', '.tgz', '.gz')):
            raise ConfigError(f'{self.path} would be taken for an archive. End the name with .npz.')

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        self._require_local()
        path = Path(canonical(self.path))
        path.parent.mkdir(parents=True, exist_ok=True)
        with lock(path):
            self._stamp = ()  # file times are too coarse to trust before a write
            yield

    def _save(self, entries: Embeddings) -> None:
        entries.save(canonical(self.path), locked=True)
        self._hold(entries, stat_of(self.path))

    def _entries_so_far(self) -> Embeddings:
        nobody = Embeddings([], np.empty((0, 0), np.float32), self.embedder.weights_hash, names=[])
        return nobody if (entries := self._refresh()) is None else entries

    def _change(self, change: Callable[[Embeddings], Embeddings]) -> None:
        with self._locked():
            after = change(before := self._entries_so_far())
            if after.texts() != before.texts():
                file = self.embedder.file
                stated, weight = file.preprocessing or after.preprocessing, file.pattern_weight
                self._save(dataclasses.replace(after, preprocessing=stated, pattern_weight=weight))


def _refuse_to_merge(gallery: Embeddings, photos: Iterable[Photo]) -> None:
    name_of = dict(zip(gallery.digests or (), gallery.names or ()))
    digests = map_in_threads(Photo.digest, photos) if name_of else ()
    if len(names := {name_of[own] for own in digests if own and own in name_of}) > 1:
        raise ConfigError(
            f'These photographs are enrolled as {some_of(sorted(names))}, which one name would '
            'merge for good. Leave out --name, give fewer photographs, or use --rename OLD NEW.'
        )


def _suggest(name: str, names: Iterable[str]) -> str:
    hint = suggest(name, set(names))
    return hint if len(hint) < 300 else 'See its names with --list.'
