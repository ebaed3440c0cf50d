import re

import numpy as np
import pytest
from PIL import Image

from mmdata_ext.inspection.checks import copies
from tests.inspection.scenes import degraded, scene


def originals(images):
    small = np.array([copies.miniature(image) for image in images])
    return copies.find_copies(copies.signatures(small, [i.shape[:2] for i in images])).tolist()


@pytest.mark.parametrize('count', [1, 2, 29, 30, 31, 1500])
def test_copies_are_found_among_any_number_and_nothing_else_is(count):
    images = [scene(seed, (48, 64)) for seed in range(count)]
    planted = [degraded(images[0], 1, 40), degraded(images[-1], 0.7)][:count]
    assert originals(images + planted) == [-1] * count + [0, count - 1][:count]


def test_the_search_finds_what_comparing_every_pair_finds(monkeypatch):
    images = [scene(seed, (48, 64)) for seed in range(400)]
    images += [degraded(image) for image in images[::2]]
    found = originals(images)
    monkeypatch.setattr(copies, '_TOGETHER', len(images))
    assert found == originals(images) and sum(row >= 0 for row in found) > 190


def test_lookalikes_are_not_copies():
    grey = scene(0)[..., :1].repeat(3, 2)
    tinted = (grey * [1, 1, 0.6]).astype(np.uint8)
    with_animal = grey.copy()
    with_animal[36:48, 48:64] += 40
    blanks = [np.full(size, 200, np.uint8) for size in ((50, 50), (70, 60))]
    digit = scene(1, (28, 28))
    assert originals([grey, tinted, with_animal, *blanks, digit, digit | 1]) == [-1] * 7


@pytest.mark.slow
def test_planted_copies_among_the_real_dogs(real_data, tmp_path, check):
    files = sorted((real_data / 'dogs').glob('*/*.jpg'))
    planted = dict(enumerate(files[::8]))
    for number, file in planted.items():
        image = Image.open(file)
        image.resize([side // 2 for side in image.size]).save(
            tmp_path / f'{number}.jpg', quality=60
        )
    dog = {str(file): file.name.split('_')[0] for file in files}
    dog |= {str(tmp_path / f'{number}.jpg'): dog[str(file)] for number, file in planted.items()}
    in_test = [str(tmp_path / f'{number}.jpg') for number in list(planted)[::2]]
    for split, paths in dict(train=[p for p in dog if p not in in_test], test=in_test).items():
        (tmp_path / f'{split}.txt').write_text(''.join(f'{path} {dog[path]}\n' for path in paths))
    (tmp_path / 'dogs.py').write_text(f"""
common = dict(type='ReIDDataset', data_root={str(tmp_path)!r}, pipeline=[])
train_dataloader = dict(dataset=dict(common, ann_file='train.txt'))
test_dataloader = dict(dataset=dict(common, ann_file='test.txt'))
""")
    found = check(tmp_path / 'dogs.py', '--copies', tmp_path / 'pairs.png')[2]
    within, across = (
        [tuple(re.sub(r' \(\d+\)', '', item).split(' ~ ')) for item in found[('warning', *key)]]
        for key in (('train', 'near_duplicate'), ('test', 'leaked_near_duplicate'))
    )
    wanted = {(str(tmp_path / f'{number}.jpg'), str(file)) for number, file in planted.items()}
    assert len(wanted & {*within, *across}) >= 0.95 * len(wanted)
    assert {copy for copy, _ in across} <= set(in_test) and len(across) >= 0.95 * len(in_test)
    others = {*within, *across} - wanted
    assert len(others) < 20 and all(dog[one] == dog[other] for one, other in others)
    assert Image.open(tmp_path / 'pairs.png').height > 20 * 160
