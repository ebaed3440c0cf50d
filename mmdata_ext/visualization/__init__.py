"""Pictures, tables and HTML, made from plain data."""

from .charts import bar_chart, confusion_table, line_chart, share_chart
from .page import Page
from .sheets import Row, Tile, contact_sheet, save_picture
from .spectrograms import spectrogram
from .tables import format_table, printable, write_csv

__all__ = [
    'Page',
    'Row',
    'Tile',
    'bar_chart',
    'confusion_table',
    'contact_sheet',
    'format_table',
    'line_chart',
    'printable',
    'save_picture',
    'share_chart',
    'spectrogram',
    'write_csv',
]
