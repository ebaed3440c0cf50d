"""Folders as public sets and studios lay them out. Each instrument is a tone of its own."""

import json
import logging
import shutil

import numpy as np
import pytest
import yaml

from mmdata_ext.annotations.index import FileIndex
from mmdata_ext.datasets import MUSDB18, StemDataset
from mmdata_ext.datasets.stems.packing import pack_stems
from mmdata_ext.detect.songs import holds_songs
from mmdata_ext.errors import ConfigError, DataError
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
    'an instrumental that is a source': (
        PLAIN,
        dict(instrumental='bd', voice='v'),
        dict(mix='bdv'),
    ),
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


@pytest.mark.parametrize(
    ('stems', 'message', 'sources'),
    [
        (dict(S00='b', S01='d', mix='bd'), 'only numbered', ['S00', 'S01']),
        (dict(mix='bd', voice='v'), 'rest of its mixture is missing', ['mix', 'voice']),
        (dict(whole='bv', vocals='v'), 'much of "whole"', ['vocals', 'whole']),
        (dict(s1='b', s2='d', mix_single='bh', mix_clean='bd'), 'much of "mix_sin', ['s1', 's2']),
        (dict(guitar='g', vocals='v', karaoke='gg'), 'much of "karaoke"', ['guitar', 'vocals']),
    ],
)
def test_a_stem_in_doubt_is_a_question(tmp_path, stems, message, sources):
    lay_out(tmp_path, PLAIN, stems)
    with pytest.raises(DataError, match=message) as caught:
        StemDataset(tmp_path)
    assert f'sources={sources}' in str(caught.value)
    assert heard(tmp_path, 'test', sources=sources)['elm'] == {n: stems[n] for n in sources}


def test_a_stem_that_is_a_sum_in_some_songs_only_is_a_question(tmp_path):
    lay_out(tmp_path, PLAIN, dict(instrumental='bd', vocals='v'))
    for stem, letters in (THREE | dict(instrumental='bd')).items():
        write_stem(tmp_path / f'train/yew/{stem}.wav', tones(letters), RATE)
    with pytest.raises(DataError, match='much of "instrumental"'):
        StemDataset(tmp_path, missing_stems='silence')


def test_songs_that_sound_like_splits_are_songs(tmp_path):
    for song in ('Night Train', 'Test Drive', 'Evaluation', 'ash'):
        write_stem(tmp_path / song / 'a.wav', tones('b'), RATE)
    assert len(heard(tmp_path, None)) == 4


def test_the_log_says_what_was_read_and_what_was_not(tmp_path, log):
    lay_out(tmp_path, PLAIN, FOUR | dict(instrumental='bdo'))
    for stray in ('demo/x/bass.wav', 'train/preview.wav'):
        write_stem(tmp_path / stray, tones('h'), RATE)
    assert StemDataset(tmp_path, 'train').spec.left_out == {
        'demo/': 'it lies beside the split folders',
        'train/preview.wav': 'it lies beside the songs',
    }
    for part in ('"{song}/{source}"', 'train 3, test 2', 'sums: "instrumental"', 'preview.wav'):
        assert part in log.text
    assert heard(tmp_path, 'demo', missing_stems='silence') == {
        'x': dict(bass='h', drums='', other='', vocals='')
    }


@pytest.mark.parametrize(
    'pattern', ['{stem}/{song}.wav', 'set/{stem}/{stem}_{song}.ogg', '{stem}/band/{song}.flac']
)
def test_a_folder_for_each_source(tmp_path, pattern):
    lay_out(tmp_path, pattern, THREE)
    train, test = heard(tmp_path, 'train'), heard(tmp_path, 'test')
    assert len(train) + len(test) == 5
    assert {name.rpartition('/')[2]: own for name, own in (train | test).items()} == dict.fromkeys(
        ALL, THREE
    )


def test_sources_tell_which_level_is_which(tmp_path, log):
    lay_out(tmp_path, '{stem}/{song}.wav', dict(oud='g', riq='d'))
    assert heard(tmp_path, None, sources=['oud', 'riq'])['elm'] == dict(oud='g', riq='d')
    assert not warnings(log)
    with pytest.raises(DataError, match='several ways'):
        StemDataset(tmp_path)


def test_lists_of_splits_are_not_passed_over(tmp_path):
    lay_out(tmp_path, 'audio/{song}/{stem}.wav', THREE)
    (tmp_path / 'audio/ash/night train.txt').touch()
    assert len(heard(tmp_path, None)) == 5
    (tmp_path / 'musdb_train.csv').touch()
    with pytest.raises(DataError, match=r"layout='\{song\}/\{source\}'.*musdb_train.csv"):
        StemDataset(tmp_path)
    assert len(heard(tmp_path, None, layout='{song}/{source}')) == 5


def write_clips(root, pattern, **counts):
    for source, count in counts.items():
        for take in range(count):
            audio = tones({'speech': 'v', 'noise': 'd'}.get(source) or FOUR[source], 1 + take / 10)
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
    assert list(test.values()) == [dict(speech='v', noise='d')] * len(test)
    held = {clip for name in test for clip in name.split(' + ')}
    trained_on = {song.name for song, _ in train.needed_stems()}
    assert len(held) + len(trained_on) == len(held | trained_on) == 15
    assert len(train.trained_digests()) == len(trained_on)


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
    assert all('omitted' in text for text in warnings(log))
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
    assert list(heard(tmp_path, None).values()) == [{'fx noise': 'v', 'piano': 'p'}] * 5


@pytest.mark.parametrize('names', [('bass', 'guitar'), ('oud', 'qanun')])
def test_moisesdb(tmp_path, names):
    for song in ALL:
        for source, letter in zip([*names, names[1]], 'bgh'):
            write_stem(tmp_path / f'v0.1/{song}/{source}/{song}-{letter}.wav', tones(letter), RATE)
        (tmp_path / f'v0.1/{song}/data.json').write_text(json.dumps(dict(song=song)))
    assert list(heard(tmp_path, None).values()) == [dict(zip(names, ['b', 'gh']))] * 5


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


@pytest.mark.parametrize(('name', 'wrong'), [('mixture', 'bdovp'), ('MIX', 'bdh')])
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
    with pytest.raises(DataError, match='much of "instrumental"'):
        StemDataset(tmp_path)


def test_a_song_that_has_lost_a_stem_is_refused(tmp_path):
    lay_out(tmp_path, PLAIN, THREE)
    (tmp_path / 'train/ash/bass.wav').unlink()
    for sources in (None, list(THREE)):
        with pytest.raises(DataError, match=r'"ash".*no stem "bass".*missing_stems=.silence.'):
            StemDataset(tmp_path, sources=sources)
        found = heard(tmp_path, 'train', sources=sources, missing_stems='silence')
        assert found == {'ash': THREE | dict(bass=''), 'beech': THREE, 'cedar': THREE}
    with pytest.raises(DataError, match=r'No song .* has "vocal"'):
        StemDataset(tmp_path, sources=['vocal', 'drums'], missing_stems='silence')
    write_stem(tmp_path / 'train/ash/bas.wav', tones('b'), RATE)
    with pytest.raises(DataError, match='has no stem "bas'):
        StemDataset(tmp_path)


def test_where_songs_differ_in_their_stems_one_that_is_lacking_is_silence(tmp_path, log):
    lay_out(tmp_path, PLAIN, THREE)
    for name in ('train/ash/bass', 'train/beech/drums'):
        (tmp_path / f'{name}.wav').unlink()
    (tmp_path / 'train/ash/vocals.wav').rename(tmp_path / 'train/ash/VOCALS.wav')
    found = heard(tmp_path, 'train')
    assert found == dict(ash=THREE | dict(bass=''), beech=THREE | dict(drums=''), cedar=THREE)
    assert '1 lack bass, 1 lack drums' in log.text and not warnings(log)
    shifted = StemDataset(tmp_path, pipeline=[dict(type='RandomPitchShift')], num_segments=20)
    assert {bool(audio.any()) for audio in Stream(shifted, 20)[0]['bass']} == {True, False}
    for arguments in (dict(sources=list(THREE)), dict(missing_stems='error')):
        with pytest.raises(DataError, match=r'"ash".*no stem "bass"'):
            StemDataset(tmp_path, **arguments)
    write_stem(tmp_path / 'train/ash/mixture.wav', tones('bdv'), RATE)  # so the bass did play
    with pytest.raises(DataError, match=r'"ash".*no stem "bass"'):
        StemDataset(tmp_path)


@pytest.mark.parametrize('empty', ['zeros', 'missing'])
def test_a_song_without_vocals_does_not_lower_their_sdr(tmp_path, empty):
    lay_out(tmp_path, PLAIN, dict(guitar='g', vocals='v'))
    write_stem(path := tmp_path / 'test/elm/vocals.wav', tones(''), RATE)
    if empty == 'missing':
        path.unlink()
    settings = dict(segment_seconds=1, context_seconds=0, missing_stems='silence')
    songs = StemDataset(tmp_path, test_mode=True, **settings)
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
    assert pack_stems(root, tmp_path / 'out').endswith('bass, drums, instrumental, vocals')
    assert sorted(path.name for path in (tmp_path / 'out').iterdir()) == ['test', 'train']
    assert heard(tmp_path / 'out', 'test') == dict.fromkeys(TEST, THREE)


def test_a_folder_is_recognised_as_stems_or_not(tmp_path):
    root = str(lay_out(tmp_path / 'songs', '{split}/{stem}/{song}.wav', THREE))
    assert holds_songs(FileIndex(root))
    for name, array in dict(songs=noise(0), images=np.zeros((4, 8, 8), np.uint8)).items():
        folder = write_h5(tmp_path / 'packs' / name / 'a.h5', x=array).parent
        assert holds_songs(FileIndex(str(folder))) == (name == 'songs')
    assert not holds_songs(FileIndex(str(write_identities(tmp_path / 'people', 2, 2))))


def test_real_songs_raise_no_doubt(real_data, log):
    songs = StemDataset(real_data / 'musdb18-sample')
    assert songs.sources == ['bass', 'drums', 'other', 'vocals']
    assert not [message for message in warnings(log) if 'full scale' not in message]
