"""Each folder here pins one released commit. Its files must never be written again."""

import json
from pathlib import Path

import pytest

from mmdata_ext import Stream, datasets, registry
from tests.released import batches, surface

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob('*/surface.json'))
GOLDEN = [
    pytest.param(name, digests, id=f'{release.name}-{name}')
    for release in RELEASES
    for name, digests in json.loads((release / 'batches.json').read_text()).items()
]


def snapshot(release=RELEASES[0]):
    return json.loads((release / 'surface.json').read_text())


@pytest.mark.parametrize('release', RELEASES, ids=lambda release: release.name)
def test_the_released_surface_stands(release):
    assert surface.breaks(snapshot(release)) == []


def test_the_check_notices_each_kind_of_break(monkeypatch):
    def without_rank(self, dataset, batch_size=None, seed=1, world_size=1, *, extra):
        pass

    monkeypatch.setattr(Stream, '__init__', without_rank)
    monkeypatch.delattr(datasets, 'idx_files')
    monkeypatch.delitem(registry.DATASETS.module_dict, 'PCAM')
    monkeypatch.setattr(surface, 'COMMANDS', set(surface.COMMANDS) - {'pack'})
    assert set(surface.breaks(snapshot())) >= {
        'mmdata_ext.Stream.__init__ lost the argument rank',
        'mmdata_ext.Stream.__init__ moved the argument world_size',
        'mmdata_ext.Stream.__init__ changed the default of seed',
        'mmdata_ext.Stream.__init__ needs the new argument extra',
        'mmdata_ext.datasets.idx_files is gone',
        'DATASETS.PCAM is gone',
        'pack --sum is gone',
    }


@pytest.mark.parametrize(('name', 'golden'), GOLDEN)
def test_a_released_config_gives_the_released_batches(name, golden, tmp_path):
    found = batches.digests(name, tmp_path)
    assert found == {
        column: digest if isinstance(digest, str) else pytest.approx(digest, abs=1e-6)
        for column, digest in golden.items()
    }
