"""Run a file from ``mmdata export`` with onnxruntime, numpy and OpenCV alone.

python onnx_embed.py model.onnx outputs.npy photo.jpg ...
"""

import json
import sys

import cv2
import numpy as np
import onnxruntime


def resized(image, height, width):
    shrinks = image.shape[0] >= height and image.shape[1] >= width
    method = cv2.INTER_AREA if shrinks else cv2.INTER_LINEAR
    return cv2.resize(image, (width, height), interpolation=method)


def prepare(path, steps, channels):
    """C×H×W pixels, after the steps that the metadata lists under ``resize``."""
    image = cv2.imread(path, cv2.IMREAD_GRAYSCALE if channels == 1 else cv2.IMREAD_COLOR)
    for step in steps:
        if step['type'] != 'ResizeImages':
            raise SystemExit(f'This example does not implement {step}.')
        image = resized(image, step['height'], step['width'])
    return image[None] if channels == 1 else image[..., ::-1].transpose(2, 0, 1)


def main(model, out, *paths):
    session = onnxruntime.InferenceSession(model)
    steps = json.loads(session.get_modelmeta().custom_metadata_map['resize'])
    channels, outputs = session.get_inputs()[0].shape[1], []
    for start in range(0, len(paths), 16):
        images = [prepare(path, steps, channels) for path in paths[start : start + 16]]
        outputs.append(session.run(None, {'images': np.array(images, np.float32)})[0])
    np.save(out, np.concatenate(outputs))


if __name__ == '__main__':
    main(*sys.argv[1:])
