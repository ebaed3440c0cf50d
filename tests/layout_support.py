"""Empty files in a given layout, and what a dataset makes of them."""

import ast
import itertools
import os
import re

from mmdata_ext.datasets import ReIDDataset


def expand(text):
    """``'a/{1,2}/{1..3}.jpg'``, as a shell reads it."""
    pieces = re.split(r'\{([^{}]*)\}', text)
    choices = [[piece] for piece in pieces]
    for at in range(1, len(pieces), 2):
        first, dots, last = pieces[at].partition('..')
        numbers = dots and [str(n).zfill(len(first)) for n in range(int(first), int(last) + 1)]
        choices[at] = numbers or pieces[at].split(',')
    return [''.join(parts) for parts in itertools.product(*choices)]


def lay_out(root, *texts):
    """Make the files, and give their paths."""
    paths = [path for text in texts for path in expand(text)]
    for path in paths:
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).touch()
    return paths


def write(path, *lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(''.join(f'{line}\n' for line in lines))


def labelled(dataset, root):
    """The name of each image's label, by its path."""
    assert all(os.path.isfile(row['img_path']) for row in dataset.table)
    return {
        os.path.relpath(row['img_path'], root): dataset.name_of_label(row['gt_label'])
        for row in dataset.table
    }


def summary(root, split, **arguments):
    """Images, identities and cameras. Outside training, the images are (queries, gallery)."""
    dataset = ReIDDataset(data_root=root, split=split, **arguments)
    column = dataset.read_column
    roles = int(column('is_query').sum()), int(column('is_gallery').sum())
    names = set(labelled(dataset, root).values())
    return len(dataset) if split == 'train' else roles, len(names), len({*column('camera')} - {-1})


def warnings_in(log):
    return [record.getMessage() for record in log.records if record.levelname == 'WARNING']


def offered(error):
    """The arguments that an error offers."""
    lines = re.findall(r'^  (\w+=.*?)  for ', str(error.value), re.MULTILINE)
    calls = [ast.parse(f'f({line})', mode='eval').body for line in lines]
    return [{word.arg: ast.literal_eval(word.value) for word in call.keywords} for call in calls]


def pasted(error):
    """Every set of arguments that is spelled out anywhere in an error's text."""
    value = (
        r"""'[^']*'|\[[^\]]*\]|\{.*\}(?=  for )|\{[^}]*\}|dict\([^)]*\)|[\d.]*\d|None|True|False"""
    )
    name = r'layout|columns|ann_file|data_root|data_prefix|spec|sources|group_by|\w+_share'
    one = rf'\b(?:{name})=(?:{value})'
    calls = re.findall(rf'{one}(?:, {one})*', str(error))
    return [eval(f'dict({call})') for call in calls if '...' not in call]
