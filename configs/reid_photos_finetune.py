# Go on from reid_photos, and fine-tune the backbone's last layers under the fitted head. This is
# for a GPU and thousands of photographs: the settings are a starting point.
_base_ = ['reid_photos.py']

load_from = 'work_dirs/reid_photos'

train_dataloader = dict(
    batch_size=None,
    dataset=dict(
        triplet_sampler=dict(num_ids=8, ins_per_id=4),  # the global batch: 32 images
        pipeline=[
            dict(type='LoadImages'),
            dict(
                type='RandomResizedCropImages',
                height='auto',
                width='auto',
                scale=(0.6, 1.0),
                ratio=(0.6, 1.67),
            ),
            dict(type='RandomColorJitter', brightness=0.2, contrast=0.15),
            dict(type='RandomEraseImages', prob=0.5, area=(0.02, 0.2)),
            dict(type='PackBatch'),
        ],
    ),
)

model = dict(backbone=dict(frozen_stages=9))  # with a batch-hard triplet loss
find_unused_parameters = True  # such as the norm after the last layer

train_cfg = dict(_delete_=True, by_epoch=False, max_iters=1000, val_interval=1000000)
optim_wrapper = dict(optimizer=dict(type='AdamW', lr=1e-5, weight_decay=0.05))
param_scheduler = [dict(type='CosineAnnealingLR', by_epoch=False)]
custom_hooks = []  # features of weights that change are not worth keeping
default_hooks = dict(logger=dict(interval=10))
