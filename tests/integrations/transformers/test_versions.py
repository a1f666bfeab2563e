"""The tests beside this file, with earlier versions of transformers."""

import pytest

from tests.support.helpers import earlier_transformers, run_python
from tests.support.registry import FAMILIES


@pytest.mark.slow
@pytest.mark.parametrize("version", ["4.57.6", "5.2.0", "5.6.0", "5.17.0"])
def test_the_readmes_families(version):
    def passes(chosen, *names):
        files = [f"tests/integrations/transformers/test_{it}.py" for it in names]
        return run_python(
            "-m", "pytest", "-q", *files, "-k", chosen, path=earlier_transformers(version)
        )

    code = "import transformers as it; print(it.__version__)"
    assert version in run_python("-c", code, path=earlier_transformers(version))
    passes(f"({' or '.join(FAMILIES)}) and not scalar and not avx2", "registry")
    slow = ("scalar", "avx2", "spawn", "from_pretrained", "without_pyvlpre")
    passes(
        f"not ({' or '.join(slow)})",
        "accelerate",
        "processors",
        "count_tokens",
        "float_frames",
        "chat",
    )
