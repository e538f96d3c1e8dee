"""Workers that are child processes.

`concurrent.futures` will not do: one death breaks its whole pool, its workers outlive a parent that is killed, and
they run the user's main script again.
"""

import contextlib
import itertools
import os
import pickle
import queue
import subprocess
import sys
import threading
from collections.abc import Generator, Iterable
from typing import IO, Any, TypeAlias, TypeVar

from emu.study.workers.messages import Lost, Parcel, outcome_of, perform

Task = TypeVar("Task")

_ATTEMPTS = 3
_START = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"

_Replies: TypeAlias = "queue.SimpleQueue[tuple[_Worker, bytes | None]]"
"""None says that the worker has died."""


def run_on_processes(parcel: Parcel, tasks: Iterable[Task], jobs: int) -> Generator[tuple[Task, Any], None, None]:
    waiting = iter(tasks)
    replies: _Replies = queue.SimpleQueue()
    busy: dict[_Worker, tuple[Task, int]] = {}

    def hire(task: Task, attempt: int) -> None:
        worker = _Worker(replies)
        busy[worker] = (task, attempt)
        worker.send(parcel)
        worker.send(task)

    try:
        for task in itertools.islice(waiting, jobs):
            hire(task, 1)
        while busy:
            worker, reply = replies.get()
            if worker not in busy:
                continue
            task, attempt = busy[worker]
            if reply is not None and (following := list(itertools.islice(waiting, 1))):
                busy[worker] = (following[0], 1)
                worker.send(following[0])
                yield task, outcome_of(reply)
                continue
            status = worker.stop()
            del busy[worker]
            if reply is not None:
                yield task, outcome_of(reply)
            elif attempt < _ATTEMPTS:
                hire(task, attempt + 1)
            else:
                for other in itertools.islice(waiting, 1):
                    hire(other, 1)
                cause = f"signal {-status}" if status < 0 else f"exit status {status}"
                yield task, Lost(f"the worker died on each of {_ATTEMPTS} tries, the last time with {cause}")
    finally:
        for worker in busy:
            worker.stop()


class _Worker:
    """A thread at each pipe, so that no worker can hold up the others, or Ctrl-C."""

    def __init__(self, replies: _Replies) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-c", _START, *map(str, sys.path)],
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
            self._process.wait(5)  # so that the status is its own, and not that of `stop`
        replies.put((self, None))


def _messages(pipe: IO[bytes]) -> Generator[bytes, None, None]:
    with contextlib.suppress(EOFError, OSError, pickle.UnpicklingError):
        while True:
            yield pickle.load(pipe)


def serve() -> None:
    """A worker's life. It ends, even in the middle of a task, when the parent's end of the pipe closes."""
    incoming, outgoing = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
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
