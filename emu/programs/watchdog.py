"""How a program can end, and the watchdog that tells honest work from a spin, runaway memory or an endless wait.

Limits are on CPU time and memory, and not on the wall clock, so that a busy machine does not fail a sound program.
"""

import enum
import os
import signal
import time

import attrs

from emu.fabric.model import Fabric
from emu.programs import procfs

LOOK_EVERY_MS = 20

_MIB = 1 << 20
_ASLEEP_S = 1.0
"""How long a process may sleep outside lock step at one instant. Looking up a user or a host can take a moment."""
_STALLED_S = 120.0
"""How long the program may seem to run without using the CPU, as on a disk that does not answer."""
_MOST_IDLE_TURNS = 50_000
_SHORTEST_MEAN_SLEEP_NS = 50_000


class Failure(enum.StrEnum):
    CRASH = "crash"
    DEADLOCK = "deadlock"
    SPIN = "spin"
    MEMORY = "memory"
    UNSCHEDULED = "unscheduled"
    """The program did something that lock step cannot schedule, which need not be its fault."""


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
    """The stacks at a failure, if they were asked for and gdb could take them."""


@attrs.define
class FailedError(Exception):
    """Carries a failure from where it is seen to where the program is ended."""

    kind: Failure
    pid: int
    what: str
    """What follows the process's name in the reason."""
    signal_number: int = 9
    """The default is SIGKILL, which Python does not name on every system."""


def signal_name(number: int) -> str:
    return signal.Signals(number).name if number in set(signal.Signals) else f"signal {number}"


def crash(pid: int, signal_number: int) -> FailedError:
    if signal_number == signal.SIGSYS:  # the keeper's seccomp filter raises it
        what = "tried to reach a real InfiniBand adapter, past the preload library"
        return FailedError(Failure.UNSCHEDULED, pid, what, signal_number)
    return FailedError(Failure.CRASH, pid, f"crashed with {signal_name(signal_number)}", signal_number)


def runaway(pid: int) -> FailedError:
    return FailedError(Failure.MEMORY, pid, "ran away with memory")


@attrs.frozen
class ResourceLimits:
    cpu_s: float
    """The CPU time that all processes together may use at one instant of virtual time."""
    memory_bytes: int
    """The resident memory that any one process may have."""

    @classmethod
    def for_fabric(cls, fabric: Fabric) -> "ResourceLimits":
        """OpenSM's engines take time and memory for each pair of nodes, and lash for each triple of switches."""
        pairs = len(fabric.nodes) ** 2
        triples = sum(node.is_switch for node in fabric.nodes.values()) ** 3
        machine_bytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        memory_bytes = min(512 * _MIB + 400 * pairs + 64 * triples, machine_bytes * 3 // 4)
        return cls(1.5 + 4e-5 * pairs + 4e-6 * triples, memory_bytes)


class IdleTurns:
    """Finds a loop of very short sleeps. No one instant of it is long, but a virtual second would take minutes."""

    def __init__(self) -> None:
        self._turns = 0
        self._first_ns = 0

    def restart(self) -> None:
        """Call this when the program gets a MAD."""
        self._turns = 0

    def count(self, pid: int, now_ns: int) -> None:
        if not self._turns:
            self._first_ns = now_ns
        self._turns = (self._turns + 1) % _MOST_IDLE_TURNS
        if not self._turns and 0 < now_ns - self._first_ns < _MOST_IDLE_TURNS * _SHORTEST_MEAN_SLEEP_NS:
            what = f"spins: it woke {_MOST_IDLE_TURNS:,} times from very short sleeps, and got no MAD"
            raise FailedError(Failure.SPIN, pid, what)


class Watchdog:
    """Watches one instant of virtual time. Most instants end before it first looks at /proc."""

    def __init__(self, keeper_pid: int, limits: ResourceLimits) -> None:
        self._keeper_pid = keeper_pid
        self._limits = limits
        self._looked_s = time.monotonic()
        self._progress_s = self._looked_s
        self._first: dict[int, procfs.Usage] = {}
        self._cpu_s = 0.0
        self._asleep_s = 0.0

    def check(self) -> None:
        """Raise `FailedError` if the program is past a limit."""
        now_s = time.monotonic()
        if now_s - self._looked_s < LOOK_EVERY_MS / 1000:
            return
        self._looked_s = now_s
        usages = {pid: procfs.usage(pid) for pid in procfs.tree(self._keeper_pid)}
        self._first = self._first or usages
        spent = {pid: self._since_first_look(pid, usage) for pid, usage in usages.items()}
        largest = max(usages, key=lambda pid: usages[pid].resident_bytes)
        if usages[largest].resident_bytes > self._limits.memory_bytes:
            raise runaway(largest)
        busiest = max(spent, key=lambda pid: (pid != self._keeper_pid, spent[pid].cpu_s))
        cpu_s = sum(usage.cpu_s for usage in usages.values()) - sum(usage.cpu_s for usage in self._first.values())
        if cpu_s > self._limits.cpu_s:
            # A loop that allocates meets either limit first, depending on the machine. The reason must not vary, so
            # a spin that has also grown by 1/32 of the memory limit counts as runaway memory.
            if spent[busiest].resident_bytes > self._limits.memory_bytes // 32:
                raise runaway(busiest)
            what = f"spins: it computed for more than {self._limits.cpu_s:.3g} s without waiting"
            raise FailedError(Failure.SPIN, busiest, what)
        if cpu_s != self._cpu_s:
            self._cpu_s = cpu_s
            self._progress_s = now_s
        elif now_s - self._progress_s > _STALLED_S:
            raise FailedError(Failure.UNSCHEDULED, busiest, "is stuck in the kernel")

    def note_asleep(self, pid: int, call: str, duration_ms: int) -> None:
        """Count time in which nothing in the program runs, and a process waits for something outside it."""
        self._asleep_s += duration_ms / 1000
        if self._asleep_s > _ASLEEP_S:
            raise FailedError(Failure.UNSCHEDULED, pid, f"waits in {call}, which lock step cannot schedule")

    def _since_first_look(self, pid: int, usage: procfs.Usage) -> procfs.Usage:
        first = self._first.get(pid, procfs.Usage(0, 0))
        return procfs.Usage(usage.cpu_s - first.cpu_s, usage.resident_bytes - first.resident_bytes)
