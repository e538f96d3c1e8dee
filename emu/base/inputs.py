"""The guard that keeps a job from changing or removing a file that it has read.

A job, such as a command or a public call, runs inside `guarded()`. Jobs can nest. Readers call `note_inputs`, and
writers call `refuse_inputs`. A job that names its outputs beforehand, with `announce_outputs`, fails as soon as it
reads one of them, which is before any work. An object that outlives its job, such as a fabric or a result, keeps
`inputs_so_far()`, and passes them to the `guarded()` of any job that uses it.
"""

import contextlib
import contextvars
import os
import stat
from collections.abc import Collection, Iterable, Iterator
from typing import TypeAlias

from emu.base.errors import OutputError

PathLike: TypeAlias = str | os.PathLike[str]

_Identity: TypeAlias = tuple[int, int]
"""The device and the inode, which all the names of a file share."""


class _Job:
    def __init__(self) -> None:
        self.inputs: set[str] = set()
        """What the job has read, as real paths, which stay valid if the working folder changes."""
        self.announced: set[str] = set()
        self.written: set[str] = set()
        """These never count as inputs, as a script may read back what it wrote, and then write it again."""


_jobs: contextvars.ContextVar[tuple[_Job, ...]] = contextvars.ContextVar("jobs", default=())
"""The jobs under way, the outermost first."""


@contextlib.contextmanager
def guarded(inputs: Iterable[PathLike] = ()) -> Iterator[None]:
    """Make a block, or each call of a decorated function, one job. `inputs` are files that were read for it earlier."""
    token = _jobs.set((*_jobs.get(), _Job()))
    try:
        note_inputs(inputs)
        yield
    finally:
        _jobs.reset(token)


def inputs_so_far() -> frozenset[str]:
    """The files and folders that the innermost job has read."""
    jobs = _jobs.get()
    return frozenset(jobs[-1].inputs if jobs else ())


def note_inputs(paths: Iterable[PathLike]) -> None:
    """Record that these were read. A name that is neither a file nor a folder, such as a pipe, is ignored."""
    found = {os.path.realpath(path) for path in paths if _identity(path)}
    for job in _jobs.get():
        job.inputs |= found - job.written
    for job in _jobs.get():
        _refuse(job.announced, found - job.written)


def note_written(path: PathLike) -> None:
    for job in _jobs.get():
        job.written.add(os.path.realpath(path))


def announce_outputs(*paths: PathLike | None) -> None:
    """Name what the job may come to write or remove. No two of the names may lead to one file."""
    named = [os.fspath(path) for path in paths if path is not None]
    taken: set[str] = set()
    for path in map(require_name, named):
        if os.path.exists(path) and _identity(path) is None:  # noqa: PTH110 (Path raises on a long name)
            continue  # a device can serve twice
        if (real := os.path.realpath(path)) in taken:
            raise OutputError(f"cannot write {path}: two options name it")
        taken.add(real)
    refuse_inputs(named)
    if jobs := _jobs.get():
        jobs[-1].announced.update(named)


def refuse_inputs(outputs: Collection[PathLike]) -> None:
    """Raise OutputError if a job under way has read one of `outputs`, under any name."""
    _refuse(outputs, {path for job in _jobs.get() for path in job.inputs})


def require_name(path: PathLike) -> PathLike:
    if not os.fspath(path):  # an unset shell variable, which Path would take for the present folder
        raise OutputError("the name to write to is empty")
    return path


def _refuse(outputs: Collection[PathLike], inputs: Collection[str]) -> None:
    if not (outputs and inputs):
        return
    by_identity = {_identity(path): path for path in sorted(inputs)}
    for output in sorted(os.fspath(each) for each in outputs):
        # The real path sees through `absent/..`, which the writer does too.
        real = os.path.realpath(output)
        if (identity := _identity(real)) and (source := by_identity.get(identity)):
            kind = "folder" if os.path.isdir(source) else "file"  # noqa: PTH112
            other_name = "" if source == os.path.abspath(output) else f" {source}"  # noqa: PTH100
            raise OutputError(f"cannot write {output}: it is the input {kind}{other_name}")


def _identity(path: PathLike) -> _Identity | None:
    try:
        status = os.stat(path)  # noqa: PTH116 (Path would take an empty name for the present folder)
    except (OSError, ValueError):
        return None
    return (status.st_dev, status.st_ino) if stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode) else None
