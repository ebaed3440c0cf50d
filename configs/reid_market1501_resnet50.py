# The Bag of Tricks recipe (Luo et al. 2019) for Market-1501. It needs a GPU, and the "hub" extra
# for the ImageNet weights. Only a few steps of it have been run, so no accuracy is claimed.
_base_ = ['_base_/runtime.py']

load = [dict(type='LoadImages'), dict(type='ResizeImages', height=256, width=128)]

train_dataloader = dict(
    num_workers='auto',
    dataset=dict(
        type='ReIDDataset',
        data_root='data/market1501',
        split='train',
        triplet_sampler=dict(num_ids=16, ins_per_id=4),
        cache='auto',
        pipeline=[
            *load,
            dict(type='RandomFlipImages'),
            dict(type='RandomPadCrop', padding=10),
            dict(type='RandomEraseImages', prob=0.5),
            dict(type='PackBatch'),
        ],
    ),
)
val_dataloader = dict(
    batch_size=128,
    num_workers='auto',
    dataset=dict(
        type='ReIDDataset',
        data_root='data/market1501',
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
    data_preprocessor=dict(
        type='ImagePreprocessor', mean=(123.675, 116.28, 103.53), std=(58.395, 57.12, 57.375)
    ),
    # torchvision's ImageNet weights.
    backbone=dict(type='ResNet', depth=50, last_stride=1, pretrained='hf://timm/resnet50.tv_in1k'),
    num_classes='auto',
    triplet=dict(margin=0.3),
    label_smoothing=0.1,
)

train_cfg = dict(by_epoch=True, max_epochs=120, val_interval=10)
optim_wrapper = dict(optimizer=dict(type='Adam', lr=3.5e-4, weight_decay=5e-4))
param_scheduler = [
    dict(type='LinearLR', start_factor=0.01, end=11),  # the full rate after ten epochs
    dict(type='MultiStepLR', milestones=[40, 70], gamma=0.1),
]
# The last checkpoint is the result. With save_best='mAP', data with no val gives one from train.
default_hooks = dict(checkpoint=dict(save_best=None, rule='greater'))
