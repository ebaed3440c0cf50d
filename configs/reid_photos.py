# Who is this? Re-identification of your own photographs on a CPU: give --data-root.
_base_ = ['_base_/photos.py']

dataset = dict(type='ReIDDataset', data_root='data/photos')
train_dataloader = dict(dataset=dataset)
val_dataloader = dict(dataset=dataset)
test_dataloader = dict(dataset=dataset)
val_evaluator = dict(type='ReIDMetric', rerank=True)
test_evaluator = val_evaluator

model = dict(type='PhotoReID')
