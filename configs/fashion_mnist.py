# A three-layer convolutional net on Fashion-MNIST.
_base_ = ['mnist.py']

train_dataloader = dict(
    dataset=dict(
        type='FashionMNIST',
        data_root='data/fashion-mnist',
        pipeline=[dict(type='RandomFlipImages'), dict(type='PackBatch')],
    )
)
val_dataloader = dict(dataset=dict(type='FashionMNIST', data_root='data/fashion-mnist'))
test_dataloader = val_dataloader

model = dict(
    data_preprocessor=dict(mean=73, std=90),
    backbone=dict(
        type='ConvNet', in_channels=1, widths=(32, 64, 64), pools=(2, 2, 1), grid=7, dropout=0.3
    ),
)

train_cfg = dict(max_epochs=6)
optim_wrapper = dict(optimizer=dict(lr=4e-3))
default_hooks = dict(checkpoint=dict(interval=500))
