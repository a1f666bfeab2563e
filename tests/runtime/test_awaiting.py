import asyncio
import io
import threading
import time

import pytest

import pyvlpre
from pyvlpre.backends.cpu import CpuBackend
from pyvlpre.media.image import native
from pyvlpre.runtime import cancellation
from tests.support.clips import write_clip
from tests.support.helpers import assert_same, encoded, noise, noise_image, run_python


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
    cancellation.obey(cancellation.Stop(), stop := cancellation.Stop())
    try:
        assert native.decode_jpeg(file, (64, 64))
        stop.set()
        with pytest.raises(cancellation.Cancelled):
            native.decode_jpeg(file, (64, 64))
    finally:
        cancellation.obey()


@pytest.mark.needs("anyio")
def test_anyios_repeated_cancellation_waits_for_the_work_too(monkeypatch):
    import anyio

    started, finished, run = threading.Event(), threading.Event(), CpuBackend.run

    def held(self, work, tensors):
        started.set()
        assert cancellation.signals()[-1].wait(30)
        time.sleep(0.1)
        run(self, work, tensors)
        finished.set()

    async def cancelled():
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(pyvlpre.Preprocessor("internvl2").images_async, noise(20, 20))
            assert await asyncio.to_thread(started.wait, 30)
            tasks.cancel_scope.cancel()
        assert finished.is_set(), "the cancellation came back before the work had stopped"

    monkeypatch.setattr(CpuBackend, "run", held)
    asyncio.run(cancelled())


@pytest.mark.slow
def test_a_forked_child_can_drop_what_an_interrupted_call_left(tmp_path):
    """The garbage of a cancelled call, and an error that the program has kept."""
    code = """
import asyncio, contextlib, gc, os, signal, sys
import pyvlpre
from pyvlpre.media.video import reading
from pyvlpre.runtime import cancellation
pyvlpre.set_num_threads(2)
pre, kept = pyvlpre.Preprocessor("internvl2"), []
gc.disable()

def fork():
    if not os.fork():
        signal.alarm(20), kept.clear(), gc.collect(), os._exit(0)
    print(os.wait()[1])

async def cancelled():
    task, loop = asyncio.create_task(pre.video_async(sys.argv[1])), asyncio.get_running_loop()
    def interrupt(*_):
        loop.call_soon_threadsafe(task.cancel)
        cancellation.signals()[-1].wait()
        cancellation.check()
    reading.frame_pixels = interrupt
    with contextlib.suppress(asyncio.CancelledError):
        await task

asyncio.run(cancelled())
fork()
reading.frame_pixels = lambda *_: 1 / 0
try:
    pre.video(sys.argv[1])
except ZeroDivisionError as error:
    kept.append(error)
fork()
"""
    clip = write_clip(tmp_path / "clip.mp4", group=250)
    assert run_python("-c", code, clip).split() == ["0", "0"]
