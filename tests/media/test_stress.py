import json

import pytest

from tests.support.helpers import run_python

pytestmark = pytest.mark.slow


def test_mutated_media_gives_a_result_or_a_media_error():
    counts = json.loads(run_python("-m", "tests.media.stress", "fuzz", "1500"))
    assert min(counts["results"], counts["errors"]) > 300
    assert counts["peak_growth_mb"] < 500


def test_memory_files_and_threads_stay_flat():
    warm, *_, last = json.loads(run_python("-m", "tests.media.stress", "soak", "5000"))
    assert last["mb"] - warm["mb"] < 30
    assert last["files"] == warm["files"]
    assert last["threads"] <= warm["threads"] + 2
