# Re-identification with triplet sampling, sized for a CPU. It trains on generated drawings of
# pedestrians unless --data-root names Market-1501, MSMT17, VeRi-776 or a folder of identities.
_base_ = ['_base_/runtime.py']

load = [dict(type='LoadImages'), dict(type='ResizeImages', height=128, width=64)]

train_dataloader = dict(
    num_workers='auto',
    dataset=dict(
        type='ReIDDataset',
        data_root='generated:pedestrians',
        split='train',
        triplet_sampler=dict(num_ids=8, ins_per_id=4),  # the global batch: 32 images
        cache='auto',
        pipeline=[
            *load,
            dict(type='RandomFlipImages'),
            dict(type='RandomColorJitter', brightness=0.2, contrast=0.15),
            dict(type='RandomPadCrop', padding=5),
            dict(type='RandomEraseImages', prob=0.5, area=(0.02, 0.2)),
            dict(type='PackBatch'),
        ],
    ),
)
val_dataloader = dict(
    num_workers='auto',
    batch_size=64,
    dataset=dict(
        type='ReIDDataset',
        data_root='generated:pedestrians',
        split='val',  # skipped if the data has none
        cache='auto',
        pipeline=[*load, dict(type='PackBatch')],
    ),
)
test_dataloader = dict(val_dataloader, dataset=dict(val_dataloader['dataset'], split='test'))
val_evaluator = dict(type='ReIDMetric')
test_evaluator = val_evaluator

model = dict(
    type='ReIDModel',
    data_preprocessor=dict(type='ImagePreprocessor', mean=114, std=58),
    backbone=dict(
        type='ConvNet',
        stem_stride=2,
        widths=(16, 32, 64, 128),
        pools=(2, 2, 2, 1),
        grid=(4, 1),
        embedding=128,
    ),
    num_classes='auto',
    triplet=dict(margin=0.3),
)

# Counted in steps, so that a small folder gets as much training as a large one.
train_cfg = dict(by_epoch=False, max_iters=2000, val_interval=500)
optim_wrapper = dict(optimizer=dict(type='AdamW', lr=3e-3, weight_decay=0.05))
param_scheduler = [
    dict(type='LinearLR', start_factor=0.1, by_epoch=False, end=50),
    dict(type='CosineAnnealingLR', by_epoch=False),
]
# The last checkpoint is the result. With save_best='mAP', data with no val gives one from train.
default_hooks = dict(checkpoint=dict(save_best=None, rule='greater'))
