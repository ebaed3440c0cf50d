"""What a dataset is, as a spec, and the rows and splits that follow from it. Nothing guesses."""

from .spec import DatasetSpec

__all__ = ['DatasetSpec']
