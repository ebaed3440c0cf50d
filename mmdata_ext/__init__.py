"""Fast, reproducible, distributed-safe datasets for MMEngine. Importing registers everything."""

from . import adapters, datasets, engine, evaluation, io, models, transforms, visualization
