from importlib.metadata import entry_points

import pytest

from tests.integrations.vllm import environment
from tests.support.helpers import run_python

LOAD = """
import sys
from importlib.metadata import entry_points
entry_points(group="vllm.general_plugins")["pyvlpre"].load()()
print(*{it.partition(".")[0] for it in sys.modules})
"""


@pytest.mark.parametrize("switch", ["", "0"])
def test_without_the_switch_it_imports_nothing_heavy(switch):
    imported = set(run_python("-c", LOAD, PYVLPRE_VLLM=switch).split())
    assert "pyvlpre" in imported
    assert not imported & {"PIL", "av", "numpy", "torch", "transformers", "vllm"}


def test_a_switch_that_is_neither_on_nor_off(monkeypatch):
    monkeypatch.setenv("PYVLPRE_VLLM", "yes")
    with pytest.raises(ValueError, match="PYVLPRE_VLLM must be 0 or 1, not 'yes'"):
        entry_points(group="vllm.general_plugins")["pyvlpre"].load()()


@pytest.mark.slow
@pytest.mark.parametrize("version", environment.VERSIONS)
def test_the_hooks(version):
    inside = "tests/integrations/vllm/inside.py"
    environment.run("-m", "pytest", "-q", inside, ours=False, version=version)
