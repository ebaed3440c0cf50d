import shutil

import numpy as np
import pytest
import torch
from PIL import Image

from mmdata_ext.codecs.checkpoints import load_checkpoint
from mmdata_ext.engine import load_config
from mmdata_ext.errors import ConfigError, DataError
from mmdata_ext.inference import Embedder, Embeddings, TrainedModel
from tests.inference.support import as_released, edited_checkpoint, read_csv
from tests.support import mmdata


def test_a_checkpoint_alone_equals_it_with_its_config(model, embedder, people, log):
    alone, beside = model.embed(people), embedder.embed(people)
    np.testing.assert_array_equal(alone.features, beside.features)
    assert (alone.model, alone.preprocessing) == (beside.model, beside.preprocessing)
    assert 'was trained with' not in log.text


def test_embed_and_search_take_each_form(trained, people, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(trained / 'run', 'reid_triplet')  # a work folder with a shipped config's name
    queries, tables = sorted(people.glob('*/0.png'))[:2], []
    for form in (
        ['reid_triplet'],
        ['reid_triplet', '--batch-size', 2, '--config', 'reid_triplet'],
        [trained / 'run', '--config', 'reid_triplet'],
    ):
        assert mmdata('embed', *form, '--out', 'e.npz', people) == 0
        assert mmdata('search', *form, '--gallery', 'e.npz', *queries, '--csv', 's.csv') == 0
        tables.append([(row['query'], row['match']) for row in read_csv('s.csv')])
    assert tables[0] == tables[1] == tables[2] and len(tables[0]) == 20


def test_a_released_checkpoint_asks_for_its_config(model, people, tmp_path, capsys):
    old = edited_checkpoint(model.path, tmp_path / 'old.pth', as_released)
    command = 'enroll', old, people, '--gallery', tmp_path / 'g'
    assert mmdata(*command) == 1
    assert '--config' in capsys.readouterr().err
    assert mmdata(*command, '--config', 'reid_triplet') == 0


def test_the_stored_config_is_never_run(model, tmp_path):
    checkpoint = load_checkpoint(model.path)
    checkpoint['meta']['cfg'] = f'open({str(tmp_path / "ran")!r}, "w")'
    torch.save(checkpoint, tmp_path / 'm.pth')
    assert TrainedModel(tmp_path / 'm.pth').weights_hash == model.weights_hash
    assert not (tmp_path / 'ran').exists()


@pytest.mark.parametrize(
    'change',
    [
        lambda recipe, call: recipe.update(model=call),
        lambda recipe, call: recipe['model'].update(backbone=call),
        lambda recipe, call: recipe['pipeline'].append(dict(type='Compose', transforms=[call])),
        lambda recipe, call: recipe['pipeline'].append(
            dict(type='RandomChoiceResize', scales=[1], resize_type='os.mkdir', path=call['path'])
        ),
        lambda recipe, call: recipe.update(scope='tests'),
        lambda recipe, call: recipe['model']['backbone'].update(_scope_='tests'),
        lambda recipe, call: recipe['model']['backbone'].update(trust_remote_code=True),
    ],
)
def test_only_registered_names_are_built(model, tmp_path, change):
    call = dict(type='os.mkdir', path=str(tmp_path / 'ran'))
    path = edited_checkpoint(model.path, tmp_path / 'm.pth', lambda r, _: change(r['recipe'], call))
    with pytest.raises(ConfigError, match=r'only name parts that are registered.*--config'):
        TrainedModel(path)
    assert not (tmp_path / 'ran').exists()


@pytest.mark.parametrize(
    ('change', 'message'),
    [
        (dict(version=99), 'newer'),
        (dict(model='text'), 'damaged'),
        (dict(pipeline=[3]), 'damaged'),
        (dict(image_shape=(1,)), 'damaged'),
    ],
)
def test_a_bad_recipe_is_refused(model, tmp_path, change, message):
    path = edited_checkpoint(
        model.path, tmp_path / 'm.pth', lambda r, _: r['recipe'].update(change)
    )
    with pytest.raises(DataError, match=message):
        TrainedModel(path)


@pytest.mark.parametrize(
    ('option', 'now', 'then'),
    [
        ({'test_dataloader.dataset.pipeline.1.width': 48}, 'width=48', 'width=64'),
        ({'model.data_preprocessor.mean': 0.45}, 'mean=0.45', 'mean=114'),
    ],
)
def test_other_preprocessing_is_pointed_out_and_its_gallery_refused(
    model, people, tmp_path, log, option, now, then
):
    other = Embedder(model.path, load_config('reid_triplet', options=option))
    assert now in log.text and then in log.text
    model.embed(people).save(tmp_path / 'e.npz')
    with pytest.raises(ConfigError, match=f'other preprocessing.*{then}.*{now}'):
        other.search(people, tmp_path / 'e.npz')

    log.clear()
    made = model.embed(people)
    released = Embeddings(made.paths, made.features, made.model)
    model.check_gallery(released)
    assert not log.text
    with pytest.raises(ConfigError, match='other preprocessing'):
        other.check_gallery(released)


def test_another_spelling_is_no_difference(model, log):
    options = {
        'test_dataloader.dataset.pipeline.0': dict(type='mmdata_ext.LoadImages', color='color'),
        'test_dataloader.dataset.pipeline.2.keep': ['img_path'],
        'model.data_preprocessor': dict(mean=114.0, std=58.0),
    }
    other = Embedder(model.path, load_config('reid_triplet', options=options))
    assert other.recipe.preprocessing == model.recipe.preprocessing
    assert 'was trained with' not in log.text


def test_testing_points_out_other_preprocessing(trained, model, tmp_path, capfd):
    job = '--data-root', trained / 'people', '--work-dir', tmp_path
    option = '--cfg-options', 'model.data_preprocessor.std=1'
    assert mmdata('test', 'reid_triplet', model.path, *job, *option) == 0
    assert 'std=58' in ''.join(path.read_text() for path in tmp_path.glob('*/*.log'))


@pytest.mark.parametrize('loader', ['LoadImages', 'LoadImageFromFile'])
def test_images_in_memory_equal_their_files(model, people, loader):
    options = {'test_dataloader.dataset.pipeline.0.type': loader}
    embedder = Embedder(model.path, load_config('reid_triplet', options=options))
    paths = sorted(people.glob('*/0.png'))
    expected, arrays = embedder.embed(paths).features, [np.array(Image.open(p)) for p in paths]
    for given in (
        arrays,
        np.stack(arrays),
        torch.tensor(np.stack(arrays)),
        map(Image.open, paths),
        [path.read_bytes() for path in paths],
        [paths[0], *arrays[1:]],
    ):
        np.testing.assert_allclose(embedder.embed(given).features, expected, atol=1e-6)
    assert len(embedder.embed([arrays[0], arrays[0]])) == 2
    assert np.abs(embedder.embed(arrays[0][..., ::-1]).features - expected[0]).max() > 1e-3


@pytest.mark.parametrize('mode', ['L', 'P', 'RGBA', 'LA', '1', 'I;16', 'turned'])
def test_a_pil_image_of_any_mode_equals_its_file(model, tmp_path, mode):
    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (40, 20, 4), np.uint8))
    exif = Image.Exif()
    if mode == 'turned':
        exif[0x0112] = 6
    image = (
        image.convert('L').convert(mode)
        if mode == 'I;16'
        else image.convert(mode.replace('turned', 'RGB'))
    )
    image.save(tmp_path / 'a.png', exif=exif)
    first, second = model.embed([tmp_path / 'a.png', Image.open(tmp_path / 'a.png')]).features
    np.testing.assert_allclose(first, second, atol=1e-6)


@pytest.mark.parametrize(
    'image', [np.zeros((8, 8, 3)), np.zeros((3, 8, 8), np.uint8), np.zeros((0, 8), np.uint8), 3]
)
def test_an_array_that_could_be_misread_is_refused(model, image):
    with pytest.raises(ConfigError, match=r'<image 0> is'):
        model.embed(image)


def test_images_in_memory_are_told_apart_by_content(model, people):
    arrays = [np.array(Image.open(path)) for path in sorted(people.glob('*/0.png'))]
    [found] = model.search(arrays[1], arrays).values()
    assert sorted(match.path for match in found) == [f'<image {n}>' for n in (0, 2, 3, 4, 5)]


def test_an_archive_equals_its_folder(model, people, tmp_path):
    packed = model.embed(shutil.make_archive(tmp_path / 'all', 'zip', people))
    np.testing.assert_array_equal(packed.features, model.embed(people).features)
    assert packed.paths[0] == f'{tmp_path}/all.zip/person00/0.png'


@pytest.mark.parametrize('command', ['embed', 'enroll', 'cluster', 'export'])
def test_nothing_that_is_not_finite_is_written(model, people, tmp_path, capsys, command):
    def spoil(record, weights):
        weights['neck.weight'][0] = np.nan

    path, out = edited_checkpoint(model.path, tmp_path / 'nan.pth', spoil), tmp_path / 'out'
    flags = {
        'embed': [people, '--out', out / 'e.npz'],
        'enroll': [people, '--gallery', out / 'g'],
        'cluster': [people, '--csv', out / 'c.csv', '--out', out / 'c.png'],
        'export': ['--out', out / 'm.onnx'],
    }
    assert mmdata(command, path, *flags[command]) == 1
    assert 'NaN' in capsys.readouterr().err and not out.exists()
    with pytest.raises(DataError, match='NaN or infinite'):
        Embeddings(['a'], np.float32([[1, np.inf]]), 'm').save(out)
