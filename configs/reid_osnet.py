# Fine-tunes a published OSNet on your own people or vehicles (--data-root), on a CPU. It reads
# torchreid's weights from the file that model.backbone.pretrained names.
_base_ = ['_base_/runtime.py']

load = [
    dict(type='LoadImages'),
    dict(type='ResizeImages', height='auto', width='auto', shrink='linear'),  # as trackers resize
]

train_dataloader = dict(
    num_workers='auto',
    dataset=dict(
        type='ReIDDataset',
        data_root='generated:pedestrians',
        split='train',
        triplet_sampler=dict(num_ids=16, ins_per_id=2, across_cameras='auto'),
        pipeline=[
            *load,
            dict(type='RandomFlipImages'),
            dict(type='RandomPadCrop', padding=8),
            dict(type='PackBatch'),
        ],
    ),
)
val_dataloader = dict(
    num_workers='auto',
    batch_size=16,
    dataset=dict(
        type='ReIDDataset',
        data_root='generated:pedestrians',
        split='val',  # skipped if the data has none
        pipeline=[*load, dict(type='PackBatch')],
    ),
)
test_dataloader = dict(val_dataloader, dataset=dict(val_dataloader['dataset'], split='test'))
val_evaluator = dict(type='ReIDMetric')
test_evaluator = val_evaluator

model = dict(
    type='ReIDModel',
    backbone=dict(
        type='OSNet',
        width=0.25,
        ibn=False,
        pretrained='osnet_x0_25_msmt17.pth',
        input_size=(256, 128),  # height and width; (192, 192) suits vehicles
        frozen_stages=1,  # nearly halves the time of a step
    ),
    num_classes='auto',
    # A new linear classifier would spend much of a short run on learning its own weights.
    head=dict(type='MemoryHead', scale=20, margin=0.3),
    label_smoothing=0.0,
    losses=[],
)

train_cfg = dict(by_epoch=False, max_iters=3000, val_interval=1000)
optim_wrapper = dict(optimizer=dict(type='AdamW', lr=2e-3, weight_decay=0.05))
param_scheduler = [
    dict(type='LinearLR', start_factor=0.1, by_epoch=False, end=50),
    dict(type='CosineAnnealingLR', by_epoch=False),
]
default_hooks = dict(checkpoint=dict(save_best=None, rule='greater'))
