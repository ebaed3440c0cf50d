"""Write a model as one ONNX file, and check it in onnxruntime."""

from __future__ import annotations

import argparse

from . import models
from .identify import add_threshold_arguments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument('model', metavar='MODEL', help=models.MODEL_HELP)
    parser.add_argument('--out', required=True, metavar='FILE.onnx')
    parser.add_argument(
        '--gallery', metavar='FILE', help='put it inside, so that the file names who it sees'
    )
    add_threshold_arguments(parser)
    models.add_config_flag(parser)


def run(args: argparse.Namespace) -> None:
    from ..inference import export_onnx

    models.check_outputs([args.out], [args.gallery, args.model])
    done = export_onnx(
        args.model,
        args.out,
        config=models.optional_config(args),
        gallery=args.gallery,
        false_accept_rate=args.false_accept_rate,
        threshold=args.threshold,
    )
    print(
        f'Wrote {args.out}: {done.metadata["input"]} in, {", ".join(done.outputs)} out. In '
        f'onnxruntime it differs from torch by at most {done.largest_difference:.1e}.'
    )
