# Source separation for any folder of stems: <data root>/{train,test}/<song>/<stem>.wav,
# or another layout that docs/audio.md lists.
# The sources, the sample rate and the channels are those of the training songs.
_base_ = ['_base_/runtime.py']

train_dataloader = dict(
    batch_size=8,
    num_workers='auto',
    dataset=dict(
        type='StemDataset',
        data_root='data/stems',
        split='train',
        segment_seconds=2,
        remix=True,
        pipeline=[
            dict(type='RandomGain', db=9),
            # Or a few songs teach the model how wide each source is, and little else.
            dict(type='RandomStereoWidth', width=(0, 0.5)),
            dict(type='RandomChannelSwap'),
            dict(type='PackAudio'),
        ],
    ),
)
val_dataloader = dict(
    batch_size=2,
    num_workers='auto',
    dataset=dict(
        type='StemDataset',
        data_root='data/stems',
        split='val',  # skipped if the data has none
        test_mode=True,
        segment_seconds=10,
        pipeline=[dict(type='PackAudio')],
    ),
)
test_dataloader = dict(val_dataloader, dataset=dict(val_dataloader['dataset'], split='test'))
val_evaluator = dict(type='SDRMetric')
test_evaluator = val_evaluator

# Small, regularised and briefly trained, which suits a handful of songs. With many more, start
# from the model and schedule of separation_musdb18.py.
model = dict(
    type='MaskSeparator',
    sources='auto',
    sample_rate='auto',
    channels='auto',
    centre=True,
    noise=0.5,
)

train_cfg = dict(by_epoch=False, max_iters=500, val_interval=500)
optim_wrapper = dict(
    optimizer=dict(type='AdamW', lr=6e-3, weight_decay=0.05), clip_grad=dict(max_norm=5)
)
param_scheduler = [
    dict(type='LinearLR', start_factor=0.1, by_epoch=False, end=15),
    dict(type='CosineAnnealingLR', by_epoch=False),
]
