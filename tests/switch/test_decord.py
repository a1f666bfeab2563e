"""The switch's part. tests/integrations/test_decord.py has the frames' own tests."""

import importlib
import io

import pytest

import pyvlpre
from pyvlpre.switch.differences import difference
from tests.reference import internvl as card
from tests.support.clips import write_clip


@pytest.fixture(scope="module")
def decord():
    return importlib.import_module("decord")


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    return write_clip(tmp_path_factory.mktemp("decord") / "a.mp4", size=(320, 240), ticks=range(60))


@pytest.fixture
def reasons(switched_on):
    def compare(call):
        expected = call()
        with switched_on() as counts:
            assert not difference(call(), expected)
        return counts.reasons("decord")

    return compare


def test_internvls_card(decord, clip, reasons):
    assert reasons(lambda: card.load_video(clip, side=56, count=7)) == [""] * 7


def test_readers_keep_their_class(decord, clip, reasons):
    class Rewinding(decord.VideoReader):
        def __getitem__(self, key):
            frames = super().__getitem__(key)
            self.seek(0)
            return frames

    def call():
        reader = Rewinding(io.BytesIO(clip.read_bytes()), num_threads=1)
        assert type(reader) is Rewinding
        with decord.bridge.use_torch():
            return reader[7], reader[20:50:9], reader.next()

    assert reasons(call) == [""] * 3


def test_what_is_left_to_decord(decord, clip, reasons, tmp_path):
    small = write_clip(tmp_path / "small.mp4", ticks=range(4))
    assert reasons(lambda: decord.VideoReader(str(small))[1]) == ["the file is small"]
    assert "scale" in reasons(lambda: decord.VideoReader(str(clip), width=64, height=48)[1])[0]


def test_a_reader_that_outlasts_the_switch(decord, clip, switched_on):
    expected = decord.VideoReader(str(clip))[30:34].asnumpy()
    with switched_on():
        reader = decord.VideoReader(str(clip))
        frames = [reader[30]]
        pyvlpre.uninstall()
        frames.append(reader.next())
        pyvlpre.install()
        frames += [reader.next(), reader.next()]
    assert not difference([it.asnumpy() for it in frames], list(expected))
