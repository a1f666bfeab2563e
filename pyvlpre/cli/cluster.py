"""`pyvlpre run --ray`."""

import logging
import os
import re
from pathlib import Path
from typing import Any

from pyvlpre.datasets.folder import Record, Records, convert
from pyvlpre.datasets.job import Job
from pyvlpre.integrations.ray import Preprocess
from pyvlpre.runtime import limits

_ROWS_IN_A_TASK = 8


class _Worker(Preprocess):
    """Its settings were read by the command, so the workers need not have the model."""

    def __init__(self, job: Job, folder: Path, bounds: limits.Limits) -> None:
        self._job, self._folder, self._limits = job, folder, bounds

    def _stored(self, path: str, folder: Path) -> dict[str, Any]:
        result, kind = convert(self._job, path, folder, fetches=True)
        return {**result._asdict(), "kind": kind}


def on_ray(job: Job, paths: list[str], folder: Path, jobs: int | None, address: str) -> Records:
    try:
        import ray
        import ray.data
    except ImportError as error:
        raise ImportError("--ray needs Ray Data: pip install 'ray[data]'") from error

    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    ray.init(address or None, logging_level=logging.ERROR, include_dashboard=False)
    try:
        logging.getLogger("ray.data").setLevel(logging.ERROR)
        ray.data.DataContext.get_current().enable_progress_bars = False
        resources = ray.cluster_resources()
        gpus = int(job.device.startswith("cuda"))
        if gpus and not resources.get("GPU"):
            raise ValueError("--device cuda needs a Ray cluster with a GPU")
        workers = max(1, int(resources.get("GPU" if gpus else "CPU", 0)))
        workers = min(jobs or workers, len(paths))
        cores = max(1, min(int(resources.get("CPU", 0)) // workers, 8))
        blocks = max(workers, min(len(paths) // _ROWS_IN_A_TASK, 10_000))
        rows = [{"path": os.fsencode(path)} for path in paths]  # a path need not be text
        done = ray.data.from_items(rows, override_num_blocks=blocks).map_batches(
            _Worker,
            fn_constructor_args=(job, folder.absolute(), limits.current()),
            batch_size=_ROWS_IN_A_TASK if gpus else None,  # with a GPU, Ray demands a number
            compute=ray.data.ActorPoolStrategy(min_size=1, max_size=workers),
            num_cpus=cores,
            num_gpus=gpus,
        )
        for row in done.iter_rows():
            path, kind = os.fsdecode(row.pop("path")), row.pop("kind")
            yield path, Record(**row), kind
    except ray.exceptions.RayError as error:
        text = str(error).strip()  # tracebacks, with advice after them
        causes = re.findall(r"^[\w.]+Error: .*", text, re.MULTILINE) or text.splitlines()
        raise OSError(f"Ray failed: {causes[-1]}") from error
    finally:
        ray.shutdown()
