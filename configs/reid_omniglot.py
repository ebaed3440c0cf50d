# Re-identification on real handwriting. It trains on the five alphabets of Omniglot's small1, and
# is evaluated on the three of small2 that it has not seen: drawers 1 to 4 query the other 16.
_base_ = ['_base_/runtime.py']

load = [dict(type='LoadImages', color='gray'), dict(type='ResizeImages', height=32, width=32)]

train_dataloader = dict(
    num_workers='auto',
    dataset=dict(
        type='Omniglot',
        data_root='data/omniglot',
        subset='images_background_small1',
        split='train',
        orientations=8,  # turned and mirrored characters are identities of their own
        triplet_sampler=dict(num_ids=32, ins_per_id=2),
        cache='auto',
        pipeline=[
            *load,
            dict(
                type='RandomAffineImages',
                degrees=15,
                translate=0.08,
                scale=0.2,
                shear=15,
                stretch=0.25,
                fill=255,
            ),
            dict(type='PackBatch'),
        ],
    ),
)
# There is no val split, so the test is scored once, at the end.
val_dataloader = dict(
    num_workers='auto',
    batch_size=128,
    dataset=dict(
        type='Omniglot',
        data_root='data/omniglot',
        subset='images_background_small2',
        exclude='images_background_small1',
        split='test',
        query_drawers=4,
        cache='auto',
        pipeline=[*load, dict(type='PackBatch')],
    ),
)
test_dataloader = val_dataloader
val_evaluator = dict(type='ReIDMetric')
test_evaluator = val_evaluator

model = dict(
    type='ReIDModel',
    # The paper becomes 0, like the convolutions' padding.
    data_preprocessor=dict(type='ImagePreprocessor', mean=255, std=64),
    backbone=dict(
        type='ConvNet',
        in_channels=1,
        widths=(24, 48, 64, 96, 128, 128),
        pools=(2, 2, 1, 2, 1, 2),
        grid=2,
        embedding=128,
    ),
    num_classes='auto',
    triplet=dict(margin=0.3, normalize=True, weight=10),
    orientations=8,  # an embedding joins those of the eight orientations
)

train_cfg = dict(by_epoch=False, max_iters=3000)
optim_wrapper = dict(optimizer=dict(type='AdamW', lr=5e-3, weight_decay=0.2))
param_scheduler = [
    dict(type='LinearLR', start_factor=0.1, by_epoch=False, end=100),
    dict(type='CosineAnnealingLR', by_epoch=False),
]
