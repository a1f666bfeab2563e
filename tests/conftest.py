import contextlib
import functools
import importlib
import platform

import pytest
import torch
from PIL import ImageFile

import pyvlpre
from pyvlpre import _cpu
from pyvlpre.backends import backend_for
from pyvlpre.backends.cpu import CpuBackend
from pyvlpre.backends.cuda import CudaBackend
from pyvlpre.media.gpu import nvdec, reuse
from tests import emulation
from tests.emulation import nvdec as emulated_nvdec
from tests.support.clips import write_clip
from tests.support.helpers import ROOT, is_installed, noise_image
from tests.support.servers import ranges_served


def pytest_addoption(parser):
    parser.addoption(
        "--backend",
        choices=["cpu", "emulated", "cuda"],
        default="cpu",
        help="emulated and cuda run only the tests that use a back end, on that one",
    )
    parser.addoption(
        "--offline", action="store_true", help="skip the tests whose optional packages are missing"
    )


def pytest_configure(config):
    # decord, once loaded, would lend torchcodec a libpng that it cannot use.
    if config.getoption("backend") == "cpu":
        with contextlib.suppress(ImportError, OSError, RuntimeError):
            importlib.import_module("torchcodec")


def pytest_ignore_collect(collection_path, config):
    """These use no back end, and import packages that a GPU machine may lack."""
    unused = (
        "cli datasets distribution test_pyav_versions.py test_training.py test_user_code.py "
        "test_animations.py test_damage.py test_field.py test_formats.py test_ray.py "
        "test_isolation.py test_limits.py test_metadata.py test_random_clips.py test_stress.py "
        "test_documents.py test_pdf_pages.py test_values.py switch test_in_place.py "
        "test_live.py test_geometry.py"
    )
    is_unused = collection_path.name in unused.split()
    return (config.getoption("backend") != "cpu" and is_unused) or None


def pytest_generate_tests(metafunc):
    chosen = metafunc.config.getoption("backend")

    def each(fixture, usual, *others):
        if fixture in metafunc.fixturenames:
            slow = [pytest.param(it, marks=pytest.mark.slow) for it in others if chosen == "cpu"]
            metafunc.parametrize(fixture, [usual, *slow], indirect=True)

    each("backend", *(_cpu.instruction_sets() if chosen == "cpu" else [chosen]))
    each("threads", 2, 1, 7)


def pytest_collection_modifyitems(config, items):
    chosen = config.getoption("backend")

    def wanted(item):
        only = {name for name in ("emulated", "cuda") if item.get_closest_marker(name)}
        return chosen in only if only else chosen == "cpu" or "backend" in item.fixturenames

    config.hook.pytest_deselected(items=[item for item in items if not wanted(item)])
    items[:] = filter(wanted, items)
    if chosen == "emulated" and platform.machine() != "x86_64":
        raise pytest.UsageError("the emulator runs only on x86-64")
    for item in items if chosen == "cuda" and nvdec.driver_fault() else ():
        if item.get_closest_marker("nvdec"):
            item.add_marker(pytest.mark.skip(reason="optional package missing: libnvcuvid"))
    for item in items if config.getoption("offline") else ():
        for module in (it for marker in item.iter_markers("needs") for it in marker.args):
            if not is_installed(module):
                item.add_marker(pytest.mark.skip(reason=f"optional package missing: {module}"))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    excused = hasattr(report, "wasxfail") or "optional package missing" in str(report.longrepr)
    if report.skipped and not excused:
        report.outcome, report.longrepr = "failed", f"a test must not skip: {report.longrepr}"
    return report


@pytest.fixture(autouse=True)
def _poison_outputs(monkeypatch):
    """Recycled memory may hold an earlier, correct result, which would hide a missing write."""

    def poisoned(self, shape, dtype, empty):
        tensor = empty(self, shape, dtype)
        tensor.view(torch.uint8).fill_(0xA5)
        return tensor

    for kind in (CpuBackend, CudaBackend):
        monkeypatch.setattr(kind, "empty", functools.partialmethod(poisoned, empty=kind.empty))


@pytest.fixture(autouse=True)
def _default_settings(request, monkeypatch):
    # Importing lmdeploy turns this on for the rest of the process.
    if request.path.parent.name != "lmdeploy":
        monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", False)
    yield
    pyvlpre.set_limits(**vars(pyvlpre.Limits()))
    pyvlpre.set_num_threads(None)


@pytest.fixture(scope="module")
def ray_on_loopback(tmp_path_factory):
    """Without a cluster config in its home folder, a starting Ray asks the cloud providers'
    metadata addresses where it is, even with usage statistics off."""
    home = tmp_path_factory.mktemp("home")
    (home / "ray_bootstrap_config.yaml").write_text("max_workers: 0\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(home))
        patch.setenv("PYTHONPATH", str(ROOT))
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # on any system: loopback only
        patch.setenv("RAY_ADDRESS", "local")  # never a cluster that happens to be running
        yield


@pytest.fixture
def threads(request):
    pyvlpre.set_num_threads(request.param)
    return request.param


@pytest.fixture
def backend(request, monkeypatch):
    """Each set of kernels in turn."""
    if request.param in _cpu.instruction_sets():
        monkeypatch.setenv("PYVLPRE_ISA", request.param)
        yield CpuBackend()
        return
    if request.param == "emulated":
        emulation.install(monkeypatch)
    yield backend_for("cuda")
    torch.cuda.synchronize()  # a kernel's failure belongs to the test that launched it


@pytest.fixture
def device(backend):
    """What to pass as `device=` to get that back end."""
    return "cuda" if backend.name == "cuda" else "cpu"


@pytest.fixture
def emulated(backend, pytestconfig):
    return pytestconfig.getoption("backend") == "emulated"


@pytest.fixture
def hardware(emulated, monkeypatch):
    """NVDEC, with no decoder left from another test."""
    reuse.forget_decoders()
    if emulated:
        emulated_nvdec.install(monkeypatch)


@pytest.fixture
def in_place(monkeypatch):
    """Even small file objects are read in place."""
    monkeypatch.setattr("pyvlpre.media.in_place.SMALL", 0)


@pytest.fixture
def served(tmp_path, monkeypatch):
    """An HTTP server with ranges, on loopback, for the files in `tmp_path`."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ranges_served(tmp_path) as server:
        yield server


@pytest.fixture
def media(tmp_path, monkeypatch):
    """The current folder, with clip.mp4, photo.png and bad.jpg."""
    monkeypatch.chdir(tmp_path)
    write_clip(tmp_path / "clip.mp4", size=(320, 160))
    noise_image(900, 600).save("photo.png")
    (tmp_path / "bad.jpg").write_text("not a picture")
    return tmp_path
