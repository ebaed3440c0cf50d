import io
import tarfile

import pytest

from mmdata_ext.codecs.checkpoints import load_checkpoint
from mmdata_ext.errors import DataError


def test_the_tar_format_of_early_pytorch_is_refused_with_a_way_out(tmp_path):
    with tarfile.open(path := tmp_path / 'resnet18.pth', 'w:') as archive:
        for name in ('sys_info', 'pickle', 'tensors', 'storages'):
            archive.addfile(tarfile.TarInfo(name), io.BytesIO())
    with pytest.raises(DataError, match=r'resnet18\.pth .*early PyTorch.*torch\.save'):
        load_checkpoint(path)
