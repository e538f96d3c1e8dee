"""Virtual time on trio: one heap of timed events, and tasks that wait for what those events deliver.

"Kernel" here means the simulation kernel, not an operating system. Events model the hardware: a packet leaves a cable,
or a timer expires. Tasks model the software. Only one task is awake at a time, and a task can wait in two ways:

- On a `Mailbox`, as switches and emu's manager do. A mailbox is a queue of items, called letters, that events send to
  one task. The waiting task runs the events itself, until an event delivers a letter. If the letter is for this task,
  the task continues without going through trio's scheduler. If not, it wakes the task that the letter is for, and parks
  (is suspended in trio).
- On a `Waiter`, as users' code does. Trio runs tasks that wake together in random order, so the kernel resumes such
  tasks one at a time, in the order in which they were started.

The `Kernel` is trio's clock. Trio asks its clock how long to sleep only when no task can run. The kernel then takes the
first of these steps that is possible: wake a task that has a letter, resume a task whose waiter was woken, start a turn
of events, or jump to trio's next deadline. A turn is a batch of events that run without a pause for trio. It ends after
a few thousand events, at trio's next deadline, or as soon as a waiter is woken.

`PacedKernel` adds one thing: while external programs take part, it keeps virtual time from outrunning the wall clock.
"""

import contextlib
import itertools
import time
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterator
from heapq import heapify, heappop, heappush
from pathlib import Path
from typing import Any, Generic, NoReturn, TypeAlias, TypeVar

import trio
from trio.lowlevel import Abort, Task, reschedule, wait_task_rescheduled

from emu.base.errors import StuckError, UsageError
from emu.base.text import duration

T = TypeVar("T")
Callback: TypeAlias = Callable[[Any], None]

_Rank: TypeAlias = tuple[int, ...]
"""The sort key by which tasks are resumed: the parent task's rank, followed by a serial number."""

NS_PER_S = 1_000_000_000
_FOREVER_NS = 1 << 62
_EVENTS_PER_TURN = 4096  # between turns, trio can attend to signals and sockets
_STUCK_AFTER_NS = 600 * NS_PER_S  # a run is stuck if events go on for this long and wake none of the user's tasks
_LONGEST_SLEEP_S = 60.0  # of wall time, before trio asks the clock again
_MOST_TASKS_LISTED = 20
_LIBRARIES = frozenset({"trio", "emu", "contextlib", "pytest_trio", "outcome"})  # all other code is the user's

# How far paced virtual time may differ from the wall clock.
_MOST_LEAD_NS = 2_000_000  # a shorter wait is not worth a sleep
_MOST_LAG_NS = 20_000_000  # any lag beyond this is never made up


class Kernel(trio.abc.Clock, trio.abc.Instrument):
    """The event heap and the scheduler. Give it to `trio.run` both as the clock and as an instrument."""

    def __init__(self, time_limit_ns: int | None = None) -> None:
        self.now_ns = 0
        self.events: list[tuple[int, int, Callback, Any]] = []
        """A heap of time, serial number, callback and argument. SMP shortcuts push onto it directly, to save a call."""
        self.serials = itertools.count()
        self.task_switches = 0
        self.on_turn: Callable[[], None] | None = None
        """Called at the start of each turn, to show progress. It must not raise."""
        self._time_limit_ns = time_limit_ns or _FOREVER_NS
        self._turn: Iterator[None] = iter(())
        """Yields once for each event that may still run in this turn."""
        self._turn_ends_ns = -1
        self._deadline_reached_s = 0.0
        self._last_progress_ns = 0
        self._own_mailbox: Mailbox[StuckError] | None = None
        """The kernel's own task waits here. That task runs the first events of each turn, and raises `StuckError`."""
        self._with_mail: deque[Mailbox[Any]] = deque()
        """The mailboxes whose tasks are parked and have been sent a letter."""
        self._ready: list[tuple[_Rank, Task]] = []
        """A heap of the tasks whose waiters have been woken."""
        self._waiters: dict[Task, Waiter] = {}
        self._ranks: dict[Task, _Rank] = {}
        self._services: set[Task] = set()

    def call_at(self, time_ns: int, callback: Callback, argument: Any = None) -> None:
        """Schedule `callback(argument)`.

        It runs in whichever task is awake, and events of equal time run in FIFO order.
        """
        heappush(self.events, (time_ns, next(self.serials), callback, argument))

    def withdraw(self, wanted: Callable[[Any], bool]) -> list[tuple[int, Any]]:
        """Remove the events whose argument satisfies `wanted`, and return their times and arguments, earliest first."""
        taken = sorted(event for event in self.events if wanted(event[3]))
        if taken:
            self.events[:] = [event for event in self.events if not wanted(event[3])]
            heapify(self.events)
        return [(time_ns, argument) for time_ns, _, _, argument in taken]

    def forget_events(self) -> None:
        self.events.clear()

    async def gate(self, *, shielded: bool = False) -> None:
        """Wait, in no virtual time, until no other task is running.

        Every public call on the fabric begins here, so that concurrent calls take effect in a repeatable order.
        """
        waiter = Waiter(self, "its turn")
        waiter.wake()
        with trio.CancelScope(shield=True) if shielded else contextlib.nullcontext():
            await waiter.wait()

    async def after_others(self) -> None:
        """Like `gate`, but every other task that can run at this instant goes first."""
        waiter = Waiter(self, "its turn")
        self.call_at(self.now_ns, Waiter.wake, waiter)
        await waiter.wait()

    def raise_in(self, nursery: trio.Nursery, error: Exception) -> None:
        """Raise an error in a nursery, before any further event runs.

        An event uses this to fail the script, since an exception of its own would land in whichever task runs events.
        """

        async def fail() -> NoReturn:
            await self.gate(shielded=True)
            raise error

        self._end_turn()  # else trio's random order of tasks would decide how many more packets are sent
        nursery.start_soon(fail)

    def mark_as_service(self) -> None:
        """Mark the calling task as part of the emulation, so that the detection of stuck runs ignores the task."""
        self._services.add(trio.lowlevel.current_task())

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[trio.Nursery]:
        """Run events inside this block, and yield a nursery whose tasks are cancelled when the block ends.

        An exception group with only one error in it is raised as that error.
        """
        if trio.lowlevel.current_task() not in self._ranks:
            raise UsageError("the emulator must be given to trio.run as both its clock and an instrument")
        is_outermost = self._own_mailbox is None
        error: BaseException
        try:
            async with trio.open_nursery() as nursery:
                if is_outermost:
                    self._own_mailbox = Mailbox(self)
                    nursery.start_soon(_run_until_stuck, self._own_mailbox, name="kernel")
                yield nursery
                nursery.cancel_scope.cancel()
        except BaseExceptionGroup as group:
            error = _lone_error(group)
        else:
            return
        finally:
            if is_outermost:
                self._own_mailbox = None
        context = error.__context__
        try:
            raise error
        finally:
            error.__context__ = context  # else the traceback would show the cancellations that the error caused

    # Trio calls the next five methods.

    def start_clock(self) -> None:
        pass

    def current_time(self) -> float:
        now_s = self.now_ns / NS_PER_S  # trio asks at every switch of tasks, and `max` is slow
        return now_s if now_s > self._deadline_reached_s else self._deadline_reached_s

    def deadline_to_sleep_time(self, deadline: float) -> float:
        if self._wake_addressee() or self._resume_waiter():
            return 0
        has_deadline = deadline * NS_PER_S < _FOREVER_NS
        deadline_ns = round(max(deadline, 0) * NS_PER_S) if has_deadline else _FOREVER_NS
        due_ns = self.events[0][0] if self.events else _FOREVER_NS
        own = self._own_mailbox if self._own_mailbox and self._own_mailbox._parked else None
        if own and (why := self._why_stuck(due_ns, deadline_ns)):
            own.put(StuckError("\n".join([why, *self._describe_waits()])))
        elif own and self.events and due_ns <= deadline_ns:
            self._start_turn(own, deadline_ns)
        elif has_deadline:
            self._last_progress_ns = self.now_ns = max(self.now_ns, deadline_ns)
            self._deadline_reached_s = max(self._deadline_reached_s, deadline)
        else:
            return _LONGEST_SLEEP_S
        return 0

    def task_spawned(self, task: Task) -> None:
        parent_rank = self._ranks.get(trio.lowlevel.current_task(), ()) if trio.lowlevel.in_trio_task() else ()
        self._ranks[task] = (*parent_rank, next(self.serials))

    def task_exited(self, task: Task) -> None:
        self._ranks.pop(task, None)
        self._services.discard(task)

    def _start_turn(self, own: "Mailbox[StuckError]", deadline_ns: int) -> None:
        if self.on_turn is not None:
            self.on_turn()
        self._turn = itertools.repeat(None, _EVENTS_PER_TURN)
        self._turn_ends_ns = min(deadline_ns, self._time_limit_ns)
        self._with_mail.append(own)
        self._wake_addressee()

    def _end_turn(self) -> None:
        self._turn_ends_ns = -1

    def _wake_addressee(self) -> bool:
        """Wake the next task that has mail. Return whether there was one."""
        while self._with_mail:
            mailbox = self._with_mail.popleft()
            if mailbox._parked and mailbox._task is not None:  # else it has been cancelled, or woken already
                mailbox._parked = False
                self.task_switches += 1
                reschedule(mailbox._task)
                return True
        return False

    def _make_ready(self, task: Task) -> None:
        self._end_turn()  # the task must act at this very instant
        heappush(self._ready, (self._ranks[task], task))

    def _resume_waiter(self) -> bool:
        """Resume the first task whose waiter has been woken. Return whether there was one."""
        if not self._ready:
            return False
        _, task = heappop(self._ready)
        if task not in self._services:
            self._last_progress_ns = self.now_ns
        reschedule(task)
        return True

    def _why_stuck(self, due_ns: int, deadline_ns: int) -> str | None:
        if due_ns == deadline_ns == _FOREVER_NS:
            return f"stuck at {duration(self.now_ns)}: nothing more can happen"
        if min(due_ns, deadline_ns) > self._time_limit_ns:
            return f"the limit of {duration(self._time_limit_ns)} of virtual time has passed"
        is_quiet = deadline_ns == _FOREVER_NS and self.now_ns - self._last_progress_ns > _STUCK_AFTER_NS
        if is_quiet and not any(waiter.patient for waiter in self._waiters.values()):
            return f"stuck at {duration(self._last_progress_ns)}: no task woke in the next {duration(_STUCK_AFTER_NS)}"
        return None

    def _describe_waits(self) -> list[str]:
        tasks = sorted(self._ranks.keys() - self._services, key=self._ranks.__getitem__)
        lines = [line for task in tasks if (line := _describe_wait(task, self._waiters.get(task)))]
        hidden = len(lines) - _MOST_TASKS_LISTED
        return lines[:_MOST_TASKS_LISTED] + ([f"  and {hidden} more tasks"] if hidden > 0 else [])


class Mailbox(Generic[T]):
    """A queue of letters from events to one task. A letter can be anything but None."""

    __slots__ = ("_kernel", "_on_overflow", "_parked", "_task", "_waiter", "capacity", "letters")

    def __init__(self, kernel: Kernel, capacity: int = 4096, on_overflow: Callable[[T], None] | None = None) -> None:
        self.capacity = capacity
        self._on_overflow = on_overflow
        self.letters: deque[T] = deque()
        self._kernel = kernel
        self._task: Task | None = None
        self._parked = False
        self._waiter: Waiter | None = None

    def put(self, letter: T) -> None:
        """Deliver a letter. If the mailbox is full, the letter is dropped, and `on_overflow` is called with it."""
        letters = self.letters
        if len(letters) < self.capacity:
            letters.append(letter)
        elif self._on_overflow is not None:
            self._on_overflow(letter)
        if self._parked:
            self._kernel._with_mail.append(self)
        elif self._waiter is not None:
            self._waiter.wake()

    async def open(self) -> None:
        """Make the calling task the mailbox's reader, and wait until there is a first letter."""
        self._kernel.mark_as_service()
        self._task = trio.lowlevel.current_task()
        self._parked = True
        if self.letters:
            self._kernel._with_mail.append(self)
        await wait_task_rescheduled(self._abort)

    async def receive(self) -> T:
        """Wait for the next letter. The task runs events meanwhile, so it must use no trio timeout or nursery."""
        while (letter := self.poll()) is None:
            self._parked = True
            if not self._kernel._wake_addressee():
                self._kernel._end_turn()
            await wait_task_rescheduled(self._abort)
        return letter

    def poll(self) -> T | None:
        """Run events until a letter is here, and take it. Return None if the turn ends or another task has a letter."""
        letters = self.letters
        if letters:
            return letters.popleft()
        kernel = self._kernel
        events = kernel.events
        for _ in kernel._turn:
            if kernel._with_mail or not events or events[0][0] > kernel._turn_ends_ns:
                break
            kernel.now_ns, _serial, callback, argument = heappop(events)
            callback(argument)
            if letters:
                return letters.popleft()
        return None

    async def receive_passively(self, reason: str) -> T:
        """Wait for the next letter without running events, so that the caller (users' code) is free to use trio."""
        await self._kernel.gate()
        while not self.letters:
            if self._waiter is not None and not self._waiter.over:
                raise UsageError(f"another task is waiting for {reason} already")
            self._waiter = Waiter(self._kernel, reason)
            await self._waiter.wait()
        return self.letters.popleft()

    def _abort(self, _: object) -> Abort:
        self._parked = False
        return Abort.SUCCEEDED


class Waiter:
    """One sleep of one task, until an event wakes it.

    `reason` completes "waits for ..." in the report of a stuck run. A `patient` wait is known to end, so it never
    counts as stuck.
    """

    __slots__ = ("_kernel", "_task", "over", "patient", "reason", "woken")

    def __init__(self, kernel: Kernel, reason: str, *, patient: bool = False) -> None:
        self.reason = reason
        self.patient = patient
        self.woken = False
        self.over = False
        self._kernel = kernel
        self._task: Task | None = None

    def wake(self) -> None:
        """End the wait, which can then no longer be cancelled. It is harmless before the wait, after it, or twice."""
        if not self.woken:
            self.woken = True
            if self._task is not None:
                self._kernel._make_ready(self._task)

    async def wait(self) -> None:
        task = trio.lowlevel.current_task()
        if self.woken:
            await trio.lowlevel.checkpoint_if_cancelled()
            self._kernel._make_ready(task)
        self._task = task
        self._kernel._waiters[task] = self
        try:
            await wait_task_rescheduled(self._abort)
        finally:
            self.over = True
            del self._kernel._waiters[task]

    def _abort(self, _: object) -> Abort:
        if self.woken:
            return Abort.FAILED
        self._task = None
        return Abort.SUCCEEDED


class PacedKernel(Kernel):
    """Inside `paced()`, virtual time runs no faster than the wall clock. Outside, this is the plain kernel.

    If the emulation falls far behind the wall clock, it does not catch up: a jump in virtual time would fire timeouts
    before any external program could answer.
    """

    _pacers = 0
    """How many `paced()` blocks are open."""
    _wall_offset_ns = 0
    """The wall clock plus this offset is the latest virtual time that pacing allows."""

    @contextlib.contextmanager
    def paced(self) -> Iterator[None]:
        if not self._pacers:
            self._wall_offset_ns = self.now_ns - time.monotonic_ns()
        self._pacers += 1
        try:
            yield
        finally:
            self._pacers -= 1

    def catch_up(self) -> None:
        """After a wait for external programs, advance virtual time to the wall clock, but not past the next event."""
        if self._pacers:
            self.now_ns = round(self._next_stop_ns(time.monotonic_ns() + self._wall_offset_ns))

    def deadline_to_sleep_time(self, deadline: float) -> float:
        if not self._pacers or self._ready or self._with_mail:
            return super().deadline_to_sleep_time(deadline)
        wall_ns = time.monotonic_ns() + self._wall_offset_ns
        due_ns = self._next_stop_ns(deadline * NS_PER_S)
        if due_ns > wall_ns + _MOST_LEAD_NS:
            return min((due_ns - wall_ns) / NS_PER_S, _LONGEST_SLEEP_S)
        lost_ns = max(0, wall_ns - round(due_ns) - _MOST_LAG_NS)
        self._wall_offset_ns -= lost_ns
        return super().deadline_to_sleep_time(min(deadline, (wall_ns - lost_ns + _MOST_LEAD_NS + 1) / NS_PER_S))

    def _next_stop_ns(self, limit_ns: float) -> float:
        """Return how far the clock can move towards `limit_ns` without passing an event."""
        return max(self.now_ns, min(limit_ns, self.events[0][0]) if self.events else limit_ns)


async def _run_until_stuck(mailbox: Mailbox[StuckError]) -> NoReturn:
    await mailbox.open()
    raise await mailbox.receive()


def _lone_error(group: BaseExceptionGroup[BaseException]) -> BaseException:
    error: BaseException = group
    while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]
    return KeyboardInterrupt() if group.subgroup(KeyboardInterrupt) else error


def _describe_wait(task: Task, waiter: Waiter | None) -> str | None:
    """Say where a task waits, and for what. Return None if it waits neither in users' code nor in the emulation."""
    name = task.name
    place = call = ""  # the innermost line of the user's code, and the library function that this line calls
    for frame, line in task.iter_await_frames():
        code = frame.f_code
        if frame.f_globals.get("__name__", "").partition(".")[0] not in _LIBRARIES:
            name = code.co_name
            place = f" ({Path(code.co_filename).name}:{line})"
            call = ""
        elif not call:
            call = code.co_qualname
    if not place and not waiter:
        return None
    if call.startswith("NurseryManager"):
        return f"  {name}{place} waits for the tasks in its nursery"
    return f"  {name}{place} waits " + (f"for {waiter.reason}" if waiter else f"in {call}")
