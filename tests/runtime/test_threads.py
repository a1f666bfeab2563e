import contextlib
import itertools
import os
import queue
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import pyvlpre
from pyvlpre import Preprocessor
from pyvlpre.runtime.prefetch import map_ahead
from pyvlpre.runtime.threads import num_threads, quota_cores
from pyvlpre.runtime.workers import arrivals
from tests.support.clips import write_clip
from tests.support.helpers import assert_same, encoded, noise, noise_image, run_python

each_way = pytest.mark.parametrize("ahead", [{}, {"max_bytes_ahead": 1 << 30}])


class Mixed(torch.utils.data.Dataset):
    def __init__(self, clip):
        self.clip, self.preprocessor = clip, Preprocessor("internvl2")
        self.files = [encoded(noise_image(300, 200, seed)) for seed in range(3)]

    def __len__(self):
        return 4

    def __getitem__(self, number):
        pyvlpre.set_num_threads(3)
        if number % 2:
            return self.preprocessor.images(self.files[:number], max_tiles=2).pixel_values
        return self.preprocessor.video(self.clip, num_frames=2 + number).pixel_values


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return Mixed(write_clip(tmp_path_factory.mktemp("threads") / "clip.mp4"))


def test_sixteen_callers_share_one_preprocessor(dataset):
    expected = [dataset[n] for n in range(4)]
    with ThreadPoolExecutor(16) as callers:
        assert all(callers.map(lambda n: torch.equal(dataset[n % 4], expected[n % 4]), range(96)))


@pytest.mark.parametrize("method", ["fork", "spawn"])
@pytest.mark.slow
def test_dataloader_workers(dataset, method):
    expected = [dataset[n] for n in range(4)]  # so the pools exist before the fork
    loader = torch.utils.data.DataLoader(
        dataset, batch_size=None, num_workers=2, multiprocessing_context=method, timeout=120
    )
    for result, wanted in zip(loader, expected, strict=True):
        assert_same(result, wanted)
    assert_same(dataset[0], expected[0])


@pytest.mark.slow
def test_the_gil_is_released():
    """Without forced switches, the other thread runs only while this one has let go."""
    code = """
import sys, threading, numpy as np, torch, pyvlpre
from pyvlpre import _cpu
from tests.support.plans import resizing
from pyvlpre.media.image.pictures import open_image
pixels = open_image(np.zeros((3000, 3000, 3), np.uint8)).load()
copy = _cpu.Program(resizing((3000, 3000), (99, 99), "lanczos"), "torch.uint8")
out, go, seen = torch.empty(99 * 99 * 3, dtype=torch.uint8), threading.Event(), []
sys.setswitchinterval(1000)
threading.Thread(target=lambda: go.wait() and seen.append(1)).start()
go.set()
for _ in range(300):  # on a busy machine the other thread may not be given a core at once
    if not seen:
        _cpu.run([(copy, pixels, [[0]])], [out], "scalar", 1)
print(len(seen))
"""
    assert run_python("-c", code) == "1\n"


def test_one_image_is_split_over_threads():
    def running():
        return len(os.listdir("/proc/self/task"))  # noqa: PTH208

    before = running()
    pyvlpre.set_num_threads(24)
    pyvlpre.resize(noise(2000, 2000), (1500, 1500))
    assert running() > before + 8


def test_where_the_thread_count_comes_from(monkeypatch):
    monkeypatch.delenv("PYVLPRE_NUM_THREADS", raising=False)
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(allowed)])
    try:
        assert num_threads() == 1
    finally:
        os.sched_setaffinity(0, allowed)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    monkeypatch.setattr("pyvlpre.runtime.threads.quota_cores", lambda _: 3)
    assert num_threads() == 3
    monkeypatch.setenv("PYVLPRE_NUM_THREADS", "5")
    assert num_threads() == 5
    monkeypatch.setenv("PYVLPRE_NUM_THREADS", "many")
    with pytest.raises(ValueError, match="PYVLPRE_NUM_THREADS must be an integer"):
        num_threads()
    pyvlpre.set_num_threads(9)
    assert num_threads() == 9
    with pytest.raises(ValueError, match="at least 1"):
        pyvlpre.set_num_threads(0)


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/", {"cpu.max": "250000 100000"}, 3),
        ("0::/", {"cpu.max": "max 100000"}, None),
        ("0::/a/b", {"a/cpu.max": "200000 100000", "a/b/cpu.max": "800000 100000"}, 2),
        ("4:cpu,cpuacct:/x", {"cpu/cpu.cfs_quota_us": "500", "cpu/cpu.cfs_period_us": "1000"}, 1),
        ("4:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, None),
    ],
)
def test_container_quota(tmp_path, groups, files, expected):
    paths = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in {"proc/self/cgroup": groups, **paths}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert quota_cores(tmp_path) == expected


def test_decoders_wait_for_a_slow_consumer_and_stop_with_it():
    made = []

    def endless():
        for number in itertools.count():
            made.append(number)
            yield number

    pyvlpre.set_num_threads(2)
    groups = arrivals([endless] * 5)
    taken = len(next(groups))
    time.sleep(0.2)
    groups.close()
    assert len(made) <= taken + 5


@pytest.mark.parametrize(("max_bytes", "ahead"), [(1, 1), (100, 2), (1000, 8)])
def test_working_ahead_stays_within_its_bytes(max_bytes, ahead):
    made = threading.Semaphore(0)

    def prepare(number):
        return 40, lambda: made.release() or number

    results = map_ahead(prepare, itertools.count(), depth=8, max_bytes=max_bytes)
    assert next(results) == 0
    assert all(made.acquire(timeout=60) for _ in range(1 + ahead))
    assert not made.acquire(timeout=0.2)
    assert list(itertools.islice(results, 20)) == list(range(1, 21))
    results.close()


@pytest.mark.slow
def test_a_forgotten_iterator_and_a_late_thread_survive_exit(dataset):
    code = f"""
import pyvlpre, threading
pyvlpre.set_num_threads(4)
batches = pyvlpre.Preprocessor("internvl2").videos([{str(dataset.clip)!r}] * 9, max_bytes_ahead=1)
print(next(batches).num_tokens)
late = lambda: print(len(pyvlpre.read_frames({str(dataset.clip)!r}, [1, 30])))
threading.Thread(target=lambda: threading.main_thread().join() or late()).start()
"""
    assert run_python("-c", code, timeout=60).split() == ["8192", "2"]


@each_way
def test_a_finished_video_does_not_wait_for_the_next_source(dataset, ahead):
    waiting = queue.Queue()
    batches = dataset.preprocessor.videos(iter(waiting.get, None), num_frames=1, **ahead)
    with ThreadPoolExecutor(1) as caller:
        try:
            for _ in range(2):
                waiting.put(dataset.clip)
                assert caller.submit(next, batches).result(60).num_tokens == 256
        finally:
            waiting.put(None)
    assert list(batches) == []


@each_way
def test_an_error_of_the_sources_comes_in_its_turn(dataset, ahead):
    def sources():
        yield dataset.clip
        raise KeyError("no more")

    batches = dataset.preprocessor.videos(sources(), num_frames=1, **ahead)
    assert next(batches).num_tokens == 256
    with pytest.raises(KeyError, match="no more"):
        next(batches)


@pytest.mark.slow
def test_work_ahead_stops_when_the_program_ends():
    """All jobs but the first would go on for ever, and the iterator is still referred to."""
    code = """
import time
from pyvlpre.runtime.prefetch import map_ahead
from pyvlpre.runtime import cancellation
def job(number):
    while number:
        cancellation.check()
        time.sleep(0.01)
    return "first"
results = map_ahead(lambda n: (0, lambda: job(n)), iter(range(99)), 4, 1, blocking=True)
print(next(results))
"""
    assert run_python("-c", code, timeout=60) == "first\n"


@pytest.mark.slow
def test_a_forked_pool_works_after_calls_in_the_parent():
    code = """
import multiprocessing, numpy as np, torch, pyvlpre
from pyvlpre.integrations.deepseek_vl import VLChatProcessor
from tests.support.helpers import FAMILIES
from tests.support.processors import byte_tokenizer, video_processor
torch.set_num_threads(4)
rgba, clip = torch.from_numpy(np.zeros((900, 700, 4), "uint8")), np.zeros((4, 64, 64, 3), "uint8")
def work(_):
    for model in FAMILIES:
        pyvlpre.Preprocessor(model).images(iter([rgba, rgba[:300]]))
    smol = pyvlpre.accelerate(video_processor("SmolVLM"))
    smol([clip, clip[:1]], do_sample_frames=False, return_tensors="pt")
    VLChatProcessor("deepseek-vl-1.3b", byte_tokenizer())(prompt="Hi")
    return 1
def work_and_use_torch(_):
    return work(_) * int(torch.ones(1 << 22).sum() > 0)
work(0)
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(pool.map_async(work_and_use_torch, [0]).get(60))
"""
    assert run_python("-c", code, timeout=120) == "[1]\n"


def test_sources_from_sqlite_stay_on_their_thread(dataset):
    with contextlib.closing(sqlite3.connect(":memory:")) as database:
        query = "select ? union all select ?", [str(dataset.clip)] * 2

        def paths():
            for (path,) in database.execute(*query):
                yield path

        for sources in (paths(), (it[0] for it in database.execute(*query))):
            assert len(list(dataset.preprocessor.videos(sources, num_frames=1))) == 2


def test_a_slow_source_can_be_used_again_after_a_break(dataset):
    def slowly():
        for _ in range(50):
            time.sleep(0.1)
            yield dataset.clip

    batches = dataset.preprocessor.videos(sources := slowly(), num_frames=1, max_bytes_ahead=1)
    next(batches)
    batches.close()
    assert next(sources) == dataset.clip


@pytest.mark.parametrize("has_length", [False, True])
def test_stopping_early_leaves_the_other_jobs_in_a_queue(dataset, has_length):
    class Draining:
        def __len__(self):
            return jobs.qsize()

        def __iter__(self):
            return iter(jobs.get_nowait, None)

    jobs = queue.Queue()
    for _ in range(9):
        jobs.put(dataset.clip)
    batches = dataset.preprocessor.videos(
        Draining() if has_length else iter(Draining()), num_frames=1
    )
    assert [it.num_tokens for it in itertools.islice(batches, 2)] == [256, 256]
    batches.close()
    assert jobs.qsize() == 7


@pytest.mark.slow
def test_an_error_ends_the_work_ahead_without_a_deadlock():
    """Jobs finish while the iterator is being closed, which is a race."""
    code = """
import sys, threading, time
from pyvlpre.runtime.prefetch import map_ahead
sys.setswitchinterval(1e-6)
for _ in range(1500):
    try:
        list(map_ahead(lambda n: (0, lambda: 1 / 0), range(200), 64, 1, threads=4))
    except ZeroDivisionError:
        pass
for thread in threading.enumerate()[1:]:
    thread.join()
print("done")
"""
    assert run_python("-c", code, timeout=120) == "done\n"
