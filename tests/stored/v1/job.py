# The job that wrote iter_2.pth, on tests.support.write_identities('people').
pipeline = [dict(type='LoadImages'), dict(type='PackBatch')]
train_dataloader = dict(
    dataset=dict(
        type='ReIDDataset',
        data_root='people',
        split='train',
        triplet_sampler=dict(num_ids=4, ins_per_id=2),
        pipeline=pipeline,
    )
)
model = dict(
    type='ReIDModel', backbone=dict(type='ConvNet', widths=(4,), pools=(2,)), num_classes='auto'
)
optim_wrapper = dict(optimizer=dict(type='Adam', lr=0.01))
param_scheduler = [dict(type='CosineAnnealingLR', by_epoch=False)]
train_cfg = dict(by_epoch=False, max_iters=4)
randomness = dict(seed=0)
default_hooks = dict(checkpoint=dict(type='CheckpointHook', by_epoch=False, interval=2))
