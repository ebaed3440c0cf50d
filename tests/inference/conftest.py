import numpy as np
import pytest
from PIL import Image

from mmdata_ext.inference import Embedder
from tests.support import mmdata, write_identities

STEPS = 'train_cfg.by_epoch=False', 'train_cfg.max_epochs=None', 'param_scheduler=None'


@pytest.fixture(scope='session')
def model(trained):
    """The run of ``reid_triplet``, opened with no config."""
    return Embedder(trained / 'run', batch_size=7)


@pytest.fixture
def people(tmp_path):
    return write_identities(tmp_path / 'people', 6, 3)


@pytest.fixture(scope='session')
def digits(tmp_path_factory):
    """A work folder ``run`` of ``mnist`` on generated bars, whose IDX files are in ``data``.

    ``photos`` has others as colour PNG files of twice the size, in a folder for each label.
    """
    root, random = tmp_path_factory.mktemp('digits'), np.random.default_rng(0)
    (root / 'data').mkdir()
    for stem, count in (('train', 256), ('t10k', 40)):
        labels = (np.arange(count) % 4).astype(np.uint8)
        images = random.integers(0, 60, (count, 28, 28), np.uint8)
        for image, label in zip(images, labels):
            image[7 * label : 7 * label + 7] = 250
        for name, array in (('images-idx3', images), ('labels-idx1', labels)):
            header = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, '>u4').tobytes()
            (root / f'data/{stem}-{name}-ubyte').write_bytes(header + array.tobytes())
    for number, (image, label) in enumerate(zip(images, labels)):
        (root / f'photos/{label}').mkdir(parents=True, exist_ok=True)
        large = Image.fromarray(image.repeat(2, 0).repeat(2, 1)).convert('RGB')
        large.save(root / f'photos/{label}/{number:02d}.png')
    np.save(root / 'test_images.npy', images)
    unchecked = [
        f'{s}_dataloader.dataset.skip_integrity_check=True' for s in ('train', 'val', 'test')
    ]
    job = 'mnist', '--data-root', root / 'data', '--work-dir', root / 'run', '--seed', 0
    assert (
        mmdata(
            'train',
            *job,
            '--cfg-options',
            *STEPS,
            'train_cfg.max_iters=15',
            'train_cfg.val_interval=15',
            *unchecked,
        )
        == 0
    )
    return root
