"""Run a file from ``mmdata export`` without this package: on onnxruntime, numpy and OpenCV.

python onnx_embed.py model.onnx outputs.npy photo.jpg ...
"""

import json
import sys

import cv2
import numpy as np
import onnxruntime

REDUCED = {
    8: cv2.IMREAD_REDUCED_COLOR_8,
    4: cv2.IMREAD_REDUCED_COLOR_4,
    2: cv2.IMREAD_REDUCED_COLOR_2,
}


def resized(image, height, width, shrink='area'):
    rows, columns = image.shape[:2]
    if shrink == 'supersample' or (shrink == 'auto' and (rows % height or columns % width)):
        tall, wide = height * (1 + (rows > height)), width * (1 + (columns > width))
        while rows >= 2 * tall or columns >= 2 * wide:
            down, across = 1 + (rows >= 2 * tall), 1 + (columns >= 2 * wide)
            rows, columns = rows // down, columns // across
            image = cv2.resize(image[: rows * down, : columns * across], (columns, rows))
        return cv2.resize(cv2.resize(image, (wide, tall)), (width, height))
    by_area = shrink != 'linear' and rows >= height and columns >= width
    method = cv2.INTER_AREA if by_area else cv2.INTER_LINEAR
    return cv2.resize(image, (width, height), interpolation=method)


def decoded(path, gray, at_least):
    """A large colour JPEG is decoded at a reduced scale, as it was in training."""
    if (image := cv2.imread(path, cv2.IMREAD_UNCHANGED)).shape[2:] == (4,):  # put it on white
        colours, alpha = np.dsplit(image / np.iinfo(image.dtype).max, [3])
        image = np.rint(255 * (colours * alpha + 1 - alpha)).astype(np.uint8)
        return cv2.cvtColor(image, cv2.COLOR_BGR2GRAY) if gray else image
    image = cv2.imread(path, cv2.IMREAD_GRAYSCALE if gray else cv2.IMREAD_COLOR)
    if at_least and not gray and path.lower().endswith(('.jpg', '.jpeg')):
        for factor, flag in REDUCED.items():
            sides = np.array(image.shape[:2]) / factor
            if (sides >= np.multiply(at_least, 1.7 + 1.2 * abs(sides - sides.round()))).all():
                return cv2.imread(path, flag)[: round(sides[0]), : round(sides[1])]
    return image


def prepare(path, metadata, gray):
    """C×H×W pixels, after the steps that the metadata lists."""
    image = decoded(path, gray, json.loads(metadata['decode_at_least']))
    for step in json.loads(metadata['resize']):
        rows, columns = image.shape[:2]
        if step['type'] == 'ResizeImages':
            image = resized(image, step['height'], step['width'], step.get('shrink', 'area'))
        elif step['type'] == 'ResizeShortEdge':
            sides = (side * step['size'] // min(rows, columns) for side in (rows, columns))
            image = resized(image, *sides, step.get('shrink', 'area'))
        elif step['type'] == 'CenterCropImages':
            top, left = round((rows - step['height']) / 2), round((columns - step['width']) / 2)
            image = image[top : top + step['height'], left : left + step['width']]
        else:
            raise SystemExit(f'This example does not implement {step}.')
    return image[None] if gray else image[..., ::-1].transpose(2, 0, 1)


def main(model, out, *paths):
    session = onnxruntime.InferenceSession(model)
    metadata = session.get_modelmeta().custom_metadata_map
    gray, outputs = session.get_inputs()[0].shape[1] == 1, []
    for start in range(0, len(paths), 16):
        images = [prepare(path, metadata, gray) for path in paths[start : start + 16]]
        outputs.append(session.run(None, {'images': np.array(images, np.float32)})[0])
    np.save(out, np.concatenate(outputs))


if __name__ == '__main__':
    main(*sys.argv[1:])
