"""Runs each page's ``bash`` and ``python`` blocks in order, with training cut to a few steps."""

import json
import re
import shutil
import subprocess
import sys

import cv2
import numpy as np
import pytest
import soundfile

from tests.support import ROOT, environment, free_port, run, write_identities

PAGES = [ROOT / 'README.md', *sorted((ROOT / 'docs').glob('*.md'))]

SHELL = r"""
set -euo pipefail
launch() {
  if [[ "$*" =~ (mmdata_ext\ train|tools/train.py) && "$*" != *max_iters* ]]; then
    set -- "$@" --cfg-options train_cfg.by_epoch=False train_cfg.max_epochs=None \
      train_cfg.max_iters=3 param_scheduler=None
  fi
  "$PYTHON" "$@"
}
python() { launch "$@"; }
mmdata() { launch -m mmdata_ext "$@"; }
torchrun() { launch -m torch.distributed.run --master_addr=127.0.0.1 --master_port="$PORT" "$@"; }
"""


def blocks_of(page):
    return re.findall(r'^```(bash|python)\n(.*?)^```$', page.read_text(), re.MULTILINE | re.DOTALL)


def lay_out_data(folder, code, request):
    """What a page assumes that its reader has."""
    for name in ('tools', 'configs', 'benchmarks', 'examples'):
        (folder / name).symlink_to(ROOT / name)
    for name in ('mnist', 'fashion-mnist'):
        if f'data/{name}' in code:
            shutil.copytree(request.getfixturevalue('real_data') / name, folder / 'data' / name)
    if 'data/stems' in code:
        stems = request.getfixturevalue('real_data') / 'stems'
        for stem in stems.rglob('*.ogg'):
            excerpt = (folder / 'data/stems' / stem.relative_to(stems)).with_suffix('.wav')
            excerpt.parent.mkdir(parents=True, exist_ok=True)
            soundfile.write(excerpt, *soundfile.read(stem, frames=8 * 44100))
        shutil.copy(excerpt, folder / 'song.wav')
    if 'tracks.txt' in code:
        shutil.copy(request.getfixturevalue('real_data') / 'osnet/osnet_x0_25_msmt17.pth', folder)
        (clip := folder / 'my_clip').mkdir()
        video = cv2.VideoWriter(
            str(clip / 'clip.mp4'), cv2.VideoWriter.fourcc(*'mp4v'), 10, (400, 40)
        )
        for frame in np.random.default_rng(0).integers(0, 256, (21, 40, 400, 3), np.uint8):
            video.write(frame)
        video.release()
        rows = [(f, n, n * 16 + 1, 1, 16, 40, 1) for f in range(1, 22) for n in range(25)]
        np.savetxt(clip / 'tracks.txt', rows, '%d', ',')
    if 'my_photos' in code:
        write_identities(folder / 'my_photos')
        shutil.copy(folder / 'my_photos/person00/0.png', folder / 'query.png')


@pytest.mark.slow
@pytest.mark.parametrize('page', list(filter(blocks_of, PAGES)), ids=lambda page: page.name)
def test_examples_run(page, tmp_path, request):
    blocks = blocks_of(page)
    lay_out_data(tmp_path, ''.join(code for _, code in blocks), request)
    for language, code in blocks:
        if language == 'python':
            run('-c', code, cwd=tmp_path)
            continue
        env = environment({'PYTHON': sys.executable, 'PORT': str(free_port())})
        done = subprocess.run(
            ['bash', '-c', SHELL + code],
            cwd=tmp_path,
            env=env,
            capture_output=True,
            text=True,
            timeout=900,
        )
        assert done.returncode == 0, code + done.stdout[-2000:] + done.stderr[-4000:]


@pytest.mark.parametrize('page', PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r'\]\((?!https?:)([^)#]*)#?([^)]*)\)', page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r'^#+ (.*)', target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r'[^\w -]', '', h).lower().replace(' ', '-') for h in headings]


def test_the_reference_is_current():
    code = 'import json, tools.write_reference as w; print(json.dumps(w.pages()))'
    for name, text in json.loads(run('-c', code).stdout.splitlines()[-1]).items():
        assert (ROOT / 'docs' / name).read_text(encoding='utf-8') == text, 'run: make reference'


def test_the_readme_lists_every_page():
    listed = re.findall(r'\]\(docs/([\w-]+\.md)', (ROOT / 'README.md').read_text())
    assert set(listed) == {page.name for page in PAGES[1:]}
