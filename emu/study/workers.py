"""Runs one function over many tasks: in this process, on local processes, or on a Dask cluster.

The function is pickled once, as a `Parcel`, and sent to each worker. A worker answers each task with a pickled pair of
an outcome and an error. The task of a worker that dies is run again, until it is clear that the task is to blame.

Local workers are plain child processes. `concurrent.futures` will not do: one death breaks its whole pool, its workers
outlive a parent that is killed, and they run the user's main script again.
"""

import concurrent.futures
import contextlib
import functools
import itertools
import logging
import os
import pickle
import queue
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import IO, Any, NamedTuple, TypeAlias, TypeVar

import attrs
import cloudpickle  # type: ignore[import-untyped]

from emu.base.errors import EmuError, UsageError
from emu.base.version import VERSION

Task = TypeVar("Task")
Outcome = TypeVar("Outcome")

MAX_JOBS = 1024
_ATTEMPTS = 3
"""How many workers may die on one task before the task is given up."""
_START_WORKER = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"
# How many tasks a Dask cluster is given at a time: enough to keep it busy, without submitting a whole study at once.
_LEAST_IN_FLIGHT = 1024
_IN_FLIGHT_PER_THREAD = 4
_DISCONNECTIONS = (concurrent.futures.CancelledError, OSError)
_ADVICE = "give an engine as FILE.py:FUNCTION, or use one job"

_log = logging.getLogger(__name__)

_Replies: TypeAlias = "queue.SimpleQueue[tuple[_Worker, bytes | None]]"
"""The replies of all local workers. None says that the worker has died."""


class WorkerError(EmuError):
    """The workers cannot be reached, or cannot be kept alive."""


@attrs.frozen
class _Lost:
    """The outcome of a task that killed every worker that took it."""

    why: str


class Parcel(NamedTuple):
    """A pickled function, with the version of emu that can run it."""

    version: str
    function: bytes


def run_all(
    function: Callable[[Task], Outcome],
    tasks: Iterable[Task],
    *,
    jobs: int | None = None,
    scheduler: str | None = None,
    on_lost: Callable[[Task, str], Outcome] | None = None,
) -> Generator[tuple[Task, Outcome], None, None]:
    """Yield each task with its outcome, as they finish. Closing the iterator stops the work.

    `jobs` is a number of processes: None for one per core, 1 for this process alone. `function` goes to each worker
    once, and what it raises is raised here. A dead worker's task is run again; a task that keeps killing workers gets
    the outcome `on_lost(task, why)`, or else raises WorkerError.
    """
    check_placement(jobs, scheduler)
    if scheduler is not None:
        finished = _run_on_cluster(pack(function), tasks, scheduler)
    elif (count := jobs or _cores()) > 1:
        finished = _run_on_processes(pack(function), tasks, count)
    else:
        finished = ((task, function(task)) for task in tasks)
    try:
        for task, outcome in finished:
            if not isinstance(outcome, _Lost):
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
    """The number of cores that this process may use. Under a batch system the machine has more."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def pack(function: Callable[..., Any]) -> Parcel:
    """Pickle a function. Lambdas, closures and the functions of a script or a notebook go by value."""
    try:
        return Parcel(VERSION, cloudpickle.dumps(function))
    except Exception as error:
        raise UsageError(f"the work cannot be sent to other processes ({error}); {_ADVICE}") from error


def perform(parcel: Parcel, task: Any) -> bytes:
    """Do one task in a worker, and return the reply, which `outcome_of` reads."""
    try:
        return pickle.dumps((_unpack(parcel)(task), None))
    except Exception as error:
        details = traceback.format_exc()
        error.add_note(f"In the worker:\n{details}")
        try:
            reply = pickle.dumps((None, error))
            pickle.loads(reply)
        except Exception:
            return pickle.dumps((None, WorkerError(details)))
        return reply


def outcome_of(reply: bytes) -> Any:
    outcome, error = pickle.loads(reply)
    if error is not None:
        raise error
    return outcome


@functools.lru_cache(maxsize=2)
def _unpack(parcel: Parcel) -> Any:
    if parcel.version != VERSION:
        raise WorkerError(f"a worker has emu {VERSION}, and the work is for emu {parcel.version}")
    try:
        return pickle.loads(parcel.function)
    except Exception as error:
        raise UsageError(f"a worker cannot load the work ({type(error).__name__}: {error}); {_ADVICE}") from error


def _run_on_processes(parcel: Parcel, tasks: Iterable[Task], jobs: int) -> Generator[tuple[Task, Any], None, None]:
    waiting = iter(tasks)
    replies: _Replies = queue.SimpleQueue()
    busy: dict[_Worker, tuple[Task, int]] = {}  # each worker's task, and which attempt at it this is

    def start_worker(task: Task, attempt: int) -> None:
        worker = _Worker(replies)
        busy[worker] = (task, attempt)
        worker.send(parcel)
        worker.send(task)

    try:
        for task in itertools.islice(waiting, jobs):
            start_worker(task, 1)
        while busy:
            worker, reply = replies.get()
            if worker not in busy:  # it was stopped here, for lack of work
                continue
            task, attempt = busy[worker]
            if reply is not None:
                if following := list(itertools.islice(waiting, 1)):
                    busy[worker] = (following[0], 1)
                    worker.send(following[0])
                else:
                    worker.stop()
                    del busy[worker]
                yield task, outcome_of(reply)
                continue
            status = worker.stop()
            del busy[worker]
            if attempt < _ATTEMPTS:
                start_worker(task, attempt + 1)
            else:
                for other in itertools.islice(waiting, 1):
                    start_worker(other, 1)
                cause = f"signal {-status}" if status < 0 else f"exit status {status}"
                yield task, _Lost(f"the worker died on each of {_ATTEMPTS} tries, the last time with {cause}")
    finally:
        for worker in busy:
            worker.stop()


class _Worker:
    """A child process.

    A thread serves each of its pipes, so that a blocked pipe holds up neither other workers nor Ctrl-C.
    """

    def __init__(self, replies: _Replies) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-c", _START_WORKER, *map(str, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={"OPENBLAS_NUM_THREADS": "1", **os.environ},
            start_new_session=True,  # Ctrl-C is the parent's to handle
        )
        self._requests: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        threading.Thread(target=self._write, args=(self._process.stdin,), daemon=True).start()
        threading.Thread(target=self._read, args=(self._process.stdout, replies), daemon=True).start()

    def send(self, message: object) -> None:
        self._requests.put(pickle.dumps(message))

    def stop(self) -> int:
        self._requests.put(b"")
        self._process.kill()
        return self._process.wait()

    def _write(self, pipe: IO[bytes]) -> None:
        with contextlib.suppress(OSError), pipe:
            while request := self._requests.get():
                pickle.dump(request, pipe)
                pipe.flush()

    def _read(self, pipe: IO[bytes], replies: _Replies) -> None:
        with pipe:
            for reply in _messages(pipe):
                replies.put((self, reply))
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(5)  # seconds; so that the exit status is not that of the kill in `stop`
        replies.put((self, None))


def _messages(pipe: IO[bytes]) -> Generator[bytes, None, None]:
    with contextlib.suppress(EOFError, OSError, pickle.UnpicklingError):
        while True:
            yield pickle.load(pipe)


def serve() -> None:
    """The main loop of a local worker. It ends, even in the middle of a task, when the parent's pipe closes."""
    incoming = os.fdopen(os.dup(0), "rb")
    outgoing = os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # a user's engine may print
    requests: queue.SimpleQueue[bytes] = queue.SimpleQueue()

    def listen() -> None:
        for request in _messages(incoming):
            requests.put(request)
        os._exit(0)

    threading.Thread(target=listen, daemon=True).start()
    parcel = pickle.loads(requests.get())
    while True:
        reply = perform(parcel, pickle.loads(requests.get()))
        sys.stdout.flush()
        try:
            pickle.dump(reply, outgoing)
            outgoing.flush()
        except BrokenPipeError:
            os._exit(0)


def _run_on_cluster(parcel: Parcel, tasks: Iterable[Task], address: str) -> Generator[tuple[Task, Any], None, None]:
    with _without_tracebacks(), _connect(address) as client:
        if not (threads := sum(client.nthreads().values())):
            _log.warning("the scheduler at %s has no worker yet; waiting for one", address)
        # The result of a task, unlike scattered data, is made again if the workers that hold it die.
        shipped = client.submit(Parcel, *parcel, pure=False)
        suspects = []
        window = max(_LEAST_IN_FLIGHT, _IN_FLIGHT_PER_THREAD * threads)
        for task, outcome in _submit_all(client, shipped, iter(tasks), window):
            if isinstance(outcome, _Lost):
                suspects.append(task)
            else:
                yield task, outcome
        # Dask blames every task that a dying worker held, so each gets another chance alone.
        yield from _submit_all(client, shipped, iter(suspects), 1)


@contextlib.contextmanager
def _without_tracebacks() -> Iterator[None]:
    """Hide the tracebacks that Dask logs when it loses its scheduler. The WorkerError says the same in one line."""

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
        import distributed  # noqa: PLC0415 - importing it takes 310 ms
    except ImportError as error:
        raise UsageError("a scheduler needs Dask: pip install 'dask[distributed]' (emu's cluster extra)") from error
    connect: Any = distributed.Client
    try:
        return connect(address, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise WorkerError(f"cannot reach a Dask scheduler at {address}: {error}") from error


def _submit_all(client: Any, shipped: Any, tasks: Iterator[Task], window: int) -> Iterator[tuple[Task, Any]]:
    """Keep up to `window` tasks on the cluster, and yield each with its outcome as it finishes."""
    import distributed  # noqa: PLC0415 - importing it takes 310 ms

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
            yield running.pop(future.key), _result_of(future, dask.KilledWorker)
            future.release()
    except Exception as error:
        # A client that has lost its scheduler raises a plain Exception before Dask 2025.4.
        if not isinstance(error, _DISCONNECTIONS) and (isinstance(error, EmuError) or client.status == "running"):
            raise
        raise WorkerError("the connection to the Dask scheduler was lost") from error


def _result_of(future: Any, killed: type[Exception]) -> Any:
    try:
        reply = future.result()
    except killed:
        return _Lost("the run killed every worker that took it")
    except _DISCONNECTIONS:
        raise
    except Exception as error:
        raise WorkerError(f"the cluster cannot do the work (is emu installed on all of it?): {error}") from error
    return outcome_of(reply)


class _Opaque:
    """Hides a task from Dask, which looks inside tuples, lists and dataclasses for work of its own."""

    def __init__(self, task: object) -> None:
        self.task = task


def _perform(parcel: Parcel, wrapped: _Opaque) -> bytes:
    return perform(parcel, wrapped.task)
