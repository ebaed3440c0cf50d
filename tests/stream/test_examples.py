import pytest
import torch

from tests.support import ROOT, run, write_identities


@pytest.mark.slow
def test_the_plain_loop_under_torchrun_resumes_to_the_same_weights(tmp_path):
    data = write_identities(tmp_path / 'data', 16, 6)

    def train(name, killed=False):
        script = ROOT / 'tests/stream/killed_at.py', ROOT / 'examples/torch_loop.py'
        env = {'KILL_AT_STEP': '8' * (name == 'broken')}  # of 12, so a resumed run escapes it
        done = run(*script, tmp_path / name, data, ranks=2, env=env, check=not killed)
        assert '2 processes share each batch of 16' in done.stdout or killed
        return torch.load(tmp_path / name / 'last.pth')

    position = train('broken', killed=True)['loader']
    assert (position['epoch'], position['batches']) == (1, 1)
    torch.testing.assert_close(train('broken')['model'], train('whole')['model'], rtol=0, atol=0)
