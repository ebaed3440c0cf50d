import io
import pickle
import struct
import tarfile
from collections import OrderedDict

import pytest
import torch

from mmdata_ext.codecs.legacy_tar import is_legacy_tar, read_legacy_tar
from mmdata_ext.errors import DataError
from mmdata_ext.models import ResNet


class AsParameter:
    def __init__(self, tensor):
        self.tensor = tensor

    def __reduce__(self):
        return torch.nn.Parameter, (), (self.tensor, None, None, True, False)


def write_legacy_tar(path, state):
    """As PyTorch 0.1 wrote a state dict of float tensors."""
    tensors, members = [], {name: io.BytesIO() for name in ('storages', 'tensors', 'pickle')}

    class Pickler(pickle.Pickler):
        def persistent_id(self, value):
            if torch.is_tensor(value):
                tensors.append(value)
                return str(len(tensors) - 1)

    Pickler(members['pickle'], 2).dump(state)
    storages, layouts = members['storages'], members['tensors']
    for file in (storages, layouts):
        pickle.dump(len(tensors), file, 2)
    for key, tensor in enumerate(tensors):
        content, axes = torch.tensor([]).set_(tensor.untyped_storage()).numpy(), tensor.ndim
        pickle.dump((-1 - key, 'cpu', torch.FloatStorage), storages, 2)
        storages.write(struct.pack('<q', len(content)) + content.tobytes())
        pickle.dump((key, -1 - key, torch.FloatTensor), layouts, 2)
        layout = (*tensor.shape, *tensor.stride(), tensor.storage_offset())
        layouts.write(struct.pack(f'<i4x{2 * axes + 1}q', axes, *layout))
    pickle.dump([], storages, 2)
    with tarfile.open(path, 'w:', format=tarfile.PAX_FORMAT) as archive:
        for name, file in members.items():
            entry = tarfile.TarInfo(name)
            entry.size = file.tell()
            archive.addfile(entry, io.BytesIO(file.getvalue()))
    return path


def test_it_reads_what_torch_reads(tmp_path):
    grid = torch.randn(4, 6)
    state = OrderedDict(whole=grid, view=grid[1:, 2:].T, weight=AsParameter(torch.randn(3)))
    path = write_legacy_tar(tmp_path / 'old.pth', state)
    theirs = torch.load(path, weights_only=False)  # the file is this test's own
    torch.testing.assert_close(read_legacy_tar(path), dict(theirs), rtol=0, atol=0)
    torch.save(grid, tmp_path / 'new.pth')
    assert is_legacy_tar(path) and not is_legacy_tar(tmp_path / 'new.pth')


def test_a_resnet_starts_from_one(tmp_path):
    state = {k: v for k, v in ResNet(18).state_dict().items() if v.is_floating_point()}
    net = ResNet(18, pretrained=str(write_legacy_tar(tmp_path / 'resnet18.pth', state)))
    net.init_weights()
    torch.testing.assert_close({k: net.state_dict()[k] for k in state}, state, rtol=0, atol=0)


def test_it_runs_no_code(tmp_path):
    class Maker:
        def __reduce__(self):
            return open, (str(tmp_path / 'made'), 'w')

    with pytest.raises(DataError, match=r'io\.open.*could run code'):
        read_legacy_tar(write_legacy_tar(tmp_path / 'old.pth', {'weight': Maker()}))
    assert not (tmp_path / 'made').exists()


def test_a_file_that_is_cut_short(tmp_path):
    path = write_legacy_tar(tmp_path / 'old.pth', {'weight': torch.randn(5000)})
    path.write_bytes(path.read_bytes()[:9000])
    with pytest.raises(DataError, match='cut short'):
        ResNet(18, pretrained=str(path)).init_weights()
