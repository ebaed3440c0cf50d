# LeNet-5 on MNIST. It has no val split, so the test split is scored once, at the end.
_base_ = ['_base_/runtime.py']

train_dataloader = dict(
    num_workers='auto',
    global_batch_size=128,
    dataset=dict(
        type='MNIST',
        data_root='data/mnist',
        split='train',
        pipeline=[
            dict(type='RandomAffineImages', degrees=10, translate=0.07, scale=0.1),
            dict(type='PackBatch'),
        ],
    ),
)
val_dataloader = dict(
    num_workers='auto',
    batch_size=256,
    dataset=dict(
        type='MNIST', data_root='data/mnist', split='test', pipeline=[dict(type='PackBatch')]
    ),
)
test_dataloader = val_dataloader
val_evaluator = dict(type='ClassificationMetric')
test_evaluator = val_evaluator

model = dict(
    type='Classifier',
    data_preprocessor=dict(type='ImagePreprocessor', mean=33, std=78),
    backbone=dict(type='LeNet5'),
    num_classes='auto',
    label_smoothing=0.05,
)

train_cfg = dict(by_epoch=True, max_epochs=8)
optim_wrapper = dict(optimizer=dict(type='AdamW', lr=5e-3, weight_decay=0.05, fused=True))
param_scheduler = [
    dict(type='LinearLR', start_factor=0.05, by_epoch=False, end=300),
    dict(type='CosineAnnealingLR', by_epoch=False),
]
default_hooks = dict(logger=dict(interval=200), checkpoint=dict(interval=1000))
