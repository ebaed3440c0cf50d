# What reid_photos and classify_photos share: a frozen, pretrained backbone, and a head that is
# fitted in closed form. They need the "photos" extra, and fetch 88 MB of weights once.
_base_ = ['runtime.py']

pipeline = [
    dict(type='LoadImages', at_least='auto'),
    dict(type='ResizeImages', height='auto', width='auto'),  # the backbone's input_size
    dict(type='PackBatch'),
]
train_dataloader = dict(
    batch_size=16, num_workers='auto', dataset=dict(split='train', pipeline=pipeline)
)
val_dataloader = dict(
    batch_size=16, num_workers='auto', dataset=dict(split='val', pipeline=pipeline)
)
test_dataloader = dict(
    batch_size=16, num_workers='auto', dataset=dict(split='test', pipeline=pipeline)
)

# Layers 3, 6, 9 and 12 are pooled. The weights bring their mean and std, and with
# input_size=None their size of 224, which takes twice as long.
model = dict(backbone=dict(type='HubBackbone', name='facebook/dinov2-small', input_size=168))

# Every setting is chosen on the training split. The test split is only scored, once, at the end.
train_cfg = dict(type='FitHeadLoop')
custom_hooks = [dict(type='FeatureCacheHook')]
default_hooks = dict(logger=dict(interval=1000000))
