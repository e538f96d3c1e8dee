"""What passes between `run_all` and its workers, wherever they are."""

import functools
import pickle
import traceback
from collections.abc import Callable
from typing import Any, NamedTuple

import attrs
import cloudpickle  # type: ignore[import-untyped]

from emu.base.errors import EmuError, UsageError
from emu.base.version import VERSION

_ADVICE = "give an engine as FILE.py:FUNCTION, or use one job"


class WorkerError(EmuError):
    """The workers cannot be reached, or cannot be kept alive."""


@attrs.frozen
class Lost:
    """The outcome of a task that killed every worker that took it."""

    why: str


class Parcel(NamedTuple):
    version: str
    function: bytes


def pack(function: Callable[..., Any]) -> Parcel:
    """Lambdas, closures and the functions of a script or a notebook go by value."""
    try:
        return Parcel(VERSION, cloudpickle.dumps(function))
    except Exception as error:
        raise UsageError(f"the work cannot be sent to other processes ({error}); {_ADVICE}") from error


def perform(parcel: Parcel, task: Any) -> bytes:
    """A worker's reply to one task."""
    try:
        return pickle.dumps((_unpack(parcel)(task), None))
    except Exception as error:
        story = traceback.format_exc()
        error.add_note(f"In the worker:\n{story}")
        try:
            reply = pickle.dumps((None, error))
            pickle.loads(reply)
        except Exception:
            return pickle.dumps((None, WorkerError(story)))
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
