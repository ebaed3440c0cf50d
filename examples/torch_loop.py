"""A plain torch loop that goes on exactly where it was killed, on one process or several.

torchrun --nproc_per_node=2 examples/torch_loop.py WORK_DIR [DATA_ROOT]
"""

import os
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn

from mmdata_ext.datasets import ReIDDataset
from mmdata_ext.keys import make_key
from mmdata_ext.stream import Stream, StreamLoader

EPOCHS, SAVE_EVERY = 3, 5


def main(work_dir, data_root='generated:pedestrians'):
    if 'RANK' in os.environ:
        dist.init_process_group('gloo')
    rank = dist.get_rank() if dist.is_initialized() else 0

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
    model = nn.Sequential(
        *(nn.Conv2d(3, 16, 4, stride=4), nn.BatchNorm2d(16), nn.ReLU(), nn.AvgPool2d(4)),
        *(nn.Flatten(), nn.Dropout(0.2), nn.Linear(128, dataset.facts()['num_classes'])),
    )
    optimizer = torch.optim.Adam(model.parameters(), 0.003)
    parts = {'model': model, 'optimizer': optimizer, 'loader': loader}
    checkpoint = Path(work_dir, 'last.pth')
    if checkpoint.exists():
        for name, state in torch.load(checkpoint).items():
            parts[name].load_state_dict(state)
    parallel = nn.parallel.DistributedDataParallel(model) if dist.is_initialized() else model

    def save():
        if rank == 0:
            checkpoint.parent.mkdir(parents=True, exist_ok=True)
            partial = checkpoint.with_suffix('.partial')
            torch.save({name: part.state_dict() for name, part in parts.items()}, partial)
            partial.replace(checkpoint)

    for epoch in range(loader.step // len(loader), EPOCHS):
        loader.set_epoch(epoch)
        for batch in loader:
            torch.manual_seed(make_key(rank, loader.step))  # so that dropout resumes as well
            scores = parallel(batch['inputs'] / 255)
            loss = nn.functional.cross_entropy(scores, batch['class_index'])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            if loader.step % SAVE_EVERY == 0:
                save()
        if rank == 0:
            print(f'epoch {epoch + 1}, step {loader.step}: loss {loss.item():.3f}')
    save()
    if dist.is_initialized():
        del parallel  # if the wrapper outlives the group, gloo can hang as it is freed
        dist.destroy_process_group()


if __name__ == '__main__':
    main(*sys.argv[1:])
