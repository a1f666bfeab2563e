import json
import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest
import safetensors.torch
import torch

from pyvlpre import Preprocessor, load_batch
from pyvlpre.datasets.folder import owning
from pyvlpre.datasets.inputs import gather
from pyvlpre.families import PRESETS
from tests.cli import COMMAND, invoke
from tests.support.clips import write_clip
from tests.support.helpers import ROOT, assert_same, encoded, noise_image


def manifest(folder):
    return [json.loads(it) for it in Path(folder, "manifest.jsonl").read_text().splitlines()]


def statuses(*arguments, status=0):
    invoke("run", *arguments, "-o", "out", status=status)
    return [it["status"] for it in manifest("out")]


def assert_same_batch(actual, expected):
    assert repr(actual) == repr(expected)
    assert list(actual.model_inputs) == list(expected.model_inputs)
    for name, value in expected.model_inputs.items():
        assert type(actual.model_inputs[name]) is type(value)
        assert_same(actual.model_inputs[name], value)
    assert_same(actual.pixel_values, expected.pixel_values)
    assert list(actual._rows) == list(expected._rows)


@pytest.mark.parametrize("model", list(PRESETS)[4:])
def test_a_result_loads_back_as_the_batch(media, model):
    statuses("clip.mp4", "photo.png", "--model", model, "--frames", 3, "--dtype", "bfloat16")
    preprocessor = Preprocessor(model, dtype=torch.bfloat16)
    expected = preprocessor.video("clip.mp4", num_frames=3), preprocessor.images("photo.png")
    for entry, batch in zip(manifest("out"), expected, strict=True):
        path = media / "out" / entry["output"]
        assert_same_batch(load_batch(path), batch)
        assert_same_batch(load_batch(path.read_bytes()), batch)
        assert_same(safetensors.torch.load_file(path)["pixel_values"], batch.pixel_values)
        assert path.stat().st_mode == (media / "bad.jpg").stat().st_mode


def test_format_version_1():
    """Every later release must open this."""
    record = (
        '{"format_version": 1, "options": {}, "num_tiles": [1, 1], "num_tokens": 8, '
        '"num_bytes": 6, "frame_indices": [3, 9], "timestamps": [0.12, 0.36], "backend": "avx2", '
        '"decoder": "pyav", "rows": [[0, 1], [1, 2]], "model_inputs": {'
        '"input_image_embeds": {"tensor": "pixel_values", "is_list": false}, '
        '"num_img_tokens": {"tensor": "num_img_tokens", "is_list": true}}}'
    )
    tensors = {"pixel_values": torch.ones(2, 3, 1, 1), "num_img_tokens": torch.tensor([4, 4])}
    batch = load_batch(safetensors.torch.save(tensors, {"pyvlpre": record}))
    assert (batch.frame_indices, batch.model_inputs["num_img_tokens"]) == ([3, 9], [4, 4])
    assert batch.model_inputs["input_image_embeds"] is batch.pixel_values
    for metadata, message in [
        ({"pyvlpre": record.replace(": 1,", ": 99,", 1)}, "version 99 needs a newer"),
        (None, "not a whole pyvlpre result"),
    ]:
        with pytest.raises(ValueError, match=message):
            load_batch(safetensors.torch.save(tensors, metadata))


def test_only_what_changed_is_made_again(media):
    files = "clip.mp4", "photo.png"
    assert statuses(*files, "--frames", 2) == ["written", "written"]
    assert statuses(*files, "--frames", 2) == ["unchanged", "unchanged"]
    assert statuses(*files, "--frames", 3) == ["written", "unchanged"]
    noise_image(50, 50).save("photo.png")
    assert statuses(*files, "--frames", 3) == ["unchanged", "written"]
    video, image = (media / "out" / it["output"] for it in manifest("out"))
    os.truncate(video, video.stat().st_size - 1)
    with pytest.raises(ValueError, match="not a whole"):
        load_batch(video)
    assert statuses(*files, "--frames", 3) == ["written", "unchanged"]
    (media / "photo.png").write_text("no longer a picture")
    assert statuses(*files, "--frames", 3, "--max-tokens", 1, status=1) == ["failed", "failed"]
    assert [it["earlier"]["output"] for it in manifest("out")] == [video.name, image.name]


def test_a_changed_config_is_noticed(media):
    for side in (28, 56):
        config = {"model_type": "internvl_chat", "force_image_size": side}
        (media / "config.json").write_text(json.dumps(config))
        assert statuses("photo.png", "--model", ".") == ["written"]


def test_names_do_not_collide_and_failures_are_listed(media):
    names = [
        "a/x.png",
        "b/x.png",
        "b/x.PNG",
        "b/" + "長" * 80 + ".png",
        os.fsdecode(b"b/\xff\n.png"),
    ]
    for seed, name in enumerate(names):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_bytes(encoded(noise_image(20, 20, seed)))
    for ignored in ("a/notes.json", "a/._x.png"):
        Path(ignored).write_text("{}")
    result = invoke("run", "bad.jpg", "a", "b", "a/x.png", "none.mp4", "-o", "out", status=1)
    assert result.stdout.startswith("5 written, 0 unchanged, 2 failed")
    assert "bad.jpg: not an image" in result.stderr
    entries = [it for it in manifest("out") if it["output"]]
    assert sorted(it["source"] for it in entries) == sorted(str(media / it) for it in names)
    for entry in entries:
        expected = Preprocessor("internvl2").images(entry["source"])
        assert_same_batch(load_batch(media / "out" / entry["output"]), expected)


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
)
def test_list_files(media, encoding):
    (media / "lists").mkdir()
    for name in ("lists/é .png", "lists/#1.png"):
        shutil.copy("photo.png", name)
    lines = ["# a comment", "", "é .png", "#1.png", ' "../clip.mp4" ', "photo.png", "none.png"]
    Path("lists/all.txt").write_bytes("\r\n".join(lines).encode(encoding))
    expected = ["lists/é .png", "lists/#1.png", "clip.mp4", "photo.png", "lists/none.png"]
    assert gather(["lists/all.txt"]) == [str(media / it) for it in expected]
    assert "1 written" in invoke("run", "-", "-o", "out", input="photo.png\n").stdout


def test_a_list_may_hold_names_that_are_not_utf_8_but_must_be_text(media):
    shutil.copy("photo.png", name := os.fsdecode(b"caf\xe9.png"))
    Path("list.txt").write_bytes(b"caf\xe9.png\n")
    assert gather(["list.txt"]) == [str(media / name)]
    Path("list.txt").write_bytes("photo.png\n".encode("utf-16") + b"#")  # cut within a character
    assert gather(["list.txt"])[0] == str(media / "photo.png")
    for binary in ("clip.mp4", "photo.png"):
        with pytest.raises(ValueError, match=r"list\.txt: not a text file"):
            gather([shutil.copy(binary, "list.txt")])


def test_a_parent_folder_behind_a_link(media):
    (media / "real/lists").mkdir(parents=True)
    shutil.copy("bad.jpg", "real/photo.png")
    Path("link").symlink_to("real/lists")
    Path("link/all.txt").write_text("../photo.png")
    assert gather(["link/all.txt"]) == [str(media.resolve() / "real/photo.png")]


def test_an_emptied_input_and_a_missing_one_keep_their_results(media):
    statuses("clip.mp4", "photo.png", "--frames", 1)
    Path("clip.mp4").unlink()
    Path("photo.png").write_bytes(b"")
    assert statuses("clip.mp4", "photo.png", "--frames", 1, status=1) == ["failed"] * 2
    for entry, tokens in zip(manifest("out"), (256, 1792), strict=True):
        assert load_batch(media / "out" / entry["earlier"]["output"]).num_tokens == tokens


def test_an_unreadable_folder_or_list_is_one_failure(media, monkeypatch):
    def scandir(path, real=os.scandir):  # permissions do not bind root
        if str(path).endswith("locked"):
            raise PermissionError(13, "Permission denied", path)
        return real(path)

    (media / "in/locked").mkdir(parents=True)
    shutil.copy("photo.png", "in")
    monkeypatch.setattr(os, "scandir", scandir)
    assert statuses("in", "none.txt", status=1) == ["written", "failed", "failed"]
    assert manifest("out")[1]["error"].endswith("locked: Permission denied")


def test_one_run_at_a_time_and_a_failing_disk(media, monkeypatch):
    with owning(media / "out"):
        assert "another run" in invoke("run", "photo.png", "-o", "out", status=1).stderr

    def fail(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", fail)
    assert "No space left" in invoke("run", "photo.png", "-o", "out", status=1).stderr
    assert [it.name for it in (media / "out").iterdir()] == ["manifest.jsonl"]


def many_files(folder, count):
    """Videos and images, a twentieth of them broken; and a model with small tiles."""
    folder.mkdir()
    (folder / "config.json").write_text('{"model_type": "internvl_chat", "force_image_size": 112}')
    kinds = [(".jpg", encoded(noise_image(200 + n, 150, n), "JPEG")) for n in range(11)]
    kinds += [
        (".mp4", write_clip(folder / "clip.mp4", ticks=range(10 + n)).read_bytes())
        for n in range(6)
    ]
    (folder / "clip.mp4").unlink()
    for number in range(count):
        suffix, data = kinds[number % len(kinds)]
        (folder / f"{number:04}{suffix}").write_bytes(data[:700] if number % 20 == 7 else data)
    return [folder, "--model", folder, "--frames", "2"]


def results_in(folder):
    return list(folder.glob("*.safetensors"))


def wait_for(condition, process):
    deadline = time.monotonic() + 240
    while not (result := condition()):
        assert process.poll() is None
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result


@pytest.mark.slow
def test_two_thousand_files_with_two_kills(tmp_path):
    out, arguments = tmp_path / "out", many_files(tmp_path / "in", 2000)
    command = [*COMMAND, "run", *arguments, "-o", out]
    quiet = {"cwd": ROOT, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}

    def resident_megabytes(process):
        return int(Path(f"/proc/{process.pid}/statm").read_text().split()[1]) / 256

    for done in (100, 1500):
        with subprocess.Popen(command, **quiet) as process:
            wait_for(lambda: len(results_in(out)) >= done // 4, process)  # noqa: B023
            early = resident_megabytes(process)
            wait_for(lambda: len(results_in(out)) >= done, process)  # noqa: B023
            growth = resident_megabytes(process) - early
            process.send_signal(signal.SIGKILL)
    assert growth < 40  # the results in between come to 250 MB
    kept = len(results_in(out))
    assert subprocess.run(command, **quiet).returncode == 1

    entries, preprocessor = manifest(out), Preprocessor.from_pretrained(tmp_path / "in")
    assert [n for n, it in enumerate(entries) if it["error"]] == list(range(7, 2000, 20))
    assert sum(it["status"] == "unchanged" for it in entries) == kept < 1900
    assert len(list(out.iterdir())) == 1900 + 1
    for entry in filter(lambda it: not it["error"], entries):
        if entry["source"].endswith(".mp4"):
            expected = preprocessor.video(entry["source"], num_frames=2)
        else:
            expected = preprocessor.images(entry["source"])
        assert_same_batch(load_batch(out / entry["output"]), expected)


def test_entries_that_are_no_files_here_are_explained(media):
    (media / "sub").mkdir()
    shutil.copy("photo.png", "sub")
    Path("report.pdf").write_text("%PDF-1.4")
    lines = [
        "sub\\photo.png",
        (media / "photo.png").as_uri(),
        "nowhere://example/a.png",
        "C:\\a.png",
    ]
    for name in ("all.txt", "all.csv"):
        Path(name).write_text("\n".join(lines))
    assert (
        statuses("all.txt", "all.csv", "report.pdf", status=1) == ["written"] * 2 + ["failed"] * 4
    )
    assert [it["error"].removeprefix(f"{media}/")[:56] for it in manifest("out")[2:]] == [
        "nowhere://example/a.png: no such file; URLs are not fetc",
        "C:\\a.png: no such file; this is a path on Windows; give ",
        "all.csv: not an image; a list must be named .txt, with o",
        "report.pdf: the PDF is damaged: its end is missing",
    ]


@pytest.mark.slow
def test_ctrl_c_while_torch_loads_leaves_no_traceback(tmp_path):
    (tmp_path / "torch.py").write_text("import os, signal\nos.kill(os.getpid(), signal.SIGINT)\n")
    environment = {**os.environ, "PYTHONPATH": f"{tmp_path}{os.pathsep}{ROOT}"}
    result = subprocess.run(
        [*COMMAND, "doctor"],
        env=environment,
        capture_output=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # jobs may ignore it
    )
    assert (result.returncode, result.stderr) == (130, b"")
