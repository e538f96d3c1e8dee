"""Files that appear whole or not at all."""

import contextlib
import os
import signal
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import BinaryIO, TypeAlias

from emu.base.errors import OutputError

PathLike: TypeAlias = str | os.PathLike[str]
Chunks: TypeAlias = Iterable[str | bytes]

_END_REQUESTS = (signal.SIGTERM, signal.SIGHUP)
_drafts: dict[Path, int] = {}
"""The files being written, each with its process: a forked child must leave its parent's alone."""


@contextlib.contextmanager
def whole_file(path: PathLike) -> Iterator[BinaryIO]:
    """Write beside `path`, and move the file into place only if the block ends without an error."""
    target = output_path(path)
    with as_output_error(target), contextlib.ExitStack() as cleanup:
        if target.exists() and not target.is_file():  # a pipe or a device must not be replaced
            yield cleanup.enter_context(target.open("wb"))
            return
        target = target.resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        draft = _draft_of(target, cleanup)
        with draft.open("wb") as stream:
            yield stream
        draft.replace(target)


def write_file(path: PathLike, chunks: Chunks) -> None:
    with whole_file(path) as stream:
        _write_chunks(stream, chunks)


def write_files(folder: PathLike, files: Mapping[str, Callable[[], Chunks] | None]) -> None:
    """Write all the files before any takes its name. A name that maps to None is removed as out of date."""
    root = output_path(folder)
    with as_output_error(root), contextlib.ExitStack() as cleanup:
        root.mkdir(parents=True, exist_ok=True)
        drafts = {}
        for name, content in files.items():
            if content is not None:
                (root / name).parent.mkdir(exist_ok=True)
                drafts[name] = _draft_of(root / name, cleanup)
                with drafts[name].open("wb") as stream:
                    _write_chunks(stream, content())
        # Signals wait, so that the folder is never left half old and half new.
        held = signal.pthread_sigmask(signal.SIG_BLOCK, (signal.SIGINT, *_END_REQUESTS))
        cleanup.callback(signal.pthread_sigmask, signal.SIG_SETMASK, held)
        for name in files:
            if name in drafts:
                drafts[name].replace(root / name)
            else:
                (root / name).unlink(missing_ok=True)


@contextlib.contextmanager
def growing_file(path: PathLike) -> Iterator[Callable[[str], None]]:
    """For a file that is followed while it grows. Gives a function that adds one line at once."""
    target = output_path(path)
    with as_output_error(target):
        target.parent.mkdir(parents=True, exist_ok=True)
        stream = target.open("wb", buffering=0)

    def add_line(line: str) -> None:
        with as_output_error(target):
            stream.write(f"{line}\n".encode())

    with stream:
        yield add_line


def output_path(path: PathLike) -> Path:
    if not os.fspath(path):  # an unset shell variable, which Path would take for the present folder
        raise OutputError("the name to write to is empty")
    return Path(path)


def _write_chunks(stream: BinaryIO, chunks: Chunks) -> None:
    stream.writelines(chunk.encode(errors="replace") if isinstance(chunk, str) else chunk for chunk in chunks)


def _draft_of(target: Path, cleanup: contextlib.ExitStack) -> Path:
    draft = target.with_name(f".{target.name}.{os.getpid()}.part")
    if threading.current_thread() is threading.main_thread():
        for number in _END_REQUESTS:
            if signal.getsignal(number) is signal.SIG_DFL:  # which would end the process with no cleaning up
                signal.signal(number, _remove_drafts_and_end)
                cleanup.callback(_restore_default, number)
    _drafts[draft] = os.getpid()
    cleanup.callback(_drafts.pop, draft, None)
    cleanup.callback(draft.unlink, missing_ok=True)
    return draft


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


@contextlib.contextmanager
def as_output_error(target: Path) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise OutputError(f"cannot write {target}: {error.strerror or error}") from error
