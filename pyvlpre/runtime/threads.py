"""How many threads to use."""

import functools
import math
import os
import sys
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from pyvlpre.errors import environment_int, positive_int

_MOST = 4096
_ROOT = Path("/")
_chosen: int | None = None


def set_num_threads(n: int | None) -> None:
    """Use `n` threads in this process, however many threads call into pyvlpre.

    `None` restores the default: `PYVLPRE_NUM_THREADS` if it is set, otherwise the cores that CPU
    affinity and the container's quota allow, divided among DataLoader workers.
    """
    global _chosen
    _chosen = None if n is None else min(positive_int("the number of threads", n), _MOST)


def num_threads() -> int:
    if _chosen is not None:
        return _chosen
    if requested := environment_int("PYVLPRE_NUM_THREADS", least=1):
        return min(requested, _MOST)
    cores = min(_allowed_cores(), quota_cores(_ROOT) or _MOST)
    worker = getattr(sys.modules.get("torch.utils.data"), "get_worker_info", lambda: None)()
    return max(1, cores // worker.num_workers) if worker else cores


def _allowed_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(os.getpid()))
    return os.cpu_count() or 1


@functools.cache
def quota_cores(root: Path) -> int | None:
    """The tightest CPU quota of this process's control group and its ancestors, rounded up."""
    quotas = []
    for folder in _control_groups(root):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            try:
                quota, period = " ".join((folder / name).read_text() for name in names).split()
                if int(quota) > 0:
                    quotas.append(math.ceil(int(quota) / int(period)))
            except (OSError, ValueError):  # no such controller here, or the quota is "max"
                continue
    return min(quotas, default=None)


def _control_groups(root: Path) -> Iterator[Path]:
    try:
        lines = (root / "proc/self/cgroup").read_text().splitlines()
    except OSError:
        return
    for line in lines:
        _, controllers, path = line.split(":", 2)
        if not controllers or "cpu" in controllers.split(","):
            # In a container the mount starts at the group itself, which the last parent covers.
            group = PurePosixPath(path.lstrip("/"))
            for ancestor in (group, *group.parents):
                yield root / "sys/fs/cgroup" / ("cpu" if controllers else "") / ancestor
