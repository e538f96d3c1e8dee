"""Telling honest work from a spin, from runaway memory, and from a wait that will never end."""

import enum
import os
import signal
import time

import attrs

from emu.fabric.model import Fabric
from emu.programs import processes


# JOINED ending.py
# JOINED How a program ended.
class Failure(enum.StrEnum):
    CRASH = "crash"
    DEADLOCK = "deadlock"
    SPIN = "spin"
    MEMORY = "memory"
    UNSCHEDULED = "unscheduled"
    """It did what lock step cannot schedule. That need be no fault of the program's."""


@attrs.frozen(kw_only=True)
class Ending:
    time_ns: int
    status: int
    """As in `subprocess`: the exit status, or minus the signal that ended it."""
    reason: str
    """A sentence without its full stop, such as "opensm crashed with SIGSEGV". One seed gives one reason."""
    failure: Failure | None = None
    """None if it exited, with any status, or was ended by a signal that it was sent."""
    backtrace: str | None = None
    """Of a failure, if one was asked for and gdb could take it."""


@attrs.define
class FailedError(Exception):
    """It carries a failure from where it is seen to where the program is ended."""

    kind: Failure
    pid: int
    deed: str
    """What follows the process's name in the reason."""
    signal_number: int = 9
    """SIGKILL, which Python does not name on every system."""


def signal_name(number: int) -> str:
    return signal.Signals(number).name if number in set(signal.Signals) else f"signal {number}"


def crash(pid: int, signal_number: int) -> FailedError:
    if signal_number == signal.SIGSYS:  # the keeper's filter raises it
        deed = "tried to reach a real InfiniBand adapter, past the preload library"
        return FailedError(Failure.UNSCHEDULED, pid, deed, signal_number)
    return FailedError(Failure.CRASH, pid, f"crashed with {signal_name(signal_number)}", signal_number)


def runaway(pid: int) -> FailedError:
    return FailedError(Failure.MEMORY, pid, "ran away with memory")


# JOINED watchdog.py
LOOK_EVERY_MS = 20

_MIB = 1 << 20
_ASLEEP_S = 1.0
"""How long a process may sleep outside lock step at one instant. Looking up a user or a host can take a moment."""
_STALLED_S = 120.0
"""How long the program may seem to run without using the CPU, as on a disk that does not answer."""


@attrs.frozen
class Allowance:
    cpu_s: float
    """For one instant of virtual time."""
    memory_bytes: int
    """For one process."""

    @classmethod
    def for_fabric(cls, fabric: Fabric) -> "Allowance":
        """OpenSM's engines take time and memory for each pair of nodes, and lash for each triple of switches."""
        pairs = len(fabric.nodes) ** 2
        triples = sum(node.is_switch for node in fabric.nodes.values()) ** 3
        machine_bytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        memory_bytes = min(512 * _MIB + 400 * pairs + 64 * triples, machine_bytes * 3 // 4)
        return cls(1.5 + 4e-5 * pairs + 4e-6 * triples, memory_bytes)


class Watchdog:
    """It watches one instant of virtual time. The wall clock says only when to look, and most instants end sooner."""

    def __init__(self, keeper_pid: int, allowance: Allowance) -> None:
        self._keeper_pid = keeper_pid
        self._allowance = allowance
        self._looked_s = self._progress_s = time.monotonic()
        self._first: dict[int, processes.Usage] = {}
        self._cpu_s = 0.0
        self._asleep_s = 0.0

    def look(self) -> None:
        now_s = time.monotonic()
        if now_s - self._looked_s < LOOK_EVERY_MS / 1000:
            return
        self._looked_s = now_s
        usages = {pid: processes.usage(pid) for pid in processes.tree(self._keeper_pid)}
        self._first = self._first or usages
        spent = {pid: self._since_first_look(pid, usage) for pid, usage in usages.items()}
        largest = max(usages, key=lambda pid: usages[pid].resident_bytes)
        if usages[largest].resident_bytes > self._allowance.memory_bytes:
            raise runaway(largest)
        busiest = max(spent, key=lambda pid: (pid != self._keeper_pid, spent[pid].cpu_s))
        cpu_s = sum(usage.cpu_s for usage in usages.values()) - sum(usage.cpu_s for usage in self._first.values())
        if cpu_s > self._allowance.cpu_s:
            # Which limit a loop that allocates meets first depends on the machine, and its name must not.
            if spent[busiest].resident_bytes > self._allowance.memory_bytes // 32:
                raise runaway(busiest)
            deed = f"spins: it computed for more than {self._allowance.cpu_s:.3g} s without waiting"
            raise FailedError(Failure.SPIN, busiest, deed)
        if cpu_s != self._cpu_s:
            self._cpu_s = cpu_s
            self._progress_s = now_s
        elif now_s - self._progress_s > _STALLED_S:
            raise FailedError(Failure.UNSCHEDULED, busiest, "is stuck in the kernel")

    def note_asleep(self, pid: int, call: str, duration_ms: int) -> None:
        """Nothing in the program runs, and this process waits for something outside it."""
        self._asleep_s += duration_ms / 1000
        if self._asleep_s > _ASLEEP_S:
            raise FailedError(Failure.UNSCHEDULED, pid, f"waits in {call}, which lock step cannot schedule")

    def _since_first_look(self, pid: int, usage: processes.Usage) -> processes.Usage:
        first = self._first.get(pid, processes.Usage(0, 0))
        return processes.Usage(usage.cpu_s - first.cpu_s, usage.resident_bytes - first.resident_bytes)
