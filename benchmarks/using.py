"""Measure a trained model at work on the Multi-Pose Dog Dataset's ``query`` and ``gallery``.

    python -m benchmarks.using MODEL DOGS [--only NAME ...] [--python PYTHON]

MODEL is a work folder of ``reid_photos``. PYTHON has onnxruntime and OpenCV, and no torch.
"""

from __future__ import annotations

import argparse
import dataclasses
import functools
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path

import numpy as np
from mmengine.logging import MMLogger
from PIL import Image
from sklearn.metrics import adjusted_rand_score

from mmdata_ext.evaluation import rank_queries
from mmdata_ext.inference import Embedder, Embeddings, Gallery, cluster, export_onnx
from mmdata_ext.inference.matches import search
from mmdata_ext.storage.files import cache_dir, digest

from .measure import Row, cost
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


def many_clusters(embedder: Embedder, args: argparse.Namespace, scratch: Path) -> list[Row]:
    """10,000 generated embeddings, as wide as the model's."""
    random, width, rows = np.random.default_rng(0), len(embedder.model.matrix), []
    for individuals, spread in ((1500, 1.5), (100, 1.5), (1500, 30)):
        truth = random.integers(0, individuals, 10_000)
        features = random.standard_normal((individuals, width), 'f4')[truth]
        features += spread * random.standard_normal(features.shape, 'f4')
        found: list[np.ndarray] = []
        seconds, memory = cost(lambda: found.append(cluster(features)))  # noqa: B023
        label, index = (
            f'{individuals} individuals, spread {spread}',
            adjusted_rand_score(truth, *found),
        )
        rows.append(Row(f'{label}, Rand index {index:.2f}', 'CPU s', {'ours': seconds}, at_most=30))
        rows.append(Row(f'{label}, added memory', 'MB', {'ours': memory}, at_most=700))
    return rows


def int8(embedder: Embedder, args: argparse.Namespace, scratch: Path) -> list[Row]:
    """The int8 file beside its checkpoint: from the shell, in embedding, and by its score."""
    export_onnx(embedder, small := scratch / 'int8.onnx', int8=True, photos=args.dogs / 'train')
    embedded(embedder, args.dogs / 'gallery').save(scratch / 'known.npz')
    photos = sorted((args.dogs / 'query').rglob('*.jpg'))
    shell, rate, score = {}, {}, {}
    for name, model in (('ours', Embedder(small)), ('checkpoint', embedder)):
        command = sys.executable, '-m', 'mmdata_ext', 'identify', model.path, photos[0]
        job = functools.partial(
            subprocess.check_output, [*command, '--gallery', scratch / 'known.npz']
        )
        shell[name] = statistics.median(timeit.repeat(job, number=1, repeat=5))
        rate[name] = len(photos) / cost(functools.partial(model.embed, photos))[0]
        parts = [
            model.embed(args.dogs / split) if name == 'ours' else embedded(model, args.dogs / split)
            for split in ('query', 'gallery')
        ]
        dogs, cameras = (
            [
                [int(re.findall(r'\d+', Path(path).name)[at]) for path in part.paths]
                for part in parts
            ]
            for at in (0, 1)
        )
        ranked = rank_queries(*(part.features for part in parts), *dogs, *cameras)
        score[name] = 100 * np.nanmean(ranked.average_precision)
    return [
        Row('identify of one photograph', 's', shell, 'checkpoint', at_most=0.2),
        Row('Embedding', 'photographs/CPU-s', rate, 'checkpoint', at_least=2),
        Row('mAP', '%', score, 'checkpoint'),
    ]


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
        'many_clusters': many_clusters,
        'int8': int8,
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
