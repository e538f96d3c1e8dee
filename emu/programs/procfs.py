"""What /proc and gdb can tell of a program's processes. Any of them may go at any moment."""

import contextlib
import os
import shutil
import subprocess
from collections.abc import Container, Iterator
from pathlib import Path
from typing import NamedTuple

_TICKS_PER_S = 100  # Linux's USER_HZ
_GDB_TIMEOUT_S = 60
_MAX_FRAMES = 40


class Sleep(NamedTuple):
    """A thread that waits in a system call."""

    call: int
    """The number of the system call, or -1 if Linux does not tell it."""
    context_switches: bytes
    """Linux's counts, which change whenever the thread has run."""


class Usage(NamedTuple):
    cpu_s: float
    """The process's CPU time, with that of the children that it has reaped."""
    resident_bytes: int


def tree(root: int, childless: Container[int] = ()) -> Iterator[int]:
    """Each process, and then its children in the order of their birth. The children of `childless` are not sought."""
    yield root
    if root not in childless:
        for child in children(root):
            yield from tree(child, childless)


def children(pid: int) -> list[int]:
    return [int(child) for thread in _threads(pid) for child in _read(f"{thread}/children").split()]


def sleeps(pid: int) -> list[Sleep] | None:
    """How each live thread of a process waits, or None if any of them is running or is about to."""
    found = []
    for thread in _threads(pid):
        status = _read(f"{thread}/status")
        state = status.partition(b"\nState:\t")[2][:1]
        if state == b"Z":
            continue
        if state not in (b"S", b"T", b"t"):
            return None
        call = _read(f"{thread}/syscall").partition(b" ")[0]
        if call.startswith(b"running"):
            return None
        found.append(Sleep(int(call) if call.isdigit() else -1, status.partition(b"\nvoluntary_ctxt")[2]))
    return found


def usage(pid: int) -> Usage:
    fields = _statistics(pid)
    if not fields:
        return Usage(0, 0)
    return Usage(sum(map(int, fields[11:15])) / _TICKS_PER_S, int(fields[21]) * os.sysconf("SC_PAGE_SIZE"))


def descends_from(pid: int, ancestor: int) -> bool:
    while pid != ancestor and (fields := _statistics(pid)):
        pid = int(fields[1])
    return pid == ancestor


def name_of(pid: int) -> str:
    return os.fsdecode(_read(f"/proc/{pid}/comm").removesuffix(b"\n"))


def executable_of(pid: int) -> str:
    """The file name of the program that a process runs, which unlike `name_of` is not cut short."""
    try:
        return Path(f"/proc/{pid}/exe").readlink().name
    except OSError:
        return ""


def working_directory(pid: int) -> Path:
    return Path(f"/proc/{pid}/cwd").resolve()


def group_of(pid: int) -> int | None:
    with contextlib.suppress(ProcessLookupError):
        return os.getpgid(pid)
    return None


def backtrace(pid: int) -> str | None:
    """The stack of every thread, with the running one first. gdb fetches no symbols, and reads no user's settings."""
    gdb = shutil.which("gdb")
    if gdb is None:
        return None
    command = [gdb, "-nx", "-batch", "-p", str(pid), "-ex", f"thread apply all -ascending backtrace {_MAX_FRAMES}"]
    try:
        done = subprocess.run(
            command,
            env={**os.environ, "DEBUGINFOD_URLS": "", "LC_ALL": "C"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_GDB_TIMEOUT_S,
            check=False,
        )
    except subprocess.TimeoutExpired:
        return None
    stacks = [block.strip() for block in done.stdout.split("\n\n") if block.startswith("Thread ")]
    stacks.sort(key=lambda stack: "await_baton" in stack)
    return "\n\n".join(stack.partition("\n[Inferior")[0] for stack in stacks) or None


def _statistics(pid: int) -> list[bytes]:
    """The fields of /proc/PID/stat from the third, which is the state."""
    return _read(f"/proc/{pid}/stat").rpartition(b")")[2].split()


def _threads(pid: int) -> list[str]:
    try:
        return [f"/proc/{pid}/task/{thread}" for thread in os.listdir(f"/proc/{pid}/task")]  # noqa: PTH208
    except OSError:
        return []


def _read(path: str) -> bytes:
    """A file's content, or nothing if it has gone. pathlib would take longer than the reading does."""
    try:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123
            return file.readall()
    except OSError:
        return b""
