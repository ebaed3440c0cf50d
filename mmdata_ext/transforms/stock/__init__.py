"""Run mmcv's, mmpretrain's and mmdet's transforms on batches, to the same result."""

from .pipeline import DecodeAsStock, StockPipeline, with_kernels

__all__ = ['DecodeAsStock', 'StockPipeline', 'with_kernels']
