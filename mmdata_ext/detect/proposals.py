"""Propose every spec that might fit some data, or write the one that its arguments describe."""

from __future__ import annotations

from ..annotations.index import FileIndex, as_folder
from ..annotations.request import Request
from ..annotations.spec import DatasetSpec
from ..errors import ConfigError, DataError, some_of, suggest
from ..storage.stores import require_folder
from . import lists, mot, songs, stored
from .choose import Proposal, choose
from .folders import holds_splits, no_labels, propose_folders, split_folders
from .known import KNOWN, known_at, propose_known
from .layouts import beside_other_splits, spec_of_patterns
from .list_accounting import with_lists
from .list_parts import follows_rule_2


def describe(index: FileIndex, request: Request) -> DatasetSpec:
    """The spec that the arguments stand for, or else the one that accounts for the data."""
    if request.task == 'separation':
        return songs.describe_songs(index, request)
    if (spec := stored.describe_stored(index, request)) is not None:
        return spec
    name = request.layout_name
    if name and (name not in KNOWN or request.ann_file or not request.of_identities):
        choices = f' {suggest(name, KNOWN)}' * (request.of_identities and not request.ann_file)
        raise ConfigError(
            f"layout cannot be {name!r} here. It takes a pattern such as '{{split}}/"
            f"{{{request.label}}}/*', or for identities in a folder, a published set.{choices}"
        )
    may_be_tracks = request.with_label and not request.layout and follows_rule_2(request)
    may_be_tracks &= request.columns.keys() <= {'box', 'corners'}
    if may_be_tracks and (spec := mot.describe_mot(index, request)) is not None:
        return spec
    if request.ann_file:
        return lists.describe_ann_file(index, request)
    require_folder(where := index.whole(request.folder))
    if request.layout and not name:
        spec = spec_of_patterns(index, request)
    else:
        spec = choose(propose(index, request), where)
    return beside_other_splits(spec, index, request)


def propose(index: FileIndex, request: Request) -> list[Proposal]:
    """Every reading of a folder of images. If there is none, an error says why."""
    bases, beside = _find_bases(index, request)
    if len(bases) > 1:
        return _one_or_all_of(bases, index, request)
    base = bases[0]
    if request.of_identities and (known := known_at(index, base, request.layout_name)):
        proposals = [propose_known(known, index, base)]
    elif request.layout_name:
        expected = some_of(part.file or part.folder for part in KNOWN[request.layout_name].parts)
        raise DataError(
            f'{index.whole(base)} is not laid out as {request.layout_name} is, with {expected}.'
        )
    else:
        by_folders = [] if request.columns else propose_folders(index, base, request)
        if not (proposals := with_lists(index, base, request, by_folders)):
            raise no_labels(index, base, request)
    for proposal in proposals:
        if not proposal.spec.is_listed:
            proposal.leave_out(beside, f'it lies beside the data, which is in {base}')
    return proposals


def _find_bases(index: FileIndex, request: Request) -> tuple[list[str], list[str]]:
    """The folders that hold a set each, however unzipping nested them, and images beside them."""
    base, wanted = as_folder(request.folder), request.layout_name
    beside: list[str] = []

    def is_set(folder: str) -> bool:
        if request.of_identities and index.folders(folder) and known_at(index, folder, wanted):
            return True
        return not wanted and holds_splits(index, folder)

    while not (is_set(base) or (split_folders(index, base) and not wanted)):
        inside = [f'{base}{name}/' for name in index.image_folders(base)]
        if len(inside) == 1 and index.count_images(inside[0]) > len(index.images(base)):
            beside += [base + name for name in index.images(base)]
            base = inside[0]
            continue
        found: list[str] = []
        for folder in index.walk(base):
            if not (found and folder.startswith(found[-1])) and is_set(folder):
                found.append(folder)
        if wanted:
            found = [own for own in found if KNOWN[wanted].is_named(index.whole(own))] or found
        if found:
            beside += [base + name for name in index.images(base) if found != [base]]
            return found, beside + [other for other in inside if not found[0].startswith(other)]
        break
    return [base], beside


def _one_or_all_of(bases: list[str], index: FileIndex, request: Request) -> list[Proposal]:
    """The choices among several sets. Each is described once it is chosen."""
    names = [request.of_identities and known_at(index, base) for base in bases]
    if all(names) and len(set(names)) == len(names):
        choices = [(index.whole(base), {'layout': name}) for base, name in zip(bases, names)]
    else:
        choices = [('that folder alone', {'data_root': index.whole(base)}) for base in bases[:6]]
    if not any(names):
        label, above = f'{{{request.label}}}', ''.join(bases[0][:-1].rpartition('/')[:2])
        choices += [
            ('all of them together', {'layout': f'**/{{split}}/{label}/**'}),
            (f'one {request.label} in each', {'layout': f'{above}{label}/{{split}}/**'}),
        ]
    return [Proposal(DatasetSpec(request.task), *choice) for choice in choices]
