"""The state machine that says what a manager does next. It does no I/O; `manager.py` does the work of each state.

A manager is idle until one of two timers runs out. The sweep timer starts a light sweep, in which a master asks each
switch whether a link has changed, and a standby polls its master. The read-back timer starts a read-back
(`read_back.py`). Either may ask for a heavy sweep, and so may a trap, a join, another manager or a script. An idle
manager then holds off for a moment, since such requests come in bursts. Heavy sweeps follow each other until none is
asked for.

When the work of a state is done, the first event of its row in `TRANSITIONS` that holds gives the next state.
Whether the manager is master or standby is a separate matter, which `election.py` settles.
"""

import enum

_SWEEP_GOES_FIRST_WITHIN_NS = 2_500_000_000
"""A read-back waits for a sweep that is due less than this long after it.

If a link is down, read-back would spend about this long in timeouts before it gave way to the sweep.
"""


class State(enum.Enum):
    IDLE = enum.auto()
    HOLDING_OFF = enum.auto()
    LIGHT_SWEEP = enum.auto()
    HEAVY_SWEEPS = enum.auto()
    READ_BACK = enum.auto()
    IDLE_READ_BACK = enum.auto()
    """Read-back that interrupts an idle manager. The manager still counts as idle unless something is found."""
    MENDING = enum.auto()
    """The heavy sweeps that follow read-back."""
    FINISHED = enum.auto()
    """The manager announces that it is idle, and restarts the sweep timer."""


class Event(enum.Enum):
    SWEEP_ASKED_FOR = enum.auto()
    SWEEP_TIMER = enum.auto()
    READ_BACK_TIMER = enum.auto()
    OTHERWISE = enum.auto()


TRANSITIONS = {
    State.IDLE: {
        Event.SWEEP_ASKED_FOR: State.HOLDING_OFF,
        Event.SWEEP_TIMER: State.LIGHT_SWEEP,
        Event.READ_BACK_TIMER: State.IDLE_READ_BACK,
    },
    State.HOLDING_OFF: {Event.SWEEP_TIMER: State.HEAVY_SWEEPS, Event.READ_BACK_TIMER: State.READ_BACK},
    State.LIGHT_SWEEP: {
        Event.SWEEP_ASKED_FOR: State.HEAVY_SWEEPS,
        Event.READ_BACK_TIMER: State.READ_BACK,
        Event.OTHERWISE: State.FINISHED,
    },
    State.HEAVY_SWEEPS: {Event.READ_BACK_TIMER: State.READ_BACK, Event.OTHERWISE: State.FINISHED},
    State.READ_BACK: {Event.SWEEP_ASKED_FOR: State.MENDING, Event.OTHERWISE: State.FINISHED},
    State.IDLE_READ_BACK: {Event.SWEEP_ASKED_FOR: State.MENDING, Event.OTHERWISE: State.IDLE},
    State.MENDING: {Event.OTHERWISE: State.FINISHED},
    State.FINISHED: {Event.OTHERWISE: State.IDLE},
}

_IDLE_STATES = (State.FINISHED, State.IDLE, State.IDLE_READ_BACK)


class SweepRequest:
    """All that has been asked of the next heavy sweep since the last one began."""

    def __init__(self, reason: str | None = None) -> None:
        self.reason = reason
        """The first reason that was given, or None while no sweep is asked for."""
        self.whole = False
        """Whether the sweep is to trust nothing that is known of the cabling."""
        self.link_changed = False
        """Whether a trap 128 has reported a change of a link. A directed path may then lead anywhere."""

    def add(self, reason: str, *, whole: bool = False) -> None:
        self.reason = self.reason or reason
        self.whole |= whole


class Schedule:
    """A manager's state, its two timers and the sweep that is asked for. It begins with a sweep that is due at once."""

    def __init__(self) -> None:
        self.state = State.HOLDING_OFF
        self.request = SweepRequest("start")
        self.sweep_due_ns = 0
        self.read_back_due_ns = 0

    @property
    def is_sweep_asked_for(self) -> bool:
        return self.request.reason is not None

    @property
    def is_idle(self) -> bool:
        return self.state in _IDLE_STATES and not self.is_sweep_asked_for

    @property
    def next_due_ns(self) -> int:
        is_sweep_near = self.sweep_due_ns < self.read_back_due_ns + _SWEEP_GOES_FIRST_WITHIN_NS
        return self.sweep_due_ns if is_sweep_near else self.read_back_due_ns

    def advance(self, now_ns: int) -> Event:
        """Go to the next state, and return the event that led there."""
        holds = {
            Event.SWEEP_ASKED_FOR: self.is_sweep_asked_for,
            Event.SWEEP_TIMER: now_ns >= self.sweep_due_ns,
            Event.READ_BACK_TIMER: now_ns >= self.read_back_due_ns,
            Event.OTHERWISE: True,
        }
        row = TRANSITIONS[self.state]
        event = next(event for event in row if holds[event])
        self.state = row[event]
        return event
