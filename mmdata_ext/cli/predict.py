"""Give each photograph's class, with a confidence."""

from __future__ import annotations

import argparse

from . import models


def add_arguments(parser: argparse.ArgumentParser) -> None:
    models.add_model_and_photos(parser)
    parser.add_argument(
        '--calibrate', metavar='FOLDER', help='fit the confidence on unseen, labelled photos'
    )
    models.add_csv(parser, 'path', 'label', 'confidence')


def run(args: argparse.Namespace) -> None:
    from ..inference import Predictor

    predictor = models.open_model(args, Predictor)
    if args.calibrate:
        predictor.calibrate(args.calibrate, skip_broken=args.skip_broken)
    results = predictor.predict(args.photos, args.skip_broken)
    rows = [(found.path, found.label, found.confidence) for found in results]
    models.report(args, rows)
