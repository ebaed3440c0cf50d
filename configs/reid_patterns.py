# Who is this, by its stripes or spots? Give --data-root, with each photograph cropped to one
# animal. Name the sightings, as in layout='{identity}/{encounter}_*', or backgrounds will match.
_base_ = ['reid_photos.py']

dataset = dict(
    pipeline=[
        dict(type='LoadImages', at_least=448),
        dict(type='ResizeImages', height=448, width=448, shrink='area'),
        dict(type='PackBatch', keep=['ori_shape']),
    ]
)
train_dataloader = dict(dataset=dataset)
val_dataloader = dict(dataset=dataset)
test_dataloader = dict(dataset=dataset)
val_evaluator = dict(rerank=False)
test_evaluator = val_evaluator

model = dict(type='PatternReID')
