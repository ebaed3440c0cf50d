import contextlib
import io
import os
import struct
import zlib

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from mmdata_ext.codecs.images import find_images, read_image
from mmdata_ext.errors import DataError, MissingFileError

RGB = np.zeros((32, 48, 3), np.uint8)
RGB[:16, :16], RGB[16:, 16:] = (204, 51, 0), (0, 102, 255)
FORMATS = ['jpg', 'png', 'bmp', 'gif', 'tiff', 'webp', 'ppm', 'jp2', 'tga', 'avif', 'heic']


def assert_close(bgr, rgb):
    assert bgr.dtype == np.uint8 and bgr.shape == rgb.shape
    assert np.abs(bgr[..., ::-1].astype(int) - rgb).mean() < 5


def encode(kind, image=None):
    buffer = io.BytesIO()
    (image or Image.fromarray(RGB)).save(buffer, kind)
    return buffer.getvalue()


@pytest.mark.parametrize('suffix', FORMATS)
def test_formats_whatever_the_file_is_called(tmp_path, suffix):
    if suffix == 'heic':
        pytest.importorskip('pillow_heif').register_heif_opener()
    Image.fromarray(RGB).save(tmp_path / f'a.{suffix}', quality=95)
    path = str((tmp_path / f'a.{suffix}').rename(tmp_path / 'é b.jpg'))
    assert_close(read_image(path), RGB)
    assert np.abs(read_image(path, gray=True) - RGB @ [0.299, 0.587, 0.114]).mean() < 3


@pytest.mark.parametrize(
    ('mode', 'suffix'), [('P', 'png'), ('RGBA', 'png'), ('CMYK', 'jpg'), ('CMYK', 'tif')]
)
def test_colour_modes(tmp_path, mode, suffix):
    Image.fromarray(RGB).convert(mode).save(tmp_path / f'a.{suffix}', quality=95)
    assert_close(read_image(str(tmp_path / f'a.{suffix}')), RGB)


@pytest.mark.parametrize(
    ('name', 'pixel', 'expected'),
    [
        ('bit.png', np.array(True), 255),
        ('grey.jpg', np.uint8(100), 100),
        ('deep.png', np.uint16(25700), 100),
        ('deep.tif', np.uint16(25700), 100),
        ('float.tif', np.float32(0.2), 51),
        ('clear.png', np.uint8([9, 9, 9, 0]), 255),
        ('half.png', np.uint8([0, 128]), 127),
    ],
)
def test_depth_and_transparency(tmp_path, name, pixel, expected):
    Image.fromarray(np.full((8, 8, *pixel.shape), pixel)).save(tmp_path / name)
    assert np.array_equal(read_image(str(tmp_path / name)), np.full((8, 8, 3), expected))


def test_16_bit_colour(tmp_path):
    cv2.imwrite(str(tmp_path / 'a.png'), RGB.astype(np.uint16) * 257)
    assert np.array_equal(read_image(str(tmp_path / 'a.png')), RGB)


@pytest.mark.parametrize('suffix', ['jpg', 'png', 'tiff', 'webp'])
@pytest.mark.parametrize('orientation', range(1, 9))
def test_exif_orientation(tmp_path, suffix, orientation):
    turned = RGB.swapaxes(0, 1) if orientation > 4 else RGB
    upright = np.flip(turned, [(), 1, (0, 1), 0][(orientation - 1) % 4])
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(RGB).save(tmp_path / f'a.{suffix}', exif=exif)
    assert_close(read_image(str(tmp_path / f'a.{suffix}')), upright)


@pytest.mark.parametrize(
    'data',
    [b'', b'<html>', encode('JPEG')[:-30], encode('PNG')[:-40]],
    ids=['empty', 'page', 'cut jpeg', 'cut png'],
)
def test_a_broken_image_is_named(tmp_path, data):
    (tmp_path / 'bad.jpg').write_bytes(data)
    with pytest.raises(DataError, match=r'Cannot decode .*bad\.jpg'):
        read_image(str(tmp_path / 'bad.jpg'))


def test_what_is_not_a_file(tmp_path):
    with pytest.raises(MissingFileError, match=r'none\.jpg'):
        read_image(str(tmp_path / 'none.jpg'))
    os.mkfifo(tmp_path / 'pipe.jpg')
    for path in (tmp_path, tmp_path / 'pipe.jpg'):
        with pytest.raises(DataError, match='not a file'):
            read_image(str(path))


@pytest.mark.parametrize('side', [12_500, 60_000])
def test_the_pixel_limit_is_checked_from_the_header(tmp_path, side):
    png, jpeg = bytearray(encode('PNG')), bytearray(encode('JPEG'))
    struct.pack_into('>II', png, 16, side, side)
    struct.pack_into('>I', png, 29, zlib.crc32(png[12:29]))
    struct.pack_into('>HH', jpeg, jpeg.index(b'\xff\xc0') + 5, side, side)
    for data in (png, jpeg):
        (tmp_path / 'huge').write_bytes(data)
        with pytest.raises(DataError, match='limit of 150,000,000 pixels'):
            read_image(str(tmp_path / 'huge'))


def test_the_file_size_limit(tmp_path):
    (tmp_path / 'a.png').touch()
    os.truncate(tmp_path / 'a.png', 2**30 + 1)
    with pytest.raises(DataError, match='1 GiB'):
        read_image(str(tmp_path / 'a.png'))


@settings(derandomize=True, deadline=None, database=None)
@given(st.sampled_from(['JPEG', 'PNG']), st.integers(0, 700), st.binary(max_size=6))
def test_damaged_bytes_give_pixels_or_our_error(tmp_path_factory, kind, at, patch):
    path, data = tmp_path_factory.getbasetemp() / 'damaged', encode(kind)
    path.write_bytes(data[:at] + patch + data[at + 3 :])
    with contextlib.suppress(DataError):
        assert read_image(str(path)).shape[2] == 3


def test_find_images_leaves_out_clutter(tmp_path):
    clutter = ['.DS_Store', 'a/._1.JPG', 'a/Thumbs.db', '__MACOSX/a/1.JPG', 'notes.txt']
    for name in ['b/2.png', 'a/1.JPG', *clutter]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    assert find_images(tmp_path) == ['a/1.JPG', 'b/2.png']
