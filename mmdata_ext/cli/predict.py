"""Give each photograph's class, with a confidence."""

from __future__ import annotations

import argparse

from . import models


def add_arguments(parser: argparse.ArgumentParser) -> None:
    models.add_model_and_photos(parser)
    parser.add_argument(
        '--calibrate',
        metavar='FOLDER',
        help='fit the confidence on photos that the model has not seen, in a folder for each class',
    )
    parser.add_argument('--csv', metavar='FILE', help='save path,label,confidence')


def run(args: argparse.Namespace) -> None:
    from ..inference import Predictor
    from ..visualization import write_csv

    models.check_outputs([args.csv], [args.model, *args.photos])
    predictor = Predictor(args.model, models.optional_config(args), args.batch_size)
    if args.calibrate:
        predictor.calibrate(args.calibrate, skip_broken=args.skip_broken)
    results = predictor.predict(args.photos, args.skip_broken)
    rows = [(models.short(r.path), r.label, round(r.confidence, 4)) for r in results]
    header = ('path', 'label', 'confidence')
    if args.csv:
        write_csv(args.csv, header, rows)
    models.print_table(header, rows)
    models.report_files(args.csv)
