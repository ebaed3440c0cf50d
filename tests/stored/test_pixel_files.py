from pathlib import Path

import numpy as np

from mmdata_ext.codecs.pixel_files import PixelFile


def test_an_image_cache_of_version_1_opens():
    file = PixelFile(Path(__file__).with_name('v1') / 'images.pixels')
    images, sizes = file.take(np.array([2, 0]))
    assert file.is_broken.tolist() == [False, True, False] and sizes == [(5, 5), (20, 30)]
    assert images[0].tolist() == [[[7, 7, 7]]]
    assert np.array_equal(images[1], np.arange(18).reshape(2, 3, 3))
