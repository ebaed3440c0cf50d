import re
import shlex

from tests.support import ROOT


def test_installing_without_dependencies_lists_all_that_openmmlab_does_not_bring():
    listed = re.search(
        r'^dependencies = \[(.*?)^]', (ROOT / 'pyproject.toml').read_text(), re.S | re.M
    )
    needed = {need for need in re.findall('"(.*)"', listed[1]) if not re.match('mm|torch', need)}
    advice = re.search(
        r'--no-deps \.\npip install (.*?)```', (ROOT / 'docs/stock-configs.md').read_text(), re.S
    )
    assert set(shlex.split(advice[1].replace('\\\n', ''))) == needed
