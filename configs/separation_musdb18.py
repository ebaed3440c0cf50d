# Vocals and accompaniment on MUSDB18 or MUSDB18-HQ, with mix-audio augmentation. Sized for a GPU.
_base_ = ['separation_stems.py']

musdb = dict(type='MUSDB18', data_root='data/musdb18', sources=['vocals', 'accompaniment'])
songs = dict(**musdb, test_mode=True, segment_seconds=10, pipeline=[dict(type='PackAudio')])

train_dataloader = dict(
    batch_size=16,
    num_workers='auto',
    dataset=dict(
        **musdb,
        segment_seconds=3,
        mix_audio=dict(vocals=2, accompaniment=2),
        pipeline=[
            dict(type='RandomPitchShift', semitones=dict(vocals=4)),
            dict(type='RandomGain', db=6),
            dict(type='RandomChannelSwap'),
            dict(type='PackAudio'),
        ],
    ),
)
val_dataloader = dict(dataset=dict(**songs, split='val'))
test_dataloader = dict(dataset=dict(**songs, split='test'))

model = dict(bands=512, widths=(32, 64, 96, 128, 192), centre=False, noise=0)

train_cfg = dict(max_iters=100_000, val_interval=5000)
optim_wrapper = dict(optimizer=dict(lr=1e-3))
default_hooks = dict(checkpoint=dict(interval=1000, save_best='sdr', rule='greater'))
