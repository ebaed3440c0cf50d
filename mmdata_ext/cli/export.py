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
    parser.add_argument(
        '--int8', action='store_true', help='quantise: a transformer is then faster'
    )
    parser.add_argument('--photos', nargs='+', help="to compare int8 on; default: the run's data")
    models.add_threshold(parser)


def run(args: argparse.Namespace) -> None:
    from ..inference import Embedder, TrainedModel, export_onnx

    model = models.open_model(args, Embedder if args.gallery else TrainedModel)
    naming = args.gallery, args.false_accept_rate, args.threshold
    options = {name: vars(args)[name] for name in ('for_tracker', 'int8', 'photos')}
    done = export_onnx(model, args.out, None, *naming, **options)
    if each := done.agreement:
        measure = 'share of equal probability' if model.gives_classes else 'cosine'
        result = (
            f'On {len(each)} photographs, its {measure} with the checkpoint is '
            f'{sum(each) / len(each):.4f} on average, and at least {min(each):.4f}.'
        )
    else:
        result = f'In onnxruntime it differs from torch by at most {done.largest_difference:.1e}.'
    print(f'Wrote {args.out}: {done.metadata["input"]} in, {", ".join(done.outputs)} out. {result}')
