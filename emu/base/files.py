"""The one place where files are written. A file appears whole or not at all, and never replaces an input.

A file is written as a hidden draft beside its target, and renamed when it is complete. An exception, SIGTERM or SIGHUP
removes the draft. A run that is killed outright leaves its drafts behind. So each writer locks its drafts, and the
next run that writes in that folder removes the drafts that are not locked.

A job, such as a command or a public call, runs inside `guarded()`. Jobs can nest. Readers call `note_inputs`, and
writers call `refuse_inputs`. A job can name its outputs beforehand with `announce_outputs`. It then fails as soon as it
reads one of those files, and not after all its work. An object that outlives its job, such as a fabric or a result,
keeps `inputs_so_far()`. A later job that uses the object passes those paths to its own `guarded()`.
"""

import contextlib
import contextvars
import errno
import fcntl
import hashlib
import os
import re
import shutil
import signal
import stat
import tempfile
import threading
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Mapping
from pathlib import Path
from typing import BinaryIO, TypeAlias

from emu.base.errors import OutputError

PathLike: TypeAlias = str | os.PathLike[str]
Chunks: TypeAlias = Iterable[str | bytes]

_Identity: TypeAlias = tuple[int, int]
"""The device and the inode, which all the names of a file share."""

_TERMINATION_SIGNALS = (signal.SIGTERM, signal.SIGHUP)
_DRAFT_NAME = re.compile(r"\..+\.emu-[0-9a-f]{8}\.part", re.DOTALL)
_DRAFT_NAME_WITH_PID = re.compile(r"\.(?P<target>.+)\.(?P<pid>[0-9]{1,7})\.part", re.DOTALL)
_DRAFT_STEM_CHARS = 50  # of the target's name, so that a draft's name stays within the 255 bytes allowed
_drafts: dict[Path, int] = {}
"""The open drafts, each with its writer's process id, since a forked child must not remove its parent's."""


class _Job:
    def __init__(self) -> None:
        self.inputs: set[str] = set()
        """What the job has read, as real paths, which stay valid if the working folder changes."""
        self.announced: set[str] = set()
        """The outputs that the job has named beforehand."""
        self.written: set[str] = set()
        """What the job has written. These never count as inputs, as a script may read a file back and rewrite it."""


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
    """Record that the paths were read. A name that is neither a file nor a folder, such as a pipe, is ignored."""
    found = {os.path.realpath(path) for path in paths if _identity(path)}
    for job in _jobs.get():
        job.inputs |= found - job.written
    for job in _jobs.get():
        _refuse(job.announced, found - job.written)


def announce_outputs(*paths: PathLike | None) -> None:
    """Name what the job may come to write or remove. No two of the names may lead to one file."""
    named = [os.fspath(path) for path in paths if path is not None]
    taken: set[str] = set()
    for path in map(_require_name, named):
        if os.path.exists(path) and _identity(path) is None:  # noqa: PTH110 (Path raises on a long name)
            continue  # a device such as /dev/null may be named twice
        if (real := os.path.realpath(path)) in taken:
            raise OutputError(f"cannot write {path}: two options name it")
        taken.add(real)
    refuse_inputs(named)
    if jobs := _jobs.get():
        jobs[-1].announced.update(named)


def refuse_inputs(outputs: Collection[PathLike]) -> None:
    """Raise OutputError if a job under way has read one of `outputs`, under any name."""
    _refuse(outputs, {path for job in _jobs.get() for path in job.inputs})


@contextlib.contextmanager
def whole_file(path: PathLike) -> Iterator[BinaryIO]:
    """Write beside `path`, and move the file into place only if the block ends without an error."""
    target = output_path(path)
    refuse_inputs([target])
    with as_output_error(target), contextlib.ExitStack() as cleanup:
        if target.exists() and not target.is_file():  # a pipe or a device must not be replaced
            stream = _close_quietly_with(cleanup, target.open("wb"))
            yield stream
            stream.flush()
            return
        real = _real_path(target)
        draft, stream = _open_draft(real, cleanup)
        yield stream
        _flush_to_disk(stream)
        refuse_inputs([target])  # a script may have read it meanwhile
        draft.replace(real)
        _note_written(real)


def write_file(path: PathLike, chunks: Chunks) -> None:
    with whole_file(path) as stream:
        stream.writelines(map(as_bytes, chunks))


class FileSet:
    """Changes to one folder, which `file_set` makes all together. A name may lead into a subfolder."""

    def __init__(self, root: Path, cleanup: contextlib.ExitStack) -> None:
        self._root = root
        self._cleanup = cleanup
        self._drafts: dict[Path, Path] = {}
        self._removals: list[Path] = []

    def write(self, name: str, chunks: Chunks) -> str:
        """Write a draft, and return its SHA-256, by which a later run can tell that nobody has changed the file."""
        target = self._root / name
        refuse_inputs([target])
        digest = hashlib.sha256()
        with as_output_error(target):
            if target.is_dir() and not target.is_symlink():  # fail now, before any draft has been renamed
                raise OutputError(f"cannot write {target}: it is a folder")
            self._drafts[target], stream = _open_draft(target, self._cleanup)
            for data in map(as_bytes, chunks):
                stream.write(data)
                digest.update(data)
            _flush_to_disk(stream)
        return digest.hexdigest()

    def remove(self, name: str, digest: object) -> bool:
        """Mark a file for removal if it still has the `digest` that emu wrote it with. Return whether it does."""
        target = self._root / name
        if not is_as_written(target, digest):
            return False
        refuse_inputs([target])
        self._removals.append(target)
        return True

    def commit(self) -> None:
        # Signals are blocked meanwhile, so that the folder is never left half old and half new.
        held = signal.pthread_sigmask(signal.SIG_BLOCK, (signal.SIGINT, *_TERMINATION_SIGNALS))
        self._cleanup.callback(signal.pthread_sigmask, signal.SIG_SETMASK, held)
        for target in self._removals:
            target.unlink(missing_ok=True)
        for target, draft in self._drafts.items():
            draft.replace(target)
            _note_written(target)
        _note_written(self._root)


@contextlib.contextmanager
def file_set(folder: PathLike) -> Iterator[FileSet]:
    """Collect changes to a folder. No draft is renamed, and no file removed, unless the block ends without an error."""
    root = output_path(folder)
    with as_output_error(root), contextlib.ExitStack() as cleanup:
        root.mkdir(parents=True, exist_ok=True)
        files = FileSet(root, cleanup)
        yield files
        files.commit()


def write_files(folder: PathLike, contents: Mapping[str, Callable[[], Chunks] | None]) -> None:
    """Write the files as one `FileSet`. A name that maps to None is skipped."""
    with file_set(folder) as files:
        for name, content in contents.items():
            if content is not None:
                files.write(name, content())


def is_as_written(path: Path, digest: object) -> bool:
    """Whether a file has the digest that `FileSet.write` gave. A symbolic link never counts, as emu makes none."""
    with contextlib.suppress(OSError):
        if digest and path.is_file() and not path.is_symlink():
            with path.open("rb") as stream:
                return hashlib.file_digest(stream, "sha256").hexdigest() == digest
    return False


class GrowingFile(contextlib.AbstractContextManager["GrowingFile"]):
    """A log that is written in place, so that it can be followed. It is opened by `begin`, or by its first line."""

    def __init__(self, path: PathLike) -> None:
        self._target = output_path(path)
        self._cleanup = contextlib.ExitStack()
        self._stream: BinaryIO | None = None
        self._failure: Exception | None = None

    def begin(self) -> None:
        self._add(b"")

    def add_line(self, line: str) -> None:
        self._add(as_bytes(f"{line}\n"))

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        with self._cleanup:
            if self._failure is not None:  # raise it again, as the task that was writing may have swallowed it
                raise self._failure
            if kind is None:  # empty the file even if no line was added, or an earlier run's lines would remain
                self.begin()

    def _add(self, data: bytes) -> None:
        if self._failure is not None:
            return
        try:
            with as_output_error(self._target):
                self._stream = self._stream or self._open()
                self._stream.write(data)
                self._stream.flush()
        except (OutputError, BrokenPipeError) as error:
            self._failure = error
            raise

    def _open(self) -> BinaryIO:
        refuse_inputs([self._target])
        self._target.parent.mkdir(parents=True, exist_ok=True)
        if self._target.is_file():
            self._cleanup.enter_context(_put_back_if_read(self._target))
        return _close_quietly_with(self._cleanup, self._target.open("wb"))


def output_path(path: PathLike) -> Path:
    return Path(_require_name(path))


@contextlib.contextmanager
def as_output_error(target: PathLike) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise failure_to_write(target, error) from error


def failure_to_write(target: PathLike, error: OSError) -> Exception:
    """The error to raise for a failed write. A BrokenPipeError is kept, since commands end quietly on that."""
    if isinstance(error, BrokenPipeError):
        return error
    return OutputError(f"cannot write {target}: {error.strerror or error}")


def remove_dead_drafts(folder: Path, targets: Container[str] = ()) -> None:
    """Remove the drafts that killed runs left. A live run, on this machine or another, keeps its drafts locked.

    Releases up to 0.2.0 named a draft `.TARGET.PID.part`. A user's file might have such a name too, so it is removed
    only if TARGET is one of `targets`.
    """
    names: list[str] = []
    with contextlib.suppress(OSError):
        names = os.listdir(folder)  # noqa: PTH208 (a folder may be large, and few of its names become paths)
    for name in names:
        old = _DRAFT_NAME_WITH_PID.fullmatch(name)
        if _DRAFT_NAME.fullmatch(name) or (old and old["target"] in targets and _has_ended(int(old["pid"]))):
            with contextlib.suppress(OSError), (folder / name).open("r+b") as stream:
                fcntl.flock(stream, fcntl.LOCK_EX | fcntl.LOCK_NB)
                (folder / name).unlink()


def as_bytes(chunk: str | bytes) -> bytes:
    return chunk.encode(errors="replace") if isinstance(chunk, str) else chunk


def _note_written(path: PathLike) -> None:
    for job in _jobs.get():
        job.written.add(os.path.realpath(path))


def _require_name(path: PathLike) -> PathLike:
    if not os.fspath(path):  # an unset shell variable, which Path would take for the working folder
        raise OutputError("the name to write to is empty")
    return path


def _refuse(outputs: Collection[PathLike], inputs: Collection[str]) -> None:
    if not (outputs and inputs):
        return
    by_identity = {_identity(path): path for path in sorted(inputs)}
    for output in sorted(os.fspath(each) for each in outputs):
        # Like the writer, the real path resolves `absent/../x` to `x`, although the folder `absent` does not exist.
        real = os.path.realpath(output)
        if (identity := _identity(real)) and (source := by_identity.get(identity)):
            kind = "folder" if os.path.isdir(source) else "file"  # noqa: PTH112
            other_name = "" if source == os.path.abspath(output) else f" {source}"  # noqa: PTH100
            raise OutputError(f"cannot write {output}: it is the input {kind}{other_name}")


def _identity(path: PathLike) -> _Identity | None:
    try:
        status = os.stat(path)  # noqa: PTH116 (Path would take an empty name for the working folder)
    except (OSError, ValueError):
        return None
    return (status.st_dev, status.st_ino) if stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode) else None


@contextlib.contextmanager
def _put_back_if_read(target: Path) -> Iterator[None]:
    """Save a file that is about to be overwritten, and restore it if a script later turns out to read it."""
    with contextlib.ExitStack() as cleanup:
        saved = _close_quietly_with(cleanup, cleanup.enter_context(tempfile.TemporaryFile()))
        with target.open("rb") as old:
            shutil.copyfileobj(old, saved)
        saved.flush()
        try:
            yield
        finally:
            try:
                refuse_inputs([target])
            except OutputError:
                saved.seek(0)
                with target.open("wb") as restored:
                    shutil.copyfileobj(saved, restored)
                raise


def _real_path(target: Path) -> Path:
    """Follow symbolic links. Unlike `Path.resolve`, report a loop of links as an OSError."""
    real = Path(os.path.realpath(target))
    if real.is_symlink():
        raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
    return real


def _has_ended(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return False


def _flush_to_disk(stream: BinaryIO) -> None:
    """NFS reports a full disk only on close. So close a duplicate, as the draft must stay open to keep its lock."""
    stream.flush()
    os.close(os.dup(stream.fileno()))


def _close_quietly_with(cleanup: contextlib.ExitStack, stream: BinaryIO) -> BinaryIO:
    """Have `cleanup` close the stream and ignore errors. After a failed write, closing fails too, hiding the cause."""

    def close() -> None:
        with contextlib.suppress(OSError):
            stream.close()

    cleanup.callback(close)
    return stream


def _open_draft(target: Path, cleanup: contextlib.ExitStack) -> tuple[Path, BinaryIO]:
    """Create and lock a draft, which `cleanup` or a signal removes unless it has been renamed by then."""
    target.parent.mkdir(parents=True, exist_ok=True)
    remove_dead_drafts(target.parent, [target.name])
    if threading.current_thread() is threading.main_thread():
        for number in _TERMINATION_SIGNALS:
            if signal.getsignal(number) is signal.SIG_DFL:  # the default would end the process with no cleaning up
                signal.signal(number, _remove_drafts_and_end)
                cleanup.callback(_restore_default, number)
    while True:
        draft = target.with_name(f".{target.name[:_DRAFT_STEM_CHARS]}.emu-{os.urandom(4).hex()}.part")
        _drafts[draft] = os.getpid()
        cleanup.callback(_drafts.pop, draft, None)
        cleanup.callback(draft.unlink, missing_ok=True)
        stream = _close_quietly_with(cleanup, draft.open("xb"))
        with contextlib.suppress(OSError):  # some cluster file systems have no locks; there no draft is removed as dead
            fcntl.flock(stream, fcntl.LOCK_EX)
        if draft.exists():  # another run may have removed it as dead before it was locked
            return draft, stream


def _remove_drafts_and_end(number: int, _frame: object) -> None:
    for draft, writer in list(_drafts.items()):
        if writer == os.getpid():
            with contextlib.suppress(OSError):
                draft.unlink()
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)


def _restore_default(number: int) -> None:
    if signal.getsignal(number) is _remove_drafts_and_end:
        signal.signal(number, signal.SIG_DFL)
