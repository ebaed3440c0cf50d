import shutil

import pytest

from tests.support import ROOT, run


@pytest.mark.parametrize('example', ['keras_mnist.py', 'jax_mnist.py'])
def test_passes_97_percent_on_real_mnist(example, real_data, tmp_path):
    data = shutil.copytree(real_data / 'mnist', tmp_path / 'mnist')
    done = run(ROOT / 'examples' / example, data, env={'KERAS_HOME': str(tmp_path)})
    assert float(done.stdout.rpartition('test accuracy:')[2]) > 0.97
    assert 'Traceback' not in done.stderr
