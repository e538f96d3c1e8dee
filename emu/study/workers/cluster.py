"""Workers that belong to a Dask cluster."""

import concurrent.futures
import contextlib
import itertools
import logging
from collections.abc import Generator, Iterable, Iterator
from typing import Any, TypeVar

from emu.base.errors import EmuError, UsageError
from emu.study.workers.messages import Lost, Parcel, WorkerError, outcome_of, perform

Task = TypeVar("Task")

_log = logging.getLogger(__name__)

_LEAST_IN_FLIGHT = 1024
_IN_FLIGHT_PER_THREAD = 4
_DISCONNECTIONS = (concurrent.futures.CancelledError, OSError)


def run_on_cluster(parcel: Parcel, tasks: Iterable[Task], address: str) -> Generator[tuple[Task, Any], None, None]:
    with _without_tracebacks(), _connect(address) as client:
        if not (threads := sum(client.nthreads().values())):
            _log.warning("the scheduler at %s has no worker yet; waiting for one", address)
        # The result of a task, unlike scattered data, is made again if the workers that hold it die.
        shipped = client.submit(Parcel, *parcel, pure=False)
        suspects = []
        for task, outcome in _run(client, shipped, iter(tasks), max(_LEAST_IN_FLIGHT, _IN_FLIGHT_PER_THREAD * threads)):
            if isinstance(outcome, Lost):
                suspects.append(task)
            else:
                yield task, outcome
        # Dask blames every task that a dying worker held, so each gets another chance alone.
        yield from _run(client, shipped, iter(suspects), 1)


@contextlib.contextmanager
def _without_tracebacks() -> Iterator[None]:
    """Dask logs several when it loses its scheduler, which the WorkerError says in a line."""

    def is_plain(record: logging.LogRecord) -> bool:
        return not record.exc_info

    logger = logging.getLogger("distributed.client")
    logger.addFilter(is_plain)
    try:
        yield
    finally:
        logger.removeFilter(is_plain)


def _connect(address: str) -> Any:
    try:
        import distributed  # noqa: PLC0415 - it takes 310 ms
    except ImportError as error:
        raise UsageError("a scheduler needs Dask: pip install 'dask[distributed]' (emu's cluster extra)") from error
    connect: Any = distributed.Client
    try:
        return connect(address, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise WorkerError(f"cannot reach a Dask scheduler at {address}: {error}") from error


def _run(client: Any, shipped: Any, tasks: Iterator[Task], window: int) -> Iterator[tuple[Task, Any]]:
    import distributed  # noqa: PLC0415 - it takes 310 ms

    dask: Any = distributed
    finished = dask.as_completed(loop=client.loop)
    running: dict[str, Task] = {}
    try:
        while True:
            for task in itertools.islice(tasks, window - len(running)):
                future = client.submit(_perform, shipped, _Opaque(task), pure=False)
                running[future.key] = task
                finished.add(future)
            if not running:
                return
            future = next(finished)
            yield running.pop(future.key), _outcome(future, dask.KilledWorker)
            future.release()
    except Exception as error:
        # A client that has lost its scheduler raises a plain Exception before Dask 2025.4.
        if not isinstance(error, _DISCONNECTIONS) and (isinstance(error, EmuError) or client.status == "running"):
            raise
        raise WorkerError("the connection to the Dask scheduler was lost") from error


def _outcome(future: Any, killed: type[Exception]) -> Any:
    try:
        reply = future.result()
    except killed:
        return Lost("the run killed every worker that took it")
    except _DISCONNECTIONS:
        raise
    except Exception as error:
        raise WorkerError(f"the cluster cannot do the work (is emu installed on all of it?): {error}") from error
    return outcome_of(reply)


class _Opaque:
    """Dask looks inside tuples, lists and dataclasses for work of its own."""

    def __init__(self, task: object) -> None:
        self.task = task


def _perform(parcel: Parcel, wrapped: _Opaque) -> bytes:
    return perform(parcel, wrapped.task)
