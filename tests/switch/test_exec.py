"""The command. Most of these programs import no torch, and so start at once."""

import os
import re
import signal
import subprocess
import sys

import pytest

from tests.support.clips import write_clip
from tests.support.helpers import ROOT, noise_image

RESIZE = """
from PIL import Image
def work(_=None):
    return Image.open("photo.png").resize((300, 200)).size
"""


@pytest.fixture
def folder(tmp_path):
    noise_image(500, 400).save(tmp_path / "photo.png")
    return tmp_path


def start(folder, program, *options, before=(), path=()):
    (folder / "program.py").write_text(program)
    command = [sys.executable, "-m", "pyvlpre", "exec", *options, "--", sys.executable, *before]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, (*path, ROOT)))}
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen(
        [*command, "program.py"],
        cwd=folder,
        env=environment,
        text=True,
        start_new_session=True,
        **pipes,
    )


def run(*arguments, given="", **options):
    process = start(*arguments, **options)
    printed, errors = process.communicate(given, timeout=300)
    return process.returncode, printed, errors


def row(report, kind):
    """Its native calls, and the others."""
    native, _, others = re.search(rf"^{kind}\s+(.*)", report, re.M)[1].split()
    return int(native), int(others)


@pytest.mark.parametrize("options", [(), ("--report",)])
def test_input_status_and_signals_pass(folder, options):
    assert run(folder, "print(input()); exit(3)", *options, given="hello\n")[:2] == (3, "hello\n")
    waits = "import signal, time\n{}\nprint(flush=True)\ntime.sleep(60)"
    for handler, status in [("", -signal.SIGTERM), ("signal.signal(15, lambda *_: exit(9))", 9)]:
        with start(folder, waits.format(handler), *options) as process:
            process.stdout.readline()
            process.terminate()
            assert process.wait(30) == status


@pytest.mark.parametrize("options", [[], ["--verify"]])
def test_a_command_that_is_not_there(options):
    command = [sys.executable, "-m", "pyvlpre", "exec", *options, "no-such-command", "--report"]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 127
    assert result.stderr == "Error: cannot run no-such-command: No such file or directory\n"


def test_a_signal_to_the_whole_group_comes_once(folder):
    program = """
import signal
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
print(flush=True)
print(signal.sigwait([signal.SIGINT]), signal.sigtimedwait([signal.SIGINT], 0.5))
"""
    with start(folder, program, "--report") as process:
        process.stdout.readline()
        os.killpg(process.pid, signal.SIGINT)
        assert process.communicate(timeout=30)[0] == "2 None\n"


def test_calls_while_the_interpreter_ends(folder):
    write_clip(folder / "a.mp4", size=(320, 240))
    late = f"{RESIZE}import threading\nthreading.Timer(0.2, lambda: print(work())).start()"
    assert run(folder, late) == (0, "(300, 200)\n", "")
    left_open = f"{RESIZE}import decord\nreader = decord.VideoReader('a.mp4')\nreader[3]"
    assert run(folder, left_open) == (0, "", "")


def test_a_process_imports_only_what_it_needs(folder):
    listing = "import sys; print(*{it.partition('.')[0] for it in sys.modules})"
    for program, unneeded in [
        ("", {"PIL", "numpy", "logging", "inspect"}),
        (f"{RESIZE}work()\n", set()),
    ]:
        _, printed, errors = run(folder, program + listing)
        assert not set(printed.split()) & {"torch", "av", *unneeded}
        assert not errors


def test_another_sitecustomize_still_runs(folder):
    (site := folder / "site").mkdir()
    (site / "sitecustomize.py").write_text("MARK = 'mine'")
    program = "import sitecustomize, sys; print(sitecustomize.MARK, 'startup' in str(sys.path))"
    assert run(folder, program, path=[site]) == (0, "mine False\n", "")


def test_the_report_sums_over_all_processes(folder):
    program = f"""{RESIZE}
import multiprocessing, os, subprocess, sys
if __name__ == "__main__":
    work()
    Image.new("RGB", (9, 9)).resize((5, 5))
    for method in ("fork", "spawn"):
        with multiprocessing.get_context(method).Pool(1) as pool:  # which kills its workers
            pool.map(work, range(2))
    subprocess.run([sys.executable, "-c", "import program; program.work()"], check=True)
"""
    status, _, report = run(folder, program, "--report", "--verify")
    assert status == 0, report
    assert (row(report, "Pillow's resize"), row(report, "Pillow's PNG decoder")) == ((6, 1), (6, 0))
    assert "the calls of 4 processes" in report
    assert "    1: its pictures are small\n" in report
    assert report.endswith("12 calls compared, and no difference found\n")


def test_a_difference_stops_a_program_that_catches_everything(folder):
    program = f"""{RESIZE}
import multiprocessing
from pyvlpre.media.image import resizing
work()
right = resizing.resized
resizing.resized = lambda *it, **more: right(*it, **more).point(lambda level: level | 1)

def careless(_):
    try:
        work()
    except BaseException:
        pass

with multiprocessing.get_context("fork").Pool(1) as pool:
    pool.map(careless, [0])
print("it went on")
"""
    status, printed, errors = run(folder, program, "--verify")
    assert (status, printed) == (70, "")
    assert re.search(r"program.py\", line \d+, in careless", errors)
    last = errors.splitlines()[-1]
    assert last.startswith("pyvlpre: Pillow's resize differs from the stock code for photo.png: ")
    assert last.endswith("of 180,000 values differ in the result's pixels")


@pytest.mark.slow
def test_verifying_a_training_loop_under_torchrun(folder):
    """The losses would differ if verifying drew random numbers, or changed an input twice."""
    program = """
import torch
from PIL import Image
from torchvision import transforms
from transformers import CLIPImageProcessor

own = torch.Generator().manual_seed(1)
class Noise:
    def __init__(self):
        self.generator = own
    def __call__(self, tensor):
        return tensor.add_(torch.rand((), generator=self.generator))

def sample(_):
    crop = transforms.Compose([transforms.RandomResizedCrop(160), transforms.ToTensor()])
    tensor = transforms.Compose([Noise()])(crop(Image.open("photo.png")))
    return tensor.sum() + CLIPImageProcessor()("photo.png", return_tensors="pt").pixel_values.sum()

if __name__ == "__main__":
    torch.manual_seed(0)
    print(*torch.utils.data.DataLoader(range(3), collate_fn=sample, num_workers=1))
"""
    torchrun = ["-m", "torch.distributed.run", "--master-addr=127.0.0.1", "--master-port=0"]
    status, printed, report = run(folder, program, "--report", "--verify", before=torchrun)
    assert status == 0, report
    stock = subprocess.run(
        [sys.executable, "program.py"], cwd=folder, capture_output=True, text=True
    )
    assert printed == stock.stdout
    assert row(report, "torchvision's Compose") == (3, 3)
    assert row(report, "transformers' processors") == (3, 0)
