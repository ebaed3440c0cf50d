#!/usr/bin/env python
"""The same as ``mmdata test``."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from mmdata_ext.cli import main

if __name__ == '__main__':
    sys.exit(main(['test', *sys.argv[1:]]))
