"""Running a scenario script, and telling its author where and why it failed."""

import contextlib
import inspect
import re
import warnings
from collections.abc import Awaitable, Callable, Iterable, Iterator
from typing import Any, TypeAlias

import attrs

from emu.base.crashes import culprit_of, leaf_exceptions
from emu.base.errors import CrashError, InputError, OutputError, ProgramError, UsageError
from emu.formats.settings.partitions import PartitionsError
from emu.judge.causes import CAUSE
from emu.judge.invariants import causes_so_far
from emu.scenario.capture import last_packets
from emu.scenario.config.user_code import as_crash, describe_error, line_in, load_script
from emu.scenario.emulator import Emulator

Scenario: TypeAlias = Callable[[Emulator], Awaitable[Any]]

_NEVER_AWAITED = r"coroutine '(?:.*\.)?(\w+)' was never awaited"


@attrs.frozen
class ScriptOutcome:
    seed: int
    trace_digest: str
    time_ns: int
    failure: str | None = None
    own_seeds: tuple[int, ...] = ()
    """The seeds that the script gave its fabrics, if it made no use of the emulator's seed."""
    last_packets: tuple[str, ...] = ()
    """The last packets before a failure for which no cause is known."""
    causes: tuple[str, ...] = ()
    """What was wrong with the fabric when the script failed, unless `failure` already says it."""


def run_script(reference: str, emulator: Emulator) -> ScriptOutcome:
    """`reference` is a file with `async def scenario(emulator)`, or `FILE::NAME` for another function."""
    path, _, name = reference.partition("::")
    scenario = _find_scenario(path, name)
    failure = None
    errors: list[BaseException] = []
    try:
        with _every_call_awaited(path):
            emulator.execute(scenario)
    except (OutputError, BrokenPipeError, PartitionsError):
        raise
    except Exception as error:
        if isinstance(error, UsageError | InputError) and not culprit_of(error):
            if isinstance(error, InputError) and error.source == path:
                raise
            raise InputError(str(error), path, line_in(error, path)) from error
        errors = leaf_exceptions(error)
        failure = "\n".join(_failure_text(each, path) for each in errors)
    except SystemExit as error:
        failure = f"{path}: the script exited with {error.code!r}" if error.code else None
    time_ns = round(emulator.current_time() * 1e9)
    seed = emulator._seed if failure is None else emulator._failing_seed
    causes, packets = ((), ()) if failure is None else evidence(emulator, errors)
    return ScriptOutcome(seed, emulator.trace_digest, time_ns, failure, emulator._own_seeds, packets, causes)


def evidence(emulator: Emulator, errors: Iterable[BaseException]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The causes and the last packets to show beside a failure. Packets are given only if no cause is known."""
    explained = (
        f"\n{CAUSE}" in str(error) or isinstance(error, CrashError | ProgramError) or culprit_of(error)
        for error in errors
    )
    if emulator._latest is None or any(explained):
        return (), ()
    causes = tuple(causes_so_far(emulator._latest.judge))
    return causes, () if causes else tuple(last_packets(emulator._latest))


@contextlib.contextmanager
def _every_call_awaited(path: str) -> Iterator[None]:
    """Raise if the script leaves out an `await`. Python only warns, so the fault would be skipped in silence."""
    forgotten: list[InputError] = []
    show = warnings.showwarning

    def notice(message: Warning | str, category: type[Warning], filename: str, lineno: int, *rest: Any) -> None:
        if match := re.match(_NEVER_AWAITED, str(message)):
            forgotten.append(InputError(f"{match[1]}() did nothing, because it lacks its `await`", filename, lineno))
        else:
            show(message, category, filename, lineno, *rest)

    with warnings.catch_warnings():
        warnings.filterwarnings("always", _NEVER_AWAITED, RuntimeWarning)
        warnings.showwarning = notice  # type: ignore[assignment]
        try:
            yield
        finally:  # the missing `await` explains any failure that followed, so it takes that failure's place
            if mistake := next((each for each in forgotten if each.source == path), None):
                raise mistake


def _find_scenario(path: str, name: str) -> Scenario:
    module = load_script(path)
    functions: dict[str, Scenario] = {
        key: value
        for key, value in vars(module).items()
        if inspect.iscoroutinefunction(value) and _takes_one_argument(value)
    }
    own = [key for key, value in functions.items() if value.__module__ == module.__name__]
    name = name or (own[0] if len(own) == 1 and not callable(getattr(module, "scenario", None)) else "scenario")
    if name not in functions:
        hint = f"; to run another, write {path}::{own[0]}" if own else ""
        raise InputError(f"has no `async def {name}(emulator)`{hint}", path)
    return functions[name]


def _takes_one_argument(function: Scenario) -> bool:
    try:
        inspect.signature(function).bind(None)
    except TypeError:
        return False
    return True


def _failure_text(error: BaseException, path: str) -> str:
    if isinstance(error, CrashError):
        return str(error)
    return as_crash(error) or str(InputError(describe_error(error, path), path, line_in(error, path)))
