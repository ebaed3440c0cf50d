"""Measure a trained model at work on the Multi-Pose Dog Dataset's ``query`` and ``gallery``.

    python -m benchmarks.using MODEL DOGS [--only NAME ...] [--python PYTHON]

MODEL is a work folder of ``reid_photos``. PYTHON has onnxruntime and OpenCV, and no torch.
"""

from __future__ import annotations

import argparse
import dataclasses
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
from mmengine.logging import MMLogger
from PIL import Image
from sklearn.metrics import adjusted_rand_score

from mmdata_ext.inference import Embedder, Embeddings, Gallery, cluster, export_onnx
from mmdata_ext.inference.matches import search
from mmdata_ext.storage.files import cache_dir, digest

from .measure import Row
from .report import table

DRAWS, ENROLLED = 200, 100_000


def embedded(embedder: Embedder, folder: Path) -> Embeddings:
    """The folder's photographs, named by the start of each file's name. Kept for later runs."""
    key = digest(embedder.weights_hash, embedder.file.preprocessing, folder.resolve())
    path = cache_dir('benchmarks') / f'{key}.npz'
    if not path.exists():
        embedder.embed(folder).save(path)
    found = Embeddings.load(path)
    names = [os.path.basename(file).partition('_')[0] for file in found.paths]
    return dataclasses.replace(found, names=names, digests=None)


def identify(embedder: Embedder, args: argparse.Namespace, scratch: Path) -> list[Row]:
    """Enroll the gallery without some of its dogs, whose queries are then the strangers."""
    queries, everyone = (embedded(embedder, args.dogs / split) for split in ('query', 'gallery'))
    dogs, truth, rows = np.unique(everyone.names), np.array(queries.names), []
    for enrolled, rate in ((len(dogs) * 2 // 3, 0.05), (len(dogs) * 2 // 3, 0.01), (10, 0.05)):
        random, shares = np.random.default_rng(0), []
        for draw in range(DRAWS):
            kept, path = random.choice(dogs, enrolled, replace=False), scratch / f'{draw}.npz'
            everyone.take(np.flatnonzero(np.isin(everyone.names, kept))).save(path)
            found = Gallery(path, embedder).identify(queries, rate)
            names, known = np.array([result.name or '' for result in found]), np.isin(truth, kept)
            wrong = (names != truth) & (names != '')
            shares.append(
                [(names == truth)[known].mean(), wrong[known].mean(), wrong[~known].mean()]
            )
            path.unlink()
        right, misnamed, accepted = (100 * np.mean(shares, 0)).tolist()
        label, target = f'{enrolled} dogs enrolled, {rate:.0%} asked', None if rows else 72
        rows += [
            Row(f'{label}: known, named right', '%', {'ours': right}, at_least=target),
            Row(f'{label}: known, misnamed', '%', {'ours': misnamed}),
            Row(f'{label}: strangers accepted', '%', {'ours': accepted}),
        ]
    return rows


def rerank(embedder: Embedder, args: argparse.Namespace, scratch: Path) -> list[Row]:
    queries, gallery = (embedded(embedder, args.dogs / split) for split in ('query', 'gallery'))
    dog, rows = dict(zip(queries.paths + gallery.paths, queries.names + gallery.names)), []
    alone = [queries.take([row]) for row in range(len(queries))]
    for label, parts, reranks in (
        ('by cosine', [queries], False),
        ('re-ranked, all queries at once', [queries], True),
        ('re-ranked, one at a time', alone, True),
    ):
        found = [pair for part in parts for pair in search(part, gallery, 5, reranks).items()]
        right = [dog[match.path] == dog[query] for query, matches in found for match in matches]
        rows.append(
            Row(f'The right dog among 5 matches, {label}', '%', {'ours': 100 * np.mean(right)})
        )
    return rows


def clusters(embedder: Embedder, args: argparse.Namespace, scratch: Path) -> list[Row]:
    parts = [embedded(embedder, args.dogs / split) for split in ('query', 'gallery')]
    features = np.concatenate([part.features for part in parts])
    found = cluster(
        Embeddings([''] * len(features), features, '', strangers=embedder.file.strangers)
    )
    truth = [name for part in parts for name in part.names]
    label = f'{len(truth)} photographs of {len(set(truth))} dogs in {found.max() + 1} clusters'
    index = 100 * adjusted_rand_score(truth, found)
    return [Row(label, 'adjusted Rand index × 100', {'ours': index}, at_least=85)]


def onnx(embedder: Embedder, args: argparse.Namespace, scratch: Path) -> list[Row]:
    """From the files to the embeddings, in a Python that cannot import torch."""
    ours = embedded(embedder, args.dogs / 'query')
    if not subprocess.run([args.python, '-Ic', 'import torch'], capture_output=True).returncode:
        raise SystemExit(f'{args.python} has torch. Give --python one with onnxruntime and OpenCV.')
    export_onnx(embedder, scratch / 'model.onnx')
    script = Path(__file__).parents[1] / 'examples/onnx_embed.py'
    files = [scratch / 'model.onnx', scratch / 'theirs.npy', *ours.paths]
    subprocess.run([args.python, '-I', script, *files], check=True)
    theirs, mine = np.load(scratch / 'theirs.npy').astype(float), ours.features.astype(float)
    cosines = (theirs * mine).sum(1) / np.linalg.norm(theirs, axis=1) / np.linalg.norm(mine, axis=1)
    label = f'ONNX without torch: 1 - cosine, the worst of {len(ours)}'
    whole = embedder.embed(map(Image.open, ours.paths)).features
    return [
        Row(label, 'millionths', {'ours': 1e6 * (1 - cosines.min())}, at_most=100),
        Row(
            'In torch, with no JPEG decoded at a reduced scale: likewise',
            'millionths',
            {'ours': 1e6 * (1 - (whole * mine).sum(1).min())},
        ),
    ]


def scale(embedder: Embedder, args: argparse.Namespace, scratch: Path) -> list[Row]:
    """One photograph from its file to its name, among the real gallery and generated rows."""
    real = embedded(embedder, args.dogs / 'gallery')
    features = np.random.default_rng(0).standard_normal((ENROLLED, real.features.shape[1]), 'f4')
    features /= np.sqrt(np.einsum('ij,ij->i', features, features))[:, None]
    features[: len(real)] = real.features
    others = [f'generated {row // 5}' for row in range(len(real), ENROLLED)]
    paths, names = real.paths + others, real.names + others
    dataclasses.replace(real, paths=paths, features=features, names=names).save(scratch / 'large')
    del features
    start = time.perf_counter()
    gallery = Gallery(scratch / 'large', embedder)
    loading, wall, cpu = time.perf_counter() - start, [], []
    for path in real.paths[:10]:
        start, start_cpu = time.perf_counter(), time.process_time()
        [found] = gallery.identify(path)
        wall.append(time.perf_counter() - start)
        cpu.append(time.process_time() - start_cpu)
        assert found.nearest_path == path
    label = f'One photograph among {ENROLLED:,}'
    return [
        Row(f'{label}: loading the gallery', 's', {'ours': loading}),
        Row(f'{label}: the first call', 's', {'ours': wall[0]}, at_most=1),
        Row(f'{label}: the median call', 's', {'ours': statistics.median(wall)}, at_most=1),
        Row(f'{label}: the median call', 'CPU s', {'ours': statistics.median(cpu)}),
    ]


def main() -> None:
    measures = {
        'identify': identify,
        'rerank': rerank,
        'cluster': clusters,
        'onnx': onnx,
        'scale': scale,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('model')
    parser.add_argument('dogs', type=Path)
    parser.add_argument('--only', nargs='+', choices=measures, default=list(measures))
    parser.add_argument('--python', help='for onnx, which is left out without it')
    args = parser.parse_args()
    MMLogger.get_instance('benchmarks', log_level='ERROR')
    embedder, rows = Embedder(args.model), []
    for name in args.only:
        if name != 'onnx' or args.python:
            with tempfile.TemporaryDirectory() as scratch:
                rows += measures[name](embedder, args, Path(scratch))
    print(table(rows))
    raise SystemExit(any(row.met is False for row in rows))


if __name__ == '__main__':
    main()
