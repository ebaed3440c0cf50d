# A small convolutional net on PatchCamelyon. It has been run on generated patches only, so the
# settings are a starting point. The first start downloads about 7 GB.
_base_ = ['_base_/runtime.py']

pack = [dict(type='PackBatch')]

train_dataloader = dict(
    global_batch_size=64,
    num_workers='auto',
    dataset=dict(
        type='PCAM',
        data_root='data/pcam',
        split='train',
        # Tissue has no up or left: these two give all eight symmetries of the square.
        pipeline=[dict(type='RandomFlipImages'), dict(type='RandomQuarterTurn'), *pack],
    ),
)
val_dataloader = dict(
    batch_size=128, dataset=dict(type='PCAM', data_root='data/pcam', split='val', pipeline=pack)
)
test_dataloader = dict(
    batch_size=128, dataset=dict(type='PCAM', data_root='data/pcam', split='test', pipeline=pack)
)
val_evaluator = dict(type='ClassificationMetric')
test_evaluator = val_evaluator

model = dict(
    type='Classifier',
    data_preprocessor=dict(type='ImagePreprocessor', mean=128, std=64),
    # The label is about the central third, which the 3×3 grid keeps apart from the rest.
    backbone=dict(type='ConvNet', widths=(16, 32, 64, 128), grid=3, dropout=0.2),
    num_classes='auto',
)

train_cfg = dict(by_epoch=True, max_epochs=10, val_interval=1)
optim_wrapper = dict(optimizer=dict(type='AdamW', lr=1e-3, weight_decay=0.05))
param_scheduler = [dict(type='CosineAnnealingLR', by_epoch=False)]
default_hooks = dict(checkpoint=dict(save_best='auc', rule='greater'))
