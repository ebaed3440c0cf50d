# The job that wrote made_split.pth here and in v2, on tests.support.write_identities('people', 14).
_base_ = ['job.py']

steps = [
    dict(type='LoadImages'),
    dict(type='ResizeImages', height=16, width=8),
    dict(type='PackBatch'),
]
val_dataloader = test_dataloader = dict(
    batch_size=8, dataset=dict(type='ReIDDataset', data_root='people', split='test', pipeline=steps)
)
val_evaluator = test_evaluator = dict(type='ReIDMetric', intervals=False)
val_cfg = test_cfg = dict()
