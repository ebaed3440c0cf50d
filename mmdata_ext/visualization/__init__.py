"""Pictures, tables and HTML, made from plain data."""

from .charts import bar_chart
from .page import Page
from .sheets import Row, Tile, contact_sheet, save_picture
from .spectrograms import spectrogram

__all__ = ['Page', 'Row', 'Tile', 'bar_chart', 'contact_sheet', 'save_picture', 'spectrogram']
