"""Write a model as one ONNX file, and check it in onnxruntime."""

from __future__ import annotations

import argparse

from . import models


def add_arguments(parser: argparse.ArgumentParser) -> None:
    models.add_model(parser)
    parser.add_argument('--out', required=True, metavar='FILE.onnx')
    parser.add_argument('--gallery', metavar='FILE', help='put it inside, to name who is seen')
    parser.add_argument(
        '--for-tracker', action='store_true', help='take the normalised pixels that trackers feed'
    )
    models.add_threshold(parser)


def run(args: argparse.Namespace) -> None:
    from ..inference import Embedder, TrainedModel, export_onnx

    model = models.open_model(args, Embedder if args.gallery else TrainedModel)
    naming = args.gallery, args.false_accept_rate, args.threshold
    done = export_onnx(model, args.out, None, *naming, for_tracker=args.for_tracker)
    print(
        f'Wrote {args.out}: {done.metadata["input"]} in, {", ".join(done.outputs)} out. In '
        f'onnxruntime it differs from torch by at most {done.largest_difference:.1e}.'
    )
