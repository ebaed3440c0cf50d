"""Pin a release. With its checkout on PYTHONPATH: python tests/released/record.py COMMIT"""

import json
import sys
import tempfile
from pathlib import Path

import batches
import surface

import mmdata_ext

if __name__ == '__main__':
    checkout, folder = Path(mmdata_ext.__file__).parents[1], Path(__file__).with_name(sys.argv[1])
    folder.mkdir()
    with tempfile.TemporaryDirectory() as scratch:
        records = {
            'surface': surface.take_snapshot([checkout / 'README.md', *checkout.glob('docs/*.md')]),
            'batches': {n: batches.digests(n, Path(scratch, n)) for n in batches.WRITERS},
        }
    for name, record in records.items():
        (folder / f'{name}.json').write_text(json.dumps(record, indent=1) + '\n')
