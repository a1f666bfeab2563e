"""One module reaches into Pillow, which promises nothing there."""

import ast
import re
import sys

import pytest

from tests.support.helpers import ROOT, run_python, side_install

INSIDE = {"DECODERS", "ID", "OPEN", "PngStream", "core", "fp", "im", "im_info", "tile"}
OLDEST = re.search(r'"pillow>=([\d.]+)"', (ROOT / "pyproject.toml").read_text())[1]


def reaches_in(path):
    nodes = list(ast.walk(ast.parse(path.read_text())))
    names = {it.attr for it in nodes if isinstance(it, ast.Attribute)}
    names |= {
        it.value for it in nodes if isinstance(it, ast.Constant) and isinstance(it.value, str)
    }
    return bool(names & INSIDE or re.search(r"\b(Image\w*|image)\._[A-Za-z]", path.read_text()))


def test_no_other_module_reaches_in():
    found = [it.name for it in (ROOT / "pyvlpre/media").rglob("*.py") if reaches_in(it)]
    assert found == ["internals.py"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "version", [f"{OLDEST}.1", "13.0.0" if sys.version_info >= (3, 11) else "12.3.0"]
)
def test_the_image_tests_pass_with_the_oldest_and_the_newest_pillow(version):
    folder = side_install(f"pillow=={version}")
    assert run_python("-c", "import PIL; print(PIL.__version__)", path=folder) == f"{version}\n"
    tests = [
        "tests/media/image",
        "tests/media/video/test_animations.py",
        "tests/media/test_sources.py",
    ]
    tests += ["tests/media/test_limits.py::test_a_200_megapixel_photo"]
    left_out = "not oldest" + " and not AVIF and not QOI" * (version < "11.3")  # too old for them
    run_python("-m", "pytest", "-q", *tests, "-k", left_out, path=folder)
