"""One function over many tasks: in this process, on local processes, or on a Dask cluster."""

import os
from collections.abc import Callable, Generator, Iterable
from typing import TypeVar

from emu.base.errors import UsageError
from emu.study.workers.cluster import run_on_cluster
from emu.study.workers.messages import Lost, WorkerError, pack
from emu.study.workers.processes import run_on_processes

Task = TypeVar("Task")
Outcome = TypeVar("Outcome")

MAX_JOBS = 1024


def run_all(
    function: Callable[[Task], Outcome],
    tasks: Iterable[Task],
    *,
    jobs: int | None = None,
    scheduler: str | None = None,
    on_lost: Callable[[Task, str], Outcome] | None = None,
) -> Generator[tuple[Task, Outcome], None, None]:
    """Each task with its outcome, as they finish. Closing the iterator stops the work.

    `jobs` is a number of processes: None for one per core, 1 for this process alone. `function` goes to each worker
    once, and what it raises is raised here. A dead worker's task is run again; one that keeps killing its workers gets
    the outcome `on_lost(task, why)`, or else raises WorkerError.
    """
    check_placement(jobs, scheduler)
    if scheduler is not None:
        finished = run_on_cluster(pack(function), tasks, scheduler)
    elif (count := jobs or _cores()) > 1:
        finished = run_on_processes(pack(function), tasks, count)
    else:
        finished = ((task, function(task)) for task in tasks)
    try:
        for task, outcome in finished:
            if not isinstance(outcome, Lost):
                yield task, outcome
            elif on_lost is None:
                raise WorkerError(f"{task}: {outcome.why}")
            else:
                yield task, on_lost(task, outcome.why)
    finally:
        finished.close()


def check_placement(jobs: int | None, scheduler: str | None) -> None:
    if jobs is not None and not 1 <= jobs <= MAX_JOBS:
        raise UsageError(f"jobs is from 1 to {MAX_JOBS:,}, not {jobs}")
    if scheduler is not None and not scheduler.strip():
        raise UsageError("the scheduler's address is empty; it looks like tcp://HOST:8786")


def _cores() -> int:
    """Those that this process may use, which under a batch system are fewer than the machine has."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
