"""Folders as public sets and studios lay them out. Each instrument is a tone of its own."""

import json
import logging
import shutil

import numpy as np
import pytest
import yaml

from mmdata_ext.catalog.songs import holds_songs, recognise_stems
from mmdata_ext.datasets import MUSDB18, StemDataset
from mmdata_ext.datasets.stems.packing import pack_stems
from mmdata_ext.errors import ConfigError, DataError, MissingFileError
from mmdata_ext.evaluation import SDRMetric
from mmdata_ext.stream import Stream
from tests.audio_support import noise, sine, write_h5, write_stem
from tests.support import assert_batches_equal, write_identities

RATE = 2000
HERTZ = dict(b=60, d=130, o=210, v=340, p=450, g=570, h=690)
FOUR = dict(bass='b', drums='d', other='o', vocals='v')
THREE = dict(bass='b', drums='d', vocals='v')
TRAIN, TEST = ['ash', 'beech', 'cedar'], ['dogwood', 'elm']
ALL = TRAIN + TEST


def tones(letters, seconds=1):
    waves = (sine(HERTZ[letter], seconds, RATE, 0.1, 1) for letter in letters)
    return sum(waves, sine(0, seconds, RATE, channels=1))


def lay_out(root, pattern, stems, train='train', test='test'):
    for song in ALL:
        for stem, letters in stems.items():
            path = pattern.format(split=train if song in TRAIN else test, song=song, stem=stem)
            write_stem(root / path, tones(letters), RATE)
    return root


def letters_in(audio):
    """The tones in one second, each as many times as it was added."""
    levels = np.abs(np.fft.rfft(audio[0, :RATE])) * 2 / RATE / 0.1
    return ''.join(letter * round(levels[hertz]) for letter, hertz in HERTZ.items())


def heard(root, split, **kwargs):
    """For each song of the split, the tones of each source."""
    songs = StemDataset(root, split, test_mode=True, context_seconds=0, **kwargs)
    items = (songs[index] for index in range(len(songs)))
    return {i['song']: {name: letters_in(i[name]) for name in songs.sources} for i in items}


def warnings(log):
    return [record.getMessage() for record in log.records if record.levelno >= logging.WARNING]


PLAIN = '{split}/{song}/{stem}.wav'
WITH_SPLITS = {
    'mix': (PLAIN, dict(music='p', sfx='d', speech='v'), dict(mix='pdv')),
    'capitals': (PLAIN, {k.title(): v for k, v in FOUR.items()}, dict(Mixture='bdov')),
    'linear mix': (PLAIN, FOUR, dict(mixture='bdov', linear_mix='bdov', accompaniment='bdo')),
    'instrumental': (PLAIN, FOUR, dict(instrumental='bdo')),
    'several sums': (PLAIN, FOUR, {'no_vocals': 'bdo', 'Full Mix': 'bdov', 'master': 'bdov'}),
    'a sum with no telling name': (PLAIN, THREE, dict(zzz='bd')),
    'a copy of the only instrument': (PLAIN, dict(guitar='g', vocals='v'), dict(karaoke='g')),
    'an instrumental that is a source': (
        PLAIN,
        dict(instrumental='bd', voice='v'),
        dict(mix='bdv'),
    ),
    'a mix that is a source': (PLAIN, dict(mix='bd', voice='v'), {}),
    'nested': ('musdb18hq/' + PLAIN, FOUR, dict(mixture='bdov')),
    'nested twice': ('download/v2/' + PLAIN, dict(x='b', y='d'), {}),
    'the song in each name': ('{split}/{song}/Band - {song} ({stem}).flac', THREE, dict(Mix='bdv')),
    'flat': ('{split}/{song}_{stem}.wav', THREE, dict(mixture='bdv')),
    'a folder a source': ('{split}/{stem}/{song}.wav', dict(s1='b', s2='d'), dict(mix_clean='bd')),
    'sources above splits': ('{stem}/{split}/{song}.wav', THREE, {}),
}


@pytest.mark.parametrize(('pattern', 'sources', 'sums'), WITH_SPLITS.values(), ids=WITH_SPLITS)
def test_sources_and_splits(tmp_path, log, pattern, sources, sums):
    lay_out(tmp_path, pattern, sources | sums)
    assert heard(tmp_path, 'train') == dict.fromkeys(TRAIN, sources)
    assert heard(tmp_path, 'test') == dict.fromkeys(TEST, sources)
    assert not warnings(log)


@pytest.mark.parametrize(
    ('train', 'test'),
    [('train', 'valid'), ('Training', 'DEV'), ('tr', 'tt'), ('train-100', 'test'), ('Dev', 'Test')],
)
def test_names_of_split_folders(tmp_path, train, test):
    lay_out(tmp_path, PLAIN, dict(a='b', b='d'), train, test)
    assert [list(heard(tmp_path, split)) for split in ('train', 'test', test)] == [
        TRAIN,
        TEST,
        TEST,
    ]


@pytest.mark.parametrize('name', ['{song}', '{song} 24bit'])
def test_a_sum_that_is_named_after_its_song(tmp_path, log, name):
    lay_out(tmp_path, PLAIN.replace('{split}', 'train'), THREE)
    lay_out(tmp_path, f'train/{{song}}/{name}.wav', dict(whole='bdv'))
    assert heard(tmp_path, 'train') == dict.fromkeys(ALL, THREE)
    (tmp_path / 'test').mkdir()
    (tmp_path / 'train/elm').rename(tmp_path / 'test/elm')
    assert heard(tmp_path, 'test') == dict(elm=THREE)
    assert not warnings(log)


def test_stems_that_are_only_numbered_raise_a_doubt(tmp_path, log):
    StemDataset(lay_out(tmp_path, '{split}/{song}/stems/{stem}.wav', dict(S00='b', S01='d')))
    assert 'only numbered' in warnings(log)[0]


def test_songs_that_sound_like_splits_are_songs(tmp_path):
    for song in ('Night Train', 'Test Drive', 'Evaluation', 'ash'):
        write_stem(tmp_path / song / 'a.wav', tones('b'), RATE)
    assert len(heard(tmp_path, None)) == 4


def test_one_line_says_what_was_recognised(tmp_path, log):
    StemDataset(lay_out(tmp_path, PLAIN, FOUR | dict(instrumental='bdo')), 'train')
    (line,) = [record.getMessage() for record in log.records]
    for part in ("layout='{song}/{source}'", '3 of its 5 songs', 'sums: instrumental', 'Overrule'):
        assert part in line


@pytest.mark.parametrize(
    'pattern', ['{stem}/{song}.wav', 'set/{stem}/{stem}_{song}.ogg', '{stem}/band/{song}.flac']
)
def test_a_folder_for_each_source(tmp_path, pattern):
    lay_out(tmp_path, pattern, THREE)
    train, test = heard(tmp_path, 'train'), heard(tmp_path, 'test')
    assert (len(train), len(test)) == (4, 1)
    assert {name.rpartition('/')[2]: own for name, own in (train | test).items()} == dict.fromkeys(
        ALL, THREE
    )


def test_sources_tell_which_level_is_which(tmp_path, log):
    lay_out(tmp_path, '{stem}/{song}.wav', dict(oud='g', riq='d'))
    assert heard(tmp_path, None, sources=['oud', 'riq'])['elm'] == dict(oud='g', riq='d')
    assert not warnings(log)
    assert list(heard(tmp_path, None)) == ['oud', 'riq']
    assert "layout='{source}/{song}'" in warnings(log)[0]


def write_clips(root, pattern, **counts):
    for source, count in counts.items():
        for take in range(count):
            audio = tones({'speech': 'v', 'noise': 'd'}.get(source) or FOUR[source], 1 + take % 2)
            write_stem(root / pattern.format(source=source, take=f'{count}{take}'), audio, RATE)


def drawn(dataset):
    batch = Stream(dataset, 4)[0]
    return {name: set(map(letters_in, batch[name])) for name in dataset.sources}


@pytest.mark.parametrize(
    'pattern', ['train/{source}/take{take}.wav', 'x/{source}/{take}/a{take}.wav']
)
@pytest.mark.parametrize('remix', [True, False])
def test_unrelated_clips_in_a_folder_for_each_source(tmp_path, pattern, remix):
    write_clips(tmp_path, pattern, bass=2, drums=3, vocals=4)
    dataset = StemDataset(tmp_path, 'train', segment_seconds=1, remix=remix, num_segments=8)
    assert drawn(dataset) == dict(bass={'b'}, drums={'d'}, vocals={'v'})


def test_speech_and_noise_from_two_flat_folders(tmp_path):
    write_clips(tmp_path, '{source} files/p{take}.wav', speech=10, noise=5)
    sources = {name: dict(data_root=tmp_path / f'{name} files') for name in ('speech', 'noise')}
    train = StemDataset(split='train', sources=sources, segment_seconds=1)
    assert drawn(train) == dict(speech={'v'}, noise={'d'})
    test = heard('', 'test', sources=sources)
    assert list(test.values()) == [dict(speech='v', noise='d')] * 2
    held = {clip for name in test for clip in name.split(' + ')}
    trained_on = {song.name for song, _ in train.needed_stems()}
    assert (len(held), len(trained_on), len(held | trained_on)) == (3, 12, 15)


def test_a_misspelt_stem_is_not_taken_for_clips(tmp_path):
    lay_out(tmp_path, PLAIN, THREE)
    with pytest.raises(DataError, match='no stem "vocal"'):
        StemDataset(sources=dict(vocal=dict(data_root=tmp_path)))


def test_noise_clips_go_with_songs(tmp_path):
    lay_out(tmp_path / 'songs', PLAIN, THREE)
    write_clips(tmp_path, '{source}/{take}.wav', noise=1)
    sources = dict(vocals='vocals', noise=dict(data_root='../noise', split=None))
    found = heard(tmp_path / 'songs', 'test', sources=sources)
    assert found == {song: dict(vocals='v', noise='d') for song in TEST}


@pytest.mark.parametrize('suffix', ['wav', 'flac'])
def test_slakh(tmp_path, log, suffix):
    parts = [('Bass', 'b'), ('Guitar', 'g'), ('Strings', 'p'), ('Strings (continued)', 'h')]
    for number, split in enumerate(['train', 'train', 'validation', 'test', 'omitted']):
        track, stems = tmp_path / f'slakh2100/{split}/Track{number:05}', {}
        for index, (name, letter) in enumerate(parts[number:] + parts[:number]):
            write_stem(track / f'stems/S{index:02}.{suffix}', tones(letter), RATE)
            stems[f'S{index:02}'] = dict(inst_class=name)
        write_stem(track / f'mix.{suffix}', tones('bgph'), RATE)
        stems['S09'] = dict(inst_class='Organ', audio_rendered=False)
        (track / 'metadata.yaml').write_text(yaml.dump(dict(stems=stems)))
    expected = dict(bass='b', guitar='g', strings='ph')
    assert heard(tmp_path, 'train') == dict.fromkeys(['Track00000', 'Track00001'], expected)
    assert heard(tmp_path, 'test') == {'Track00003': expected}
    assert all('5 audio files' in text and 'omitted' in text for text in warnings(log))
    assert warnings(log)
    metadata = tmp_path / 'slakh2100/test/Track00003/metadata.yaml'
    for text, message in [('stems: {}', 'does not list'), ('stems: [', 'Expected YAML')]:
        metadata.write_text(text)
        with pytest.raises(DataError, match=f'Track00003.*{message}'):
            heard(tmp_path, 'test')


@pytest.mark.parametrize('wrapper', ['', 'V1/Audio'])
def test_medleydb(tmp_path, wrapper):
    for turn, song in enumerate(f'Band_{name}' for name in ALL):
        folder, stems = tmp_path / wrapper / song, {}
        for number, (name, letter) in enumerate(
            [('piano', 'p'), ('fx/noise', 'v')][:: (-1) ** turn]
        ):
            write_stem(folder / f'{song}_STEMS/{song}_STEM_0{number}.wav', tones(letter), RATE)
            write_stem(folder / f'{song}_RAW/{song}_RAW_0{number}_01.wav', tones('h'), RATE)
            stems[f'S0{number}'] = dict(instrument=name)
        write_stem(folder / f'{song}_MIX.wav', tones('pv'), RATE)
        (folder / f'{song}_METADATA.yaml').write_text(yaml.dump(dict(stems=stems)))
    assert list(heard(tmp_path, 'train').values()) == [{'fx noise': 'v', 'piano': 'p'}] * 4


@pytest.mark.parametrize('names', [('bass', 'guitar'), ('oud', 'qanun')])
def test_moisesdb(tmp_path, names):
    for song in ALL:
        for source, letter in zip([*names, names[1]], 'bgh'):
            write_stem(tmp_path / f'v0.1/{song}/{source}/{song}-{letter}.wav', tones(letter), RATE)
        (tmp_path / f'v0.1/{song}/data.json').write_text(json.dumps(dict(song=song)))
    assert list(heard(tmp_path, 'train').values()) == [dict(zip(names, ['b', 'gh']))] * 4


@pytest.mark.parametrize(
    ('stems', 'mixture', 'train'),
    [
        ('Sources/{split}/{song}/{stem}.wav', 'Mixtures/{split}/{song}/{stem}.wav', 'Dev'),
        ('DSD/sources/{split}/{song}/{stem}.wav', 'DSD/mixes/{split}/{song}/{stem}.wav', 'train'),
        ('{split}/{song}/Stems/{stem}.wav', PLAIN, 'train'),
    ],
)
def test_mixtures_apart_from_their_stems(tmp_path, log, stems, mixture, train):
    lay_out(tmp_path, stems, FOUR, train, 'Test')
    lay_out(tmp_path, mixture, dict(mixture='bdov'), train, 'Test')
    assert heard(tmp_path, 'train') == dict.fromkeys(TRAIN, FOUR)
    assert heard(tmp_path, 'test') == dict.fromkeys(TEST, FOUR)
    assert not warnings(log)


@pytest.mark.parametrize(('name', 'wrong'), [('mixture', 'bdovp'), ('MIX', 'bdo')])
@pytest.mark.parametrize('sources', [None, ['vocals', 'accompaniment']])
def test_a_mixture_that_is_not_the_sum_is_named(tmp_path, log, name, wrong, sources):
    lay_out(tmp_path, PLAIN, FOUR | {name: 'bdov'})
    write_stem(tmp_path / f'test/elm/{name}.wav', tones(wrong), RATE)
    assert letters_in(StemDataset(tmp_path, 'test', sources)[0]['mixture']) == 'bdov'
    (message,) = warnings(log)
    assert 'mixture' in message and [song for song in ALL if song in message] == ['elm']


def test_a_sum_is_known_though_it_is_delayed_and_louder(tmp_path, log):
    parts = [noise(seed, 6000, 1) / 99999 for seed in range(3)]
    stems = dict(zip('abc', parts), instrumental=1.4 * np.roll(parts[0] + parts[1], 50))
    for stem, audio in stems.items():
        write_stem(tmp_path / f'song/{stem}.wav', audio, RATE)
    assert StemDataset(tmp_path).sources == ['a', 'b', 'c']
    write_stem(tmp_path / 'song/instrumental.wav', parts[0] + noise(9, 6000, 1) / 99999, RATE)
    assert 'instrumental' in StemDataset(tmp_path).sources
    assert 'Much of instrumental' in warnings(log)[0]


def test_a_lacking_stem_is_silence_only_if_sources_were_inferred(tmp_path, log):
    lay_out(tmp_path, PLAIN, THREE)
    for name in ('train/ash/bass', 'train/beech/bass', 'test/elm/drums'):
        (tmp_path / f'{name}.wav').unlink()
    (tmp_path / 'train/ash/vocals.wav').rename(tmp_path / 'train/ash/VOCALS.wav')
    found = heard(tmp_path, 'train')
    assert found == {**dict.fromkeys(TRAIN[:2], THREE | dict(bass='')), 'cedar': THREE}
    (message,) = warnings(log)
    assert '2 lack bass' in message
    shifted = StemDataset(tmp_path, pipeline=[dict(type='RandomPitchShift')], num_segments=20)
    assert {bool(audio.any()) for audio in Stream(shifted, 20)[0]['bass']} == {True, False}
    with pytest.raises(DataError, match=r'"ash".*no stem "bass"'):
        StemDataset(tmp_path, sources=list(THREE))


@pytest.mark.parametrize('empty', ['zeros', 'missing'])
def test_a_song_without_vocals_does_not_lower_their_sdr(tmp_path, empty):
    lay_out(tmp_path, PLAIN, dict(guitar='g', vocals='v'))
    write_stem(path := tmp_path / 'test/elm/vocals.wav', tones(''), RATE)
    if empty == 'missing':
        path.unlink()
    songs = StemDataset(tmp_path, test_mode=True, segment_seconds=1, context_seconds=0)
    metric = SDRMetric()
    for chunk in (songs[0], songs[1]):
        estimates = {name: chunk[name] + tones('h') / 10 for name in songs.sources}
        metric.process(None, [{**chunk, 'estimates': estimates}])
    assert list(metric.evaluate(2).values()) == pytest.approx([20] * 5, abs=0.01)


@pytest.mark.parametrize(
    ('pattern', 'layout'),
    [
        ('{song}/export/{split}-07 {stem}.wav', '{song}/export/{split}-{n:d} {source}.wav'),
        ('{stem}_{split}set_wav/{song}.wav', '{source}_{split}_wav/{song}'),
        ('{split}/{song}/final/{stem}_v2.wav', '{song}/final/{source}_v2'),
    ],
)
def test_a_layout_of_ones_own(tmp_path, pattern, layout):
    lay_out(tmp_path, pattern, THREE)
    assert heard(tmp_path, 'test', layout=layout) == dict.fromkeys(TEST, THREE)


@pytest.mark.parametrize(
    ('layout', 'message'),
    [
        ('slak', 'Did you mean "slakh"'),
        ('{song}/stems/{source}', 'fits no audio file'),
        ('{song}/*', 'needs the field {source}'),
        ('*/{song}/{source}', 'for the same stem of one song'),
    ],
)
def test_a_wrong_layout(tmp_path, layout, message):
    lay_out(tmp_path, '{song}/take/{stem}.wav', THREE)
    with pytest.raises((ConfigError, DataError), match=message):
        StemDataset(tmp_path, layout=layout)


@pytest.mark.parametrize(
    ('pattern', 'other'),
    [('{stem}/{song}{stem}.wav', '{source}/**'), ('{stem}/{song}001.wav', '{source}/{song}')],
)
def test_an_ambiguous_folder_shows_each_reading(tmp_path, pattern, other):
    lay_out(tmp_path, pattern, dict(oud='g', riq='d'))
    with pytest.raises(DataError) as caught:
        StemDataset(tmp_path)
    assert all(f'layout={text!r}' in str(caught.value) for text in ('{song}/{source}', other))
    assert list(heard(tmp_path, None, layout=other).values()) == [dict(oud='g', riq='d')] * 5


def names_by_split(root, **kwargs):
    datasets = [StemDataset(root, s, lazy_init=True, **kwargs) for s in ('train', 'val', 'test')]
    return [{song.name for song, _ in dataset.needed_stems()} for dataset in datasets]


def touch_songs(root, count):
    """Splitting reads names only."""
    for number in range(count):
        (folder := root / f'artist{number % 10} - song {number}').mkdir(parents=True, exist_ok=True)
        (folder / 'vocals.wav').touch()


def test_made_splits_are_disjoint_and_stay_when_songs_are_added(tmp_path):
    touch_songs(tmp_path, 60)
    before = names_by_split(tmp_path, val_share=0.2, test_share=0.2)
    assert sum(map(len, before)) == len(set.union(*before)) == 60 and min(map(len, before)) > 5
    touch_songs(tmp_path, 90)
    after = names_by_split(tmp_path, val_share=0.2, test_share=0.2)
    assert all(old < new for old, new in zip(before, after))


@pytest.mark.parametrize('folders', [[''], ['train', 'test'], ['train', 'valid']])
def test_folds_never_touch_the_test_songs(tmp_path, folders):
    for folder in folders:
        touch_songs(tmp_path / folder, 20)
    plain = StemDataset(tmp_path, 'test', lazy_init=True)
    test = {song.path for song, _ in plain.needed_stems()}
    validated = []
    for k in range(3):
        parts = [
            StemDataset(tmp_path, s, fold=(k, 3), lazy_init=True) for s in ('train', 'val', 'test')
        ]
        train, val, own_test = ({song.path for song, _ in part.needed_stems()} for part in parts)
        assert own_test == test and not (train & val or train & test or val & test)
        validated += val
    assert sorted(validated) == sorted(train | val)


@pytest.mark.parametrize(
    'arguments',
    [dict(group_by='{who} - *'), dict(layout='{who} - {song}/{source}', group_by='who')],
)
def test_a_group_stays_on_one_side(tmp_path, arguments):
    touch_songs(tmp_path, 50)
    splits = names_by_split(tmp_path, val_share=0.2, **arguments)
    assert sum(len({name[:7] for name in names}) for names in splits) == 10
    assert sum(map(len, splits)) == 50


def test_groups_across_split_folders_and_a_split_that_is_not_there(tmp_path, log):
    lay_out(tmp_path, '{split}/Band - {song}/{stem}.wav', THREE)
    StemDataset(tmp_path, group_by='{artist} - *')
    assert 'several split folders' in warnings(log)[0]
    with pytest.raises(MissingFileError, match='val_share'):
        StemDataset(tmp_path, 'val')
    with pytest.raises(ConfigError, match='finds no group'):
        StemDataset(tmp_path, group_by='artist')


def test_musdb18_one_folder_down(tmp_path):
    lay_out(tmp_path, 'musdb18hq/' + PLAIN, FOUR)
    songs = MUSDB18(tmp_path, sample_rate=RATE, test_mode=True)
    assert Stream(songs, 9)[0]['song'] == TEST


@pytest.mark.parametrize('form', ['zip', 'tar'])
def test_an_archive_gives_the_batches_of_its_folder(tmp_path, form):
    root = lay_out(tmp_path / 'songs', '{split}/{song}/{stem}.flac', THREE | dict(mix='bdv'))
    write_h5(
        root / 'train/packed.h5', RATE, **{s: noise(n, channels=1) for n, s in enumerate(THREE)}
    )
    archive = shutil.make_archive(tmp_path / 'songs', form, tmp_path, 'songs')
    folder, packed = (StemDataset(place, 'train', segment_seconds=0.5) for place in (root, archive))
    assert_batches_equal(Stream(folder, 8)[0], Stream(packed, 8)[0])
    assert folder.fingerprint() == packed.fingerprint()


def test_packs_of_any_layout_read_back_alike(tmp_path):
    root = lay_out(tmp_path / 'in', '{stem}/{split}/{song}.wav', THREE | dict(instrumental='bd'))
    assert pack_stems(root, tmp_path / 'out').endswith('stems: bass, drums, vocals')
    assert sorted(path.name for path in (tmp_path / 'out').iterdir()) == ['test', 'train']
    assert heard(tmp_path / 'out', 'test') == dict.fromkeys(TEST, THREE)


def test_a_folder_is_recognised_as_stems_or_not(tmp_path):
    root = str(lay_out(tmp_path / 'songs', '{split}/{stem}/{song}.wav', THREE))
    phrase, config = recognise_stems(root)
    assert phrase == '5 songs (3 train, 2 test) with the stems bass, drums, vocals'
    assert config == dict(type='StemDataset', data_root=root, layout='{source}/{song}')
    assert holds_songs(write_h5(tmp_path / 'packs/a.h5', a=noise(0)).parent)
    assert not holds_songs(write_h5(tmp_path / 'x/a.h5', x=np.zeros((4, 8, 8), np.uint8)).parent)
    assert recognise_stems(str(write_identities(tmp_path / 'people', 2, 2))) is None


def test_real_songs_raise_no_doubt(real_data, log):
    songs = StemDataset(real_data / 'musdb18-sample')
    assert songs.sources == ['bass', 'drums', 'other', 'vocals']
    assert not [message for message in warnings(log) if 'full scale' not in message]
