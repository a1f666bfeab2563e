import asyncio
import io
import threading

import pytest

import pyvlpre
from pyvlpre.backends.cpu import CpuBackend
from pyvlpre.media.image import native
from pyvlpre.runtime import cancellation
from tests.support.clips import write_clip
from tests.support.helpers import assert_same, encoded, noise, noise_image


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    return write_clip(tmp_path_factory.mktemp("awaiting") / "clip.mp4", ticks=range(200))


@pytest.mark.needs("av")
def test_the_results_and_the_errors_are_the_blocking_calls(clip, backend, device):
    pre, image = pyvlpre.Preprocessor("internvl2", device), noise_image(90, 60)

    async def calls():
        video, images = pre.video_async(clip, num_frames=2), pre.images_async(image, max_tiles=1)
        return await asyncio.gather(
            video, images, pre.video_async("no.mp4"), return_exceptions=True
        )

    video, images, error = asyncio.run(calls())
    assert_same(video.pixel_values, pre.video(clip, num_frames=2).pixel_values)
    assert_same(images.pixel_values, pre.images(image, max_tiles=1).pixel_values)
    assert isinstance(error, pyvlpre.MediaError)


@pytest.mark.parametrize("kind", ["arrays", "files", "video", "changes"])
def test_cancelling_ends_the_work_after_the_step_at_hand(clip, monkeypatch, kind):
    pre, steps, started, run = (
        pyvlpre.Preprocessor("internvl2"),
        [],
        threading.Event(),
        CpuBackend.run,
    )
    pyvlpre.set_num_threads(2)

    def held(self, work, tensors):
        started.set()
        assert cancellation.signals()[-1].wait(30)
        run(self, work, tensors)
        steps.append(len(work))

    async def cancelled():
        if kind in ("arrays", "files"):
            make = noise if kind == "arrays" else lambda *it: encoded(noise_image(*it))
            call = pre.images_async([make(20, 20, it) for it in range(100)])
        else:
            call = pre.video_async(clip, num_frames=100, select=kind.replace("video", "even"))
        task = asyncio.create_task(call)
        assert await asyncio.to_thread(started.wait, 30)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        assert steps, "the cancellation came back before the work had stopped"
        assert await asyncio.to_thread(cancellation.signals) == ()

    monkeypatch.setattr(CpuBackend, "run", held)
    asyncio.run(cancelled())
    assert sum(steps) <= 6


def test_a_jpeg_is_given_up_and_not_left_to_pillow():
    file = io.BytesIO(encoded(noise_image(64, 64), "JPEG"))
    cancellation.obey(cancellation.Signal(), stop := cancellation.Signal())
    try:
        assert native.decode_jpeg(file, (64, 64))
        stop.set()
        with pytest.raises(cancellation.Cancelled):
            native.decode_jpeg(file, (64, 64))
    finally:
        cancellation.obey()
