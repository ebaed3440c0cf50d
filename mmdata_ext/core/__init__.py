"""What every layer shares: the batch, the table, and the interfaces between the layers."""

from .protocols import BatchSource, Entry, OwnLoaders, Sampler, Store, TrainingLoader, Traits

__all__ = ['BatchSource', 'Entry', 'OwnLoaders', 'Sampler', 'Store', 'TrainingLoader', 'Traits']
