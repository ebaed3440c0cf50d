import csv
import sys

import numpy as np
import torch

from mmdata_ext.cli import main
from mmdata_ext.codecs.checkpoints import load_checkpoint, run_record
from mmdata_ext.inference import gallery


def read_csv(path):
    with open(path, newline='', encoding='utf-8-sig') as file:
        return list(csv.DictReader(file))


def edited_checkpoint(source, target, change):
    """A copy of a checkpoint, after ``change(record, weights)``."""
    checkpoint = load_checkpoint(source)
    change(run_record(checkpoint), checkpoint['state_dict'])
    torch.save(checkpoint, target)
    return target


def as_released(record, weights):
    del record['recipe']


def enroll_eagerly(together, arguments):
    """Run the command when all processes are ready, and save after every photograph."""
    gallery.SAVE_EVERY_SECONDS = gallery.SAVE_SPACING = 0
    together.wait(600)
    sys.exit(main(list(map(str, arguments))))


def blobs(sizes, width=32, spread=0.5, seed=0):
    """Unit rows around one random centre for each size, and their labels."""
    random = np.random.default_rng(seed)
    labels = np.repeat(np.arange(len(sizes)), sizes)
    rows = random.normal(size=(len(sizes), width))[labels]
    rows += spread * random.normal(size=rows.shape)
    return (rows / np.linalg.norm(rows, axis=1, keepdims=True)).astype(np.float32), labels
