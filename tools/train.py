#!/usr/bin/env python
"""The same as ``mmdata train``."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from mmdata_ext.cli import main

if __name__ == '__main__':
    sys.exit(main(['train', *sys.argv[1:]]))
