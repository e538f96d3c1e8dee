"""How a program ended."""

import enum
import signal

import attrs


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
