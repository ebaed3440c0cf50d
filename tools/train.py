#!/usr/bin/env python
"""The same as ``mmdata train``."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

if __name__ == '__main__':
    sys.argv[:1] = ['mmdata', 'train']  # before the import, which then leaves torch for later
    from mmdata_ext.cli import main

    sys.exit(main())
