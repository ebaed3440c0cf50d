"""Lightning, going on exactly where it was killed, on one process or several.

python examples/lightning_loop.py WORK_DIR [DATA_ROOT] [PROCESSES]
"""

import sys
from pathlib import Path

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from torch import nn

from mmdata_ext.datasets import ReIDDataset
from mmdata_ext.keys import make_key
from mmdata_ext.stream import Stream, StreamLoader

EPOCHS, SAVE_EVERY = 3, 5


class Classifier(lightning.LightningModule):
    def __init__(self, classes):
        super().__init__()
        self.net = nn.Sequential(
            *(nn.Conv2d(3, 16, 4, stride=4), nn.BatchNorm2d(16), nn.ReLU(), nn.AvgPool2d(4)),
            *(nn.Flatten(), nn.Dropout(0.2), nn.Linear(128, classes)),
        )

    def training_step(self, batch):
        torch.manual_seed(make_key(self.global_rank, self.global_step))  # so that dropout resumes
        loss = nn.functional.cross_entropy(self.net(batch['inputs'] / 255), batch['class_index'])
        self.log('loss', loss, prog_bar=True)
        return loss

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 0.003)


def main(work_dir, data_root='generated:pedestrians', processes=1):
    pipeline = [
        dict(type='LoadImages'),
        dict(type='ResizeImages', height=64, width=32),
        dict(type='RandomFlipImages'),
        dict(type='PackBatch'),
    ]
    dataset = ReIDDataset(data_root=data_root, pipeline=pipeline)
    stream = Stream(dataset, batch_size=16, seed=0, last_batch='drop')  # 16 over all the ranks
    loader = StreamLoader(stream, num_workers='auto')

    torch.manual_seed(0)
    model = Classifier(dataset.facts()['num_classes'])
    saving = ModelCheckpoint(
        work_dir, 'last', every_n_train_steps=SAVE_EVERY, enable_version_counter=False
    )
    trainer = lightning.Trainer(
        accelerator='cpu',
        devices=int(processes),
        max_epochs=EPOCHS,
        callbacks=[saving],
        logger=False,
    )
    checkpoint = Path(work_dir, 'last.ckpt')  # Lightning keeps the loader's state in it
    trainer.fit(model, loader, ckpt_path=checkpoint if checkpoint.exists() else None)
    trainer.save_checkpoint(Path(work_dir, 'final.ckpt'))
    if torch.distributed.is_initialized():  # or gloo's threads can abort the exit
        torch.distributed.destroy_process_group()


if __name__ == '__main__':
    main(*sys.argv[1:])
