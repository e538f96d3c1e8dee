"""Reports of a crash in a user's manager, engine or firmware, whose tracebacks show only the user's own code."""

import contextlib
import traceback
from collections.abc import Iterator
from pathlib import Path

_EMU = Path(__file__).parents[1]
_CULPRIT = "_emu_culprit"


@contextlib.contextmanager
def blaming(culprit: str) -> Iterator[None]:
    """Tag any exception from this block with a `culprit`, such as `the engine`, for `culprit_of` to read."""
    try:
        yield
    except Exception as error:
        for leaf in leaf_exceptions(error):
            vars(leaf).setdefault(_CULPRIT, culprit)
        raise


def culprit_of(error: BaseException) -> str | None:
    culprit: str | None = vars(error).get(_CULPRIT)
    return culprit


def leaf_exceptions(error: BaseException) -> list[BaseException]:
    """Flatten nested exception groups."""
    if isinstance(error, BaseExceptionGroup):
        return [leaf for inner in error.exceptions for leaf in leaf_exceptions(inner)]
    return [error]


def own_frames(error: BaseException, path: str = "") -> list[traceback.FrameSummary]:
    """The traceback's frames in the user's code.

    Frames in emu, the standard library and installed packages are dropped, except in the package that holds `path`,
    which is the user's file.
    """
    import sysconfig  # noqa: PLC0415 - importing it takes 1 ms

    libraries = [_EMU, *(Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib", "platlib"))]
    # The user's package is the folder of `path`, or that file alone if it lies directly in a library's folder.
    package = Path(path).parent if path and Path(path).parent not in libraries else Path(path)

    def is_own(file: Path) -> bool:
        folders = [folder for folder in libraries if file.is_relative_to(folder)]
        is_in_package = package != _EMU and file.is_relative_to(package)
        return all(is_in_package and package.is_relative_to(folder) for folder in folders)

    frames = traceback.extract_tb(error.__traceback__)
    return [frame for frame in frames if not frame.filename.startswith("<") and is_own(Path(frame.filename))]


def crash_text(culprit: str, error: BaseException, last_line: str, path: str = "") -> str:
    """Format a crash: the error's cause if the user's code raised that too, its traceback, and `last_line`."""
    lines = [f"{culprit} crashed:\n"]
    cause = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
    if isinstance(cause, Exception) and own_frames(cause, path):
        lines += [*_traceback_lines(cause, path), *traceback.format_exception_only(cause), "and that led to this:\n"]
    return "".join([*lines, *_traceback_lines(error, path), last_line])


def _traceback_lines(error: BaseException, path: str) -> list[str]:
    frames = traceback.StackSummary.from_list(own_frames(error, path))
    return ["Traceback (most recent call last):\n", *frames.format()] if frames else []
