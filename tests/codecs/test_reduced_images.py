"""Reduced decoding, boxes, and the ways in which the fast decoder hands over to the others."""

import io
import itertools
import struct
import sys

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps
from PIL.PngImagePlugin import PngInfo

from mmdata_ext.codecs import jpeg, png
from mmdata_ext.codecs.images import decode_image, read_image
from mmdata_ext.errors import DataError
from tests.support import run

NOISE = np.random.default_rng(0).integers(0, 256, (7, 9, 3), np.uint8)
RGB = cv2.resize(NOISE, (403, 301), interpolation=cv2.INTER_CUBIC)
KINDS = {
    'baseline': dict(format='JPEG'),
    'progressive': dict(format='JPEG', progressive=True),
    'with a trailer': dict(format='JPEG'),
    'png': dict(format='PNG', compress_level=0),
    'tiff': dict(format='TIFF'),
}


def encode(kind='baseline', orientation=1, pixels=RGB, **options):
    exif, file = Image.Exif(), io.BytesIO()
    exif[0x0112] = orientation
    Image.fromarray(pixels).save(file, exif=exif, **KINDS[kind], **options)
    return file.getvalue() + b'a video' * (kind == 'with a trailer')


def psnr(first, second, size):
    return cv2.PSNR(
        *(cv2.resize(i, size[::-1], interpolation=cv2.INTER_AREA) for i in (first, second))
    )


@pytest.mark.parametrize('kind', KINDS)
@pytest.mark.parametrize('orientation', range(1, 9))
def test_boxes_and_reduction_are_of_the_upright_image(kind, orientation):
    data = encode(kind, orientation)
    upright = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(data))))[..., ::-1]
    for box, expected in ((None, upright), ((30, 11, 290, 171), upright[11:171, 30:290])):
        assert np.array_equal(decode_image(data, 'a', box=box)[0], expected)
        reduced, full_size = decode_image(data, 'a', at_least=(14, 22), box=box)
        assert full_size == expected.shape[:2] and reduced.size < expected.size / 3
        assert psnr(reduced, expected, (14, 22)) > 33
        grey = decode_image(data, 'a', True, (14, 22), box)[0]
        assert cv2.PSNR(grey, cv2.cvtColor(reduced, cv2.COLOR_BGR2GRAY)) > 40


@pytest.mark.parametrize('kind', KINDS)
@pytest.mark.parametrize('orientation', [1, 6])
def test_every_decoder_gives_rgb_on_request(kind, orientation):
    for data in (encode(kind, orientation), encode(kind, orientation, RGB[..., 0])):
        for gray, options in itertools.product([False, True], [{}, dict(at_least=(14, 22))]):
            bgr, rgb = (decode_image(data, 'a', gray, rgb=rgb, **options)[0] for rgb in (0, 1))
            assert np.array_equal(rgb, bgr if gray else bgr[..., ::-1]) and rgb.flags.writeable


def test_the_header_of_one_file_is_not_taken_for_the_next():
    upright, turned, smaller = encode(), encode(orientation=6), encode(pixels=RGB[:300])
    scan = upright.index(b'\xff\xda')
    exif = turned[turned.index(b'\xff\xe1') : turned.index(b'\xff\xdb')]
    plain = upright[: upright.index(b'\xff\xe1')] + upright[upright.index(b'\xff\xdb') : scan]
    files = [
        (upright, (301, 403, 1)),
        (encode(pixels=255 - RGB), (301, 403, 1)),
        (turned, (301, 403, 6)),
        (smaller, (300, 403, 1)),
        (plain + upright[scan:], (301, 403, 1)),
        (plain + exif + upright[scan:], (301, 403, 6)),
    ]
    for (first, _), (second, expected) in itertools.product(files, repeat=2):
        jpeg.read_header(first)
        assert jpeg.read_header(second)[:3] == expected


@settings(derandomize=True, deadline=None, database=None, max_examples=200)
@given(
    st.sampled_from(['baseline', 'with a trailer', 'png']),
    st.integers(1, 8),
    st.tuples(st.integers(1, 90), st.integers(1, 90)),
    st.tuples(st.integers(1, 12), st.integers(1, 12)),
)
def test_an_image_is_never_made_smaller_than_asked(kind, orientation, size, at_least):
    data = encode(kind, orientation, RGB[: size[0], : size[1]])
    pixels, full_size = decode_image(data, 'a', at_least=at_least)
    assert full_size == size[:: -1 if orientation > 4 else 1]
    assert (pixels.shape[:2] >= np.minimum(full_size, at_least)).all()
    assert pixels.flags.c_contiguous and pixels.flags.writeable


def test_real_photographs_stay_above_33_db(real_data):
    for path in map(str, sorted((real_data / 'large-photos').iterdir())):
        full = read_image(path)
        for box, part in ((None, full), ((203, 101, 1190, 999), full[101:999, 203:1190])):
            for side in (72, 112, 224):
                reduced = read_image(path, at_least=(side, side), box=box)
                assert psnr(reduced, part, (side, side)) > 33, (path, box, side)
                assert box or reduced.size < part.size / 3


@pytest.mark.parametrize('layout', ['411', '420', '422', '440', '444'])
@pytest.mark.parametrize('progressive', [0, 1])
def test_jpegs_decode_to_opencvs_pixels(layout, progressive):
    sampling = getattr(cv2, f'IMWRITE_JPEG_SAMPLING_FACTOR_{layout}')
    options = [
        cv2.IMWRITE_JPEG_SAMPLING_FACTOR,
        sampling,
        cv2.IMWRITE_JPEG_PROGRESSIVE,
        progressive,
    ]
    data = cv2.imencode('.jpg', RGB, options)[1]
    for gray, flag in ((False, cv2.IMREAD_COLOR), (True, cv2.IMREAD_GRAYSCALE)):
        assert np.array_equal(decode_image(data.tobytes(), 'a', gray)[0], cv2.imdecode(data, flag))


@pytest.mark.parametrize('mode', ['RGB', 'L'])
def test_pngs_decode_to_pillows_pixels(mode):
    image, file, chunks = Image.fromarray(RGB).convert(mode), io.BytesIO(), PngInfo()
    chunks.add(b'gAMA', struct.pack('>I', 70_000))
    image.save(file, 'PNG', pnginfo=chunks)
    assert png.decode(file.getvalue(), False, 10**6) is not None
    assert np.array_equal(decode_image(file.getvalue(), 'a', True)[0], image.convert('L'))
    assert np.array_equal(decode_image(file.getvalue(), 'a')[0][..., ::-1], image.convert('RGB'))
    image.save(file := io.BytesIO(), 'PNG', transparency=image.getpixel((0, 0)))
    assert decode_image(file.getvalue(), 'a')[0][0, 0].tolist() == [255] * 3


def test_every_real_dog_decodes_to_opencvs_pixels(real_data):
    paths = [str(path) for path in (real_data / 'dogs').rglob('*.jpg')]
    assert len(paths) == 1657
    assert all(np.array_equal(read_image(path), cv2.imread(path)) for path in paths)


GRAINY = cv2.resize(np.random.default_rng(0).integers(0, 256, (40, 50, 3), np.uint8), (400, 320))
DAMAGE = {
    'zeroed': lambda data, at: data[:at] + bytes(2048) + data[at + 2048 :],
    'zeroed to the end': lambda data, at: data[:at] + bytes(len(data) - at),
    'a part missing': lambda data, at: data[:at] + data[at + 2048 :],
    'overwritten': lambda data, at: data[:at] + b'\xff\xd9' * 9 + data[at + 18 :],
}


@pytest.mark.parametrize('damage', DAMAGE)
@pytest.mark.parametrize('kind', ['baseline', 'progressive', 'with a trailer'])
@pytest.mark.parametrize('options', [dict(quality=40), dict(quality=98), dict(optimize=True)])
def test_a_jpeg_that_has_lost_pixels_is_broken(damage, kind, options):
    data = encode(kind, pixels=GRAINY, **options)
    data = DAMAGE[damage](data, len(data) // 2)
    for how in ({}, dict(at_least=(20, 20)), dict(rows_needed=lambda height, width: height - 8)):
        with pytest.raises(DataError, match=r'Cannot decode the image a\.jpg'):
            decode_image(data, 'a.jpg', **how)


def test_lost_pixels_are_seen_in_cmyk_and_between_restart_markers():
    for mode, options in (('CMYK', {}), ('RGB', dict(restart_marker_blocks=25))):
        Image.fromarray(GRAINY).convert(mode).save(file := io.BytesIO(), 'JPEG', **options)
        with pytest.raises(DataError, match='pixels are lost'):
            decode_image(DAMAGE['zeroed'](file.getvalue(), 9000), 'a.jpg')


@pytest.mark.parametrize('padding', [b'', bytes(500), b'stray' * 9])
def test_padding_and_flat_pictures_lose_nothing(log, padding):
    flat = np.full((400, 400, 3), 128, np.uint8)
    data = encode(pixels=GRAINY if padding else flat, optimize=True)
    padded = data[:-2] + padding + data[-2:]
    expected = np.asarray(Image.open(io.BytesIO(data)))
    assert np.array_equal(decode_image(padded, 'a.jpg', rgb=True)[0], expected) and not log.text


def test_a_box_is_cut_at_the_edges_and_covers_what_it_touches():
    pixels = decode_image(encode('png'), 'a', box=np.float32([-5, 0.7, 10.2, 9999]))[0]
    assert np.array_equal(pixels, RGB[:, :11, ::-1])


@pytest.mark.parametrize('kind', ['baseline', 'png'])
@pytest.mark.parametrize(
    'box', [(500, 0, 600, 9), (9, 9, 9, 20), (20, 20, 5, 5), (0, 0, np.nan, 9), (0, 0, np.inf, 9)]
)
def test_a_box_with_no_pixel_is_named(kind, box):
    with pytest.raises(DataError, match=r'holds no pixel of the image a\.jpg, which is 403 wide'):
        decode_image(encode(kind), 'a.jpg', box=box)


def float_tiff(values, orientation=1, height=None):
    tags = {256: values.shape[1], 257: height or len(values), 258: values.itemsize * 8, 262: 2}
    tags |= {273: 8, 274: orientation, 277: values.shape[2], 279: values.nbytes, 339: 3}
    entries = b''.join(struct.pack('<HHII', tag, 4, 1, value) for tag, value in tags.items())
    directory = struct.pack('<H', len(tags)) + entries + bytes(4)
    return b'II*\0' + struct.pack('<I', 8 + values.nbytes) + values.tobytes() + directory


@pytest.mark.parametrize('orientation', range(1, 9))
@pytest.mark.parametrize(('white', 'dtype'), [(1, '<f4'), (255, '<f4'), (65535, '<f8')])
def test_a_float_tiff_in_colour(orientation, white, dtype):
    data = float_tiff((NOISE / 255 * white).astype(dtype), orientation)
    expected = decode_image(encode('png', orientation, NOISE), 'a')[0]
    assert np.array_equal(decode_image(data, 'a')[0], expected)


def test_a_float_tiff_keeps_to_the_pixel_limit_and_is_put_on_white():
    with pytest.raises(DataError, match='limit of 150,000,000 pixels'):
        decode_image(float_tiff(np.ones((1, 9, 3), '<f4'), height=10**8), 'a')
    assert (decode_image(float_tiff(np.zeros((2, 2, 4), '<f4')), 'a')[0] == 255).all()


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != 'linux', reason='reads /proc')
def test_running_out_of_memory_does_not_blame_the_picture(tmp_path):
    large = Image.new('L', (7000, 7000))
    large.save(tmp_path / 'a.jpg')
    large.save(tmp_path / 'b.jpg', progressive=True)
    large.convert('1').save(tmp_path / 'c.png')
    script = """
import resource, sys
from mmdata_ext.errors import DataError, MMDataError
from mmdata_ext.codecs.images import Image, read_image
Image.init()
used = int(open('/proc/self/statm').read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 40_000_000, -1))
for path, at_least in zip(sys.argv[1:], [None, (8, 8), None]):
    try:
        read_image(path, at_least=at_least)
    except MMDataError as error:
        print(isinstance(error, DataError), error)
"""
    paths = sorted(tmp_path.iterdir())
    lines = run('-c', script, *paths).stdout.splitlines()
    assert len(lines) == 3
    for line, path in zip(lines, paths):
        assert line.startswith(f'False Ran out of memory while reading the image {path}')


@pytest.mark.parametrize('side', range(1, 10))
def test_a_tiny_jpeg_is_decoded_at_full_scale(side):
    data = encode(pixels=cv2.resize(NOISE, (side, side)), subsampling=0)
    expected = np.asarray(Image.open(io.BytesIO(data)))
    assert np.array_equal(decode_image(data, 'a', rgb=True)[0], expected)
    top = decode_image(data, 'a', rows_needed=lambda height, width: 1, rgb=True)[0]
    assert np.array_equal(top[0], expected[0])
