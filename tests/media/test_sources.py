"""The ways in which users hand files and pixels over."""

import base64
import io
import tarfile
import urllib.parse
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image, ImageFile, ImageSequence

from pyvlpre import MediaError, Preprocessor, probe, read_image
from tests.support.clips import write_clip
from tests.support.helpers import assert_same, encoded, noise, noise_image

TILES = Preprocessor("internvl2", dtype=torch.uint8)
ARRAYS = [noise(40, 30, seed) for seed in range(3)]
FILES = [encoded(Image.fromarray(it)) for it in ARRAYS]


def pages():
    first, *others = map(Image.fromarray, ARRAYS)
    data = encoded(first, "TIFF", save_all=True, append_images=others)
    return ImageSequence.Iterator(Image.open(io.BytesIO(data)))


def refilled(buffer, contents):
    for content in contents:
        buffer[:] = content
        yield buffer


def closed_after_use():
    for data in FILES:
        with io.BytesIO(data) as file, Image.open(file) as image:
            yield image


def streamed_tar(files=FILES):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        for number, data in enumerate(files):
            member = tarfile.TarInfo(str(number))
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    with tarfile.open(fileobj=io.BytesIO(buffer.getvalue()), mode="r|") as archive:
        yield from map(archive.extractfile, archive)


@pytest.mark.parametrize("on_error", ["raise", "report"])
@pytest.mark.parametrize(
    "make",
    [
        pages,
        closed_after_use,
        streamed_tar,
        lambda: refilled(np.empty_like(ARRAYS[0]), ARRAYS),
        lambda: refilled(torch.empty(30, 40, 3, dtype=torch.uint8), map(torch.from_numpy, ARRAYS)),
        lambda: refilled(bytearray(), FILES),
    ],
)
def test_each_item_of_an_iterator_is_taken_as_it_is_yielded(make, on_error):
    batch = TILES.images(make(), max_tiles=1, on_error=on_error)
    assert_same(batch.pixel_values, TILES.images(ARRAYS, max_tiles=1).pixel_values)
    assert TILES.estimate_images(make(), max_tiles=1).num_tokens == batch.num_tokens


def test_images_that_an_iterator_opens_are_not_decoded_before_the_budget_is_known(monkeypatch):
    monkeypatch.setattr(ImageFile.ImageFile, "load", lambda _: pytest.fail("it was decoded"))
    with pytest.raises(ValueError, match="max_tokens=10 is too few"):
        TILES.images(closed_after_use(), max_tokens=10)


def test_videos_from_a_streamed_tar(tmp_path):
    clips = [write_clip(tmp_path / "clip.mp4", ticks=range(n)).read_bytes() for n in (5, 9)]
    batches = TILES.videos(streamed_tar(clips), fps=25)
    assert [len(it.frame_indices) for it in batches] == [5, 9]


def test_an_output_that_overlaps_an_input_is_refused():
    memory = torch.zeros(2, 3, 448, 448, dtype=torch.uint8)
    for source in (memory[1], memory[1].numpy().transpose(1, 2, 0)[::-1], [ARRAYS[0], memory[1]]):
        with pytest.raises(ValueError, match=r"out overlaps the memory of image \d"):
            TILES.images(source, max_tiles=1, out=memory)
    memory[1] = 7
    assert TILES.images(memory[1], out=memory[:1]).pixel_values.eq(7).all()


def test_more_kinds_of_source(tmp_path):
    data, text = FILES[0], base64.b64encode(FILES[0]).decode()
    assert {"+", "/"} <= set(text)
    (path := tmp_path / "é 100%25.png").write_bytes(data)
    for source in [
        SimpleNamespace(read=lambda: data),
        path.as_uri(),
        f"file://localhost{path}",
        f"file:{path}",
        {"bytes": data, "path": "elsewhere.png"},
        {"bytes": None, "path": str(path)},
        "data:image/png;base64," + base64.urlsafe_b64encode(data).decode().rstrip("="),
        "data:image/png;base64," + base64.encodebytes(data).decode().replace("\n", "\r\n"),
        "data:image/png; BASE64;charset=utf-8," + urllib.parse.quote(text, safe=""),
    ]:
        assert_same(read_image(source), ARRAYS[0], source)
        assert TILES.images(source).num_tiles == TILES.images(data).num_tiles
    for kind in (str, object):
        assert TILES.images(np.array([path, path], kind), max_tiles=1).num_tiles == [1, 1]
    clip = write_clip(tmp_path / "clip.mp4")
    assert probe(clip.as_uri()) == probe({"path": clip}) == probe(clip)


def closed_image():
    with Image.open(io.BytesIO(FILES[0])) as image:
        return image


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (base64.b64encode(FILES[0]).decode(), "put 'data:;base64,' in front"),
        (base64.b64encode(encoded(noise_image(1, 1))).decode(), "put 'data:;base64,' in front"),
        ("data:;base64,AAAA*AAAA", "bad base64"),
        (r"C:\Users\me\a.png", "this is a path on Windows"),
        ("file://elsewhere/a.png", "URLs are not fetched"),
        (closed_image(), "closed before its pixels were loaded"),
        ({"bytes": None, "path": None}, "must have a file's 'bytes' or its 'path'"),
        (None, "image 1 must be a path, .* not NoneType"),
    ],
    ids=range(8),
)
def test_the_message_gives_the_cause(source, message):
    with pytest.raises(MediaError, match=message) as caught:
        TILES.images([FILES[0], source])
    for sources in ([FILES[0], source], iter([FILES[0], source])):
        errors = TILES.images(sources, on_error="report").errors
        assert {at: str(it) for at, it in errors.items()} == {1: str(caught.value)}


def test_none_among_videos_is_one_reported_error(tmp_path):
    clip = write_clip(tmp_path / "clip.mp4")
    error, batch = TILES.videos([None, clip], num_frames=1, on_error="report")
    assert ("not NoneType" in str(error), batch.num_tokens) == (True, 256)
    with pytest.raises(TypeError, match="video 0 must be a path"):
        list(TILES.videos([None]))


def test_a_file_object_with_only_read_and_seek(tmp_path):
    class Minimal:
        def read(self, size):
            return file.read(min(size, 1000))

        def seek(self, offset, whence):
            return file.seek(offset, whence)

    with write_clip(tmp_path / "clip.mp4").open("rb") as file:
        file.seek(7)
        assert probe(Minimal()).num_frames == 40
        assert file.tell() == 7
