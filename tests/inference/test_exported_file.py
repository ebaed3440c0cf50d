"""An ONNX file as the MODEL of the commands."""

import re

import numpy as np
import pytest
from PIL import Image

from mmdata_ext.errors import ConfigError, DataError
from mmdata_ext.inference import Embedder, Embeddings, Gallery, Predictor, export_onnx
from tests.inference.support import read_csv
from tests.support import mmdata, run

onnx = pytest.importorskip('onnx')
pytest.importorskip('onnxscript')


@pytest.fixture(scope='module')
def exported(model, tmp_path_factory):
    export_onnx(model, path := tmp_path_factory.mktemp('exported') / 'model.onnx')
    return path


def with_metadata(source, target, **changes):
    graph = onnx.load(source)
    onnx.helper.set_model_props(
        graph, {own.key: own.value for own in graph.metadata_props} | changes
    )
    onnx.save(graph, target)
    return target


def test_every_kind_of_image_gives_the_checkpoints_embedding(model, exported, tmp_path):
    random = np.random.default_rng(0)
    for mode, suffix in (
        ('RGBA', 'png'),
        ('P', 'gif'),
        ('CMYK', 'jpg'),
        ('L', 'png'),
        ('RGB', 'jpg'),
    ):
        picture = Image.fromarray(random.integers(0, 256, (9, 5, 4), 'u1')).resize((311, 640))
        exif = Image.Exif()
        exif[0x0112] = 6
        picture.convert(mode).save(tmp_path / f'{mode}.{suffix}', exif=exif)
    ours, theirs = model.embed(tmp_path), Embedder(exported).embed(tmp_path)
    np.testing.assert_allclose(theirs.features, ours.features, atol=1e-5)
    assert (theirs.model, theirs.preprocessing) == (ours.model, ours.preprocessing)


@pytest.mark.parametrize('command', ['enroll', 'identify', 'search', 'cluster', 'embed'])
def test_the_commands_import_no_torch(model, exported, people, tmp_path, command):
    gallery = Gallery(tmp_path / 'g.npz', model)
    gallery.enroll(sorted(people.glob('*/[01].png')))
    flags = {
        'enroll': ['--gallery', gallery.path],
        'identify': ['--gallery', gallery.path, '--csv', 'who.csv', '--out', 'who.png'],
        'search': ['--gallery', gallery.path, '--rerank'],
    }.get(command, [])
    done = run(
        '-X', 'importtime', '-m', 'mmdata_ext', command, exported, people, *flags, cwd=tmp_path
    )
    imported = set(re.findall(r'\| +(\w+)\S*$', done.stderr, re.MULTILINE))
    assert 'onnxruntime' in imported and not imported & {'torch', 'transformers'}
    if command == 'identify':
        expected = [found.name or '' for found in gallery.identify(people)]
        assert [row['name'] for row in read_csv(tmp_path / 'who.csv')] == expected
    elif command == 'enroll':
        assert set(gallery.counts().values()) == {3}
    elif command == 'embed':
        assert len(Embeddings.load(tmp_path / 'embeddings.npz')) == 18


def test_names_that_it_was_trained_on_set_no_threshold(exported, trained, tmp_path):
    gallery = Gallery(tmp_path / 'g', exported)
    gallery.enroll(sorted(trained.glob('people/*/1.png'))[:7])
    with pytest.raises(DataError, match=r'of which it was trained on [3-7]'):
        gallery.threshold()


@pytest.mark.slow
def test_a_classifier_predicts_and_embeds(digits, tmp_path):
    photos, path = digits / 'photos', tmp_path / 'm.onnx'
    export_onnx(digits / 'run', path)
    ours, theirs = (Predictor(own).predict(photos) for own in (digits / 'run', path))
    np.testing.assert_allclose(
        *([own.probabilities for own in each] for each in (ours, theirs)), atol=1e-5
    )
    assert [own.label for own in ours] == [own.label for own in theirs]
    features = (Embedder(own).embed(photos).features for own in (digits / 'run', path))
    np.testing.assert_allclose(*features, atol=1e-5)
    done = run(
        '-X', 'importtime', '-m', 'mmdata_ext', 'predict', path, photos, '--calibrate', photos
    )
    assert not re.search(r'\| +torch\b', done.stderr, re.MULTILINE)
    with pytest.raises(ConfigError, match='Name some with --photos'):
        export_onnx(digits / 'run', path, int8=True)


@pytest.mark.slow
def test_int8_is_smaller_and_reports_its_true_agreement(model, exported, people, tmp_path, capsys):
    small = tmp_path / 'small.onnx'
    assert mmdata('export', model.path, '--out', small, '--int8') == 0
    assert re.search(r'On \d\d photographs, its cosine', capsys.readouterr().out)
    reported = export_onnx(model, small, int8=True, photos=people).agreement
    together, exact = Embedder(small).embed(people), model.embed(people)
    np.testing.assert_allclose((together.features * exact.features).sum(1), reported, atol=1e-5)
    assert small.stat().st_size < 0.7 * exported.stat().st_size and 0.95 < min(reported) < 1
    assert (Embedder(small).embed(together.paths[3]).features == together.features[3]).all()


def test_files_that_are_not_ours_are_refused(exported, tmp_path):
    (tmp_path / 'cut.onnx').write_bytes(exported.read_bytes()[:5000])
    graph = onnx.load(exported)
    del graph.metadata_props[:]
    onnx.save(graph, tmp_path / 'foreign.onnx')
    for name in ('cut', 'foreign'):
        with pytest.raises(DataError, match=f'{name}.onnx is not a complete file'):
            Embedder(tmp_path / f'{name}.onnx')
    with pytest.raises(DataError, match='newer mmdata_ext'):
        Embedder(with_metadata(exported, tmp_path / 'new.onnx', format_version='99'))
    with pytest.raises(ConfigError, match='prepares images with Pad'):
        Embedder(with_metadata(exported, tmp_path / 'pad.onnx', resize='[{"type": "Pad"}]'))
    with pytest.raises(ConfigError, match='takes no config'):
        Embedder(exported, 'reid_triplet')
    with pytest.raises(ConfigError, match='exported already'):
        export_onnx(exported, tmp_path / 'again.onnx')
