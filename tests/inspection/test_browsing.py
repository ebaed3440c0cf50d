import cv2
import numpy as np
import pytest
import soundfile
from mmengine.hooks import Hook
from PIL import Image

from mmdata_ext.engine import StreamRunner, load_config
from tests.support import mmdata, write_identities


def trained_on(config, root, work_dir, step):
    """The batch that a real run with seed 7 gets at ``step``."""
    batches = []

    class Record(Hook):
        def before_train_iter(self, runner, batch_idx, data_batch=None):
            batches.append(dict(data_batch))

    cfg = load_config(config, root, {'train_cfg.max_iters': step + 1, 'randomness.seed': 7})
    cfg.work_dir = str(work_dir)
    cfg.val_cfg = cfg.val_dataloader = cfg.val_evaluator = None
    runner = StreamRunner.from_cfg(cfg)
    runner.register_hook(Record())
    runner.train()
    return batches[step]


def test_the_sheet_has_the_pixels_that_training_gets_with_one_identity_a_row(tmp_path):
    root, out = write_identities(tmp_path / 'people'), tmp_path / 'sheet.png'
    batch = trained_on('reid_triplet', root, tmp_path / 'run', 3)
    assert (
        mmdata(
            'browse', 'reid_triplet', '--data-root', root, '--step', 3, '--seed', 7, '--out', out
        )
        == 0
    )
    sheet, identities = np.asarray(Image.open(out)), {}
    for image, label in zip(batch['inputs'].permute(0, 2, 3, 1).numpy(), batch['gt_label']):
        x, y = cv2.minMaxLoc(cv2.matchTemplate(sheet, image, cv2.TM_SQDIFF))[2]
        np.testing.assert_array_equal(sheet[y : y + 128, x : x + 64], image)
        identities.setdefault(y, set()).add(int(label))
    assert [len(row) for row in identities.values()] == [1] * 8


def test_the_audio_is_what_training_gets(songs, tmp_path):
    batch, out = trained_on('separation_stems', songs, tmp_path / 'run', 1), tmp_path / 'b.png'
    assert (
        mmdata(
            'browse',
            'separation_stems',
            '--data-root',
            songs,
            '--step',
            1,
            '--seed',
            7,
            '--out',
            out,
        )
        == 0
    )
    assert Image.open(out).height > 128 * len(batch['mixture'])
    for name in ('mixture', 'bass', 'voice'):
        for slot, audio in enumerate(batch[name]):
            saved, rate = soundfile.read(tmp_path / f'b/{slot:02d}_{name}.wav', dtype='float32')
            assert rate == 8000
            np.testing.assert_array_equal(saved.T, audio)


@pytest.mark.parametrize(
    ('arguments', 'message'),
    [
        (['--step', -1], 'step must be'),
        (['--out', 'a.txt'], '.png or .jpg'),
        (['--cfg-options', 'randomness.seed=None'], 'Pass --seed'),
        (['--cfg-options', 'train_dataloader.dataset.pipeline=[]'], 'nothing to draw'),
    ],
)
def test_mistakes(tmp_path, capsys, arguments, message):
    assert (
        mmdata('browse', 'reid_triplet', '--data-root', write_identities(tmp_path), *arguments) == 1
    )
    assert message in capsys.readouterr().err
