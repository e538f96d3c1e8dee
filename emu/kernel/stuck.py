"""Who waits for what, in words."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from trio.lowlevel import Task

_MOST_TASKS = 20
_PLUMBING = frozenset({"trio", "emu", "contextlib", "pytest_trio", "outcome"})


def describe_waits(tasks: Iterable[Task], reasons: Mapping[Task, str]) -> list[str]:
    """A line for each task that waits in the emulation, or in code of the user's own."""
    lines = [line for task in tasks if (line := _describe(task, reasons.get(task)))]
    hidden = len(lines) - _MOST_TASKS
    return lines[:_MOST_TASKS] + ([f"  and {hidden} more tasks"] if hidden > 0 else [])


def _describe(task: Task, reason: str | None) -> str | None:
    name, place, call = task.name, "", ""
    for frame, line in task.iter_await_frames():
        code = frame.f_code
        if frame.f_globals.get("__name__", "").partition(".")[0] not in _PLUMBING:
            name, place, call = code.co_name, f" ({Path(code.co_filename).name}:{line})", ""
        elif not call:
            call = code.co_qualname
    if not place and not reason:
        return None
    if call.startswith("NurseryManager"):
        reason = "the tasks in its nursery"
    return f"  {name}{place} waits " + (f"for {reason}" if reason else f"in {call}")
