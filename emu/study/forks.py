"""Runs many tasks that all begin with the same work, and does that work only once.

A *helper* process does the common start, and then forks a *copy* of itself to finish each task. A failure study uses
this to bring its fabric up only once. A running emulation is made of coroutines, which nothing but a fork can copy.
"""

import contextlib
import gc
import os
import random
import signal
import sys
import threading
import warnings
import weakref
from collections.abc import Callable
from multiprocessing.connection import Connection, Pipe
from typing import Any, Generic, NoReturn, TypeAlias, TypeVar

Task = TypeVar("Task")
Outcome = TypeVar("Outcome")

Body: TypeAlias = Callable[[Callable[[], Task], Callable[[Outcome], Outcome]], Outcome]
"""`body(next_task, finish)` does the common start, calls `next_task()`, and ends with `return finish(outcome)`."""

_IDLE_S = 60
"""A cluster's worker is never told that a study is over, so a helper ends by itself after this long without a task."""


class Forks(Generic[Task, Outcome]):
    """A function from a task to its outcome.

    If a copy fails, or nothing can be forked, the whole body runs in the caller.
    """

    def __init__(self, body: Body[Task, Outcome], can_fork: bool = True) -> None:
        self._body = body
        self._can_fork = can_fork
        self._idle: list[_Helper] = []

    def __reduce__(self) -> tuple[Any, ...]:
        return Forks, (self._body, self._can_fork)

    def __call__(self, task: Task) -> Outcome:
        if self._can_fork and sys.platform == "linux":  # elsewhere the system's libraries do not survive a fork
            with contextlib.suppress(EOFError, OSError), contextlib.ExitStack() as on_failure:
                helper = self._take_helper()
                on_failure.callback(helper.stop)
                helper.connection.send(task)
                outcome: Outcome = helper.connection.recv()
                on_failure.pop_all()
                self._idle.append(helper)
                return outcome
        return self._body(lambda: task, lambda outcome: outcome)

    def close(self) -> None:
        while self._idle:
            self._idle.pop().stop()

    def _take_helper(self) -> "_Helper":
        """An idle helper or a new one, so that each thread that is at work has its own."""
        try:
            return self._idle.pop()
        except IndexError:
            return _Helper(self._body)


class _Helper:
    """The caller's end of a helper process."""

    def __init__(self, body: Body[Any, Any]) -> None:
        self.connection, theirs = Pipe()
        with theirs:
            if not (pid := _fork()):
                self.connection.close()
                _serve(body, theirs)
        self.stop = weakref.finalize(self, _stop, pid, self.connection)


def _stop(pid: int, connection: Connection) -> None:
    connection.close()
    with contextlib.suppress(OSError):
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)


def _fork() -> int:
    if sys.stdout is not None:
        sys.stdout.flush()  # or each copy would print it again
    state = random.getstate()
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # the other threads only pass messages
        pid = os.fork()
    if not pid:
        random.setstate(state)  # Python reseeds it in a copy, and a user's engine may have seeded it
    return pid


def _serve(body: Body[Any, Any], connection: Connection) -> NoReturn:
    """The main function of a helper. Its copies go on from `next_task`, and exit in `finish`."""

    def next_task() -> Any:
        """Wait for tasks, and fork a copy for each. Only a copy returns, with its task."""
        gc.freeze()  # a collection would write to every page, and so copy it
        while connection.poll(_IDLE_S):
            try:
                task = connection.recv()
            except EOFError:
                break
            if not (pid := _fork()):
                threading.Thread(target=end_with_the_caller, daemon=True).start()
                return task
            if os.waitpid(pid, 0)[1]:
                break
        os._exit(0)

    def end_with_the_caller() -> None:
        """The caller sends nothing during a task, so the pipe becomes readable only if the caller has gone."""
        connection.poll(None)
        os._exit(0)

    def finish(outcome: Any) -> NoReturn:
        if sys.stdout is not None:
            sys.stdout.flush()
        connection.send(outcome)
        os._exit(0)

    try:
        gc.freeze()  # the caller's garbage is not for this process to finalise
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the caller's to handle
        body(next_task, finish)
    finally:
        os._exit(1)
