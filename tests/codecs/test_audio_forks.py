import pytest

from tests.support import run

SCRIPT = """
import gc, multiprocessing, sys
from tests.audio_support import read_audio

gc.disable()
read_audio(sys.argv[1])
child = multiprocessing.get_context('fork').Process(target=gc.collect, daemon=True)
child.start()
child.join(60)
print(child.exitcode)
"""


@pytest.mark.slow
def test_a_worker_forked_after_decoding_does_not_hang(real_data):
    song = next((real_data / 'musdb18-sample').rglob('*.mp4'))
    assert run('-c', SCRIPT, song).stdout.split()[-1] == '0'
