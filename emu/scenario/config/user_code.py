"""Functions from users' own Python files, and errors that point into those files."""

import contextlib
import functools
import importlib
import inspect
import os
import sys
import traceback
import types
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeAlias

from emu.base.crashes import blaming, crash_text, culprit_of, leaf_exceptions, own_frames
from emu.base.errors import CrashError, EmuError, InputError, LimitError, RoutingError, UnsoundError, UsageError
from emu.base.files import note_inputs
from emu.fabric.model import Fabric
from emu.formats.text import read_text
from emu.launch.tasks import ManagerFunction
from emu.mad.port import Port
from emu.routing.contract import Engine, Routing, RoutingOptions

Invariant: TypeAlias = str | Callable[[Any], object]
"""A function that takes the `Subnet`, or `FILE.py:FUNCTION`."""

_MODULE_NAMES: dict[str, str] = {}
"""The module name of each file. Loading a file again reuses its name, so that `sys.modules` drops the old copy."""


def load_script(path: str, text: str | None = None) -> types.ModuleType:
    """Run a file as a module. As under `python FILE`, it can import the modules beside it.

    If `text` is given, it is run in place of what the file holds now.
    """
    try:
        code = compile(read_text(path) if text is None else text, path, "exec", dont_inherit=True)
    except SyntaxError as error:
        raise InputError(f"not valid Python: {error.msg}", path, error.lineno) from error
    except (ValueError, RecursionError, MemoryError) as error:
        raise InputError(f"not valid Python: {error}", path) from error
    module = types.ModuleType(_MODULE_NAMES.setdefault(os.path.realpath(path), f"_emu_script_{len(_MODULE_NAMES)}"))
    module.__file__ = path
    sys.modules[module.__name__] = module  # dataclasses and pickle look a class's module up there
    if (folder := str(Path(path).resolve().parent)) not in sys.path:
        sys.path.append(folder)
    try:
        exec(code, module.__dict__)
    except (Exception, SystemExit) as error:
        raise InputError(describe_error(error, path), path, line_in(error, path)) from error
    note_inputs(_files_imported_from(folder))
    return module


def line_in(error: BaseException, path: str) -> int | None:
    """The number of the innermost line of the error's traceback that is in this file."""
    frames = _frames_in(error, path)
    return frames[-1].lineno if frames else None


def describe_error(error: BaseException, path: str) -> str:
    if isinstance(error, EmuError):
        return str(error)
    if isinstance(error, AssertionError) and (frames := _frames_in(error, path)):
        return f"failed: {frames[-1].line}" + (f" ({error})" if str(error) else "")
    return type(error).__name__ + (f": {error}" if str(error) else "")


def describe_crash(culprit: str, error: BaseException, path: str = "") -> str:
    """A traceback of the user's own frames, and then the error with the file and line of the innermost frame."""
    frames = own_frames(error, path)
    file, line = (frames[-1].filename, frames[-1].lineno) if frames else (path, None)
    return crash_text(culprit, error, str(InputError(describe_error(error, file), file or None, line)), path)


def as_crash(error: BaseException) -> str | None:
    """The description of an error that a user's manager, engine or firmware raised, or None for any other error."""
    culprit = culprit_of(error)
    return describe_crash(culprit, error) if culprit and own_frames(error) else None


def load_function(reference: str, text: str | None = None) -> tuple[Callable[..., Any], str]:
    """The function that `FILE.py:FUNCTION` or `MODULE:FUNCTION` names, and its file."""
    source, _, name = reference.rpartition(":")
    module = load_script(source, text) if source.endswith(".py") else _import(source)
    function: Callable[..., Any] | None = getattr(module, name, None)
    if not callable(function):
        raise InputError(f"has no function named {name}", source)
    path = getattr(module, "__file__", None) or source  # a built-in module has no file
    note_inputs([path])
    return function, path


def checked_manager(function: object) -> ManagerFunction:
    """Wrap a user's manager so that its errors are blamed on it, and so that one which is not async is refused."""
    called = function.func if isinstance(function, functools.partial) else function
    if not callable(function) or inspect.isasyncgenfunction(called):
        raise UsageError(f"manager is True, False, FILE.py:FUNCTION or an async function, not {function!r}")

    @functools.wraps(function)
    async def manager(port: Port) -> None:
        with blaming("the manager"):
            running = function(port)
        if not inspect.isawaitable(running):
            raise UsageError("a manager is an async function: write `async def`")
        with blaming("the manager"):
            await running

    manager.__name__ = getattr(called, "__name__", type(called).__name__)
    return manager


def load_manager(reference: str) -> ManagerFunction:
    """The manager that `FILE.py:FUNCTION` names. If it crashes, a `CrashError` points into that file."""
    if ":" not in reference:
        raise UsageError(f"name the manager's function too, as in {reference}:manage")
    function, path = load_function(reference)
    checked = checked_manager(function)

    @functools.wraps(function)
    async def manager(port: Port) -> None:
        try:
            await checked(port)
        except BrokenPipeError:
            raise
        except (Exception, SystemExit) as error:
            first = leaf_exceptions(error)[0]
            if isinstance(first, UsageError) and culprit_of(first) is None:  # the function is no manager at all
                raise InputError(str(first), path) from error
            raise CrashError(describe_crash("the manager", first, path)) from first

    return manager


def load_engine(reference: str, text: str | None = None) -> Engine:
    """The engine that `FILE.py:FUNCTION` names. If it crashes, a `RoutingError` points into that file."""
    function, path = load_function(reference, text)

    @functools.wraps(function)
    def engine(fabric: Fabric, options: RoutingOptions, previous: Routing | None) -> Routing:
        try:
            routing: Routing = function(fabric, options, previous)
        except (RoutingError, LimitError, BrokenPipeError):  # the engine's `print` may meet a closed pipe
            raise
        except (Exception, SystemExit) as error:
            raise RoutingError(describe_crash("the engine", error, path)) from error
        return routing

    return engine


def load_invariant(invariant: Invariant) -> Callable[[Any], object]:
    if isinstance(invariant, str) and ":" not in invariant:
        raise UsageError(f"name the invariant's function too, as in {invariant}:check")
    function = load_function(invariant)[0] if isinstance(invariant, str) else invariant
    try:
        inspect.signature(function).bind(None)
    except TypeError:
        raise UsageError(f"an invariant is a function of one argument, `net`; {invariant} is not") from None
    return function


async def check_invariant(invariant: Invariant, net: object) -> None:
    function = load_invariant(invariant)
    written = inspect.unwrap(function.func if isinstance(function, functools.partial) else function)
    broken = f"the invariant {getattr(written, '__name__', type(written).__name__)} does not hold"
    try:
        outcome = function(net)
        outcome = await outcome if inspect.isawaitable(outcome) else outcome
    except (Exception, SystemExit) as error:
        path = written.__code__.co_filename if inspect.isfunction(written) else ""
        raise UnsoundError(
            f"{broken}: {InputError(describe_error(error, path), path, line_in(error, path))}"
        ) from error
    if outcome is not None and not outcome:
        raise UnsoundError(f"{broken}: it returned {outcome!r}")


def _import(name: str) -> types.ModuleType:
    try:
        return importlib.import_module(name)
    except (ImportError, TypeError, ValueError) as error:
        raise InputError(f"cannot be imported: {error}", name) from error
    except (Exception, SystemExit) as error:  # the module's own code failed
        raise InputError(f"cannot be imported: {describe_error(error, name)}", name) from error


def _frames_in(error: BaseException, path: str) -> list[traceback.FrameSummary]:
    return [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == path]


def _files_imported_from(folder: str) -> Iterator[str]:
    """The files of the imported modules and packages that lie in a script's folder. They count as inputs of a run."""
    neighbours: set[str] = set()
    with contextlib.suppress(OSError):  # a file can be readable in a folder that cannot be listed
        neighbours = {entry.removesuffix(".py") for entry in os.listdir(folder)}  # noqa: PTH208
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] in neighbours and (file := getattr(module, "__file__", None)):
            yield file
