# What is this? Classification of your own photographs on a CPU: give --data-root.
_base_ = ['_base_/photos.py']

# Cross-validation needs no val split, so none is taken from the training pictures.
dataset = dict(type='ClassificationDataset', data_root='data/photos', val_share=0)
train_dataloader = dict(dataset=dataset)
val_dataloader = dict(dataset=dataset)
test_dataloader = dict(dataset=dataset)
val_evaluator = dict(type='ClassificationMetric')
test_evaluator = val_evaluator

model = dict(type='PhotoClassifier', num_classes='auto')
