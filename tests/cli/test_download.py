import gzip

from tests.datasets.pcam_files import write_pcam
from tests.download.mirror import files_in, serve
from tests.support import mmdata


def test_fetches_every_split_once(tmp_path, capsys):
    for stem in ('train', 'valid', 'test'):
        write_pcam(tmp_path, stem, count=2)
    files = {f'{name}.gz': gzip.compress(data) for name, data in files_in(tmp_path).items()}
    with serve(files) as mirror:
        command = ['download', 'pcam', '--data-root', tmp_path / 'data', '--mirror', mirror.url]
        assert mmdata(*command, '--split', 'val', 'tset') != 0 and mirror.requests == []
        assert mmdata(*command, '--skip-integrity-check', '--split', 'val') == 0
        assert len(mirror.requests) == 2
        assert mmdata(*command, '--skip-integrity-check') == 0
    assert sorted(name for name, _ in mirror.requests) == sorted(files)
    assert 'PCAM test: 2 images' in capsys.readouterr().out


def test_omniglot_from_a_folder(tmp_path, real_data):
    mirror = real_data / 'omniglot'
    assert mmdata('download', 'Omniglot', '--data-root', tmp_path, '--mirror', mirror) == 0
    assert len(list(tmp_path.glob('*/*/*/*.png'))) == 2720 + 3120


def test_an_unknown_name(tmp_path, capsys):
    assert mmdata('download', 'MINST', '--data-root', tmp_path) != 0
    assert 'Did you mean "MNIST"' in capsys.readouterr().err
