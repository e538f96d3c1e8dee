"""One heap of timed events, and tasks that wait on mailboxes, under a clock that jumps.

Events are the hardware: a packet leaves a cable, a timer rings. Tasks are the software, and events reach them as
letters. Only one task is awake at a time. While it waits for a letter it runs the events itself, until one of them
delivers a letter; if that is for another task, it wakes that one and parks ("passing the baton").

Trio asks the clock how long to sleep only when no task can run, and that is where the next step is chosen.
"""

import contextlib
import functools
import itertools
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping
from heapq import heapify, heappop, heappush
from pathlib import Path
from typing import Any, Generic, NamedTuple, NoReturn, TypeAlias, TypeVar

import trio
from trio.lowlevel import Abort, Task, reschedule, wait_task_rescheduled

from emu.base.errors import StuckError, UsageError
from emu.base.text import duration

# JOINED stuck.py
# JOINED Who waits for what, in words.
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


# JOINED core.py
T = TypeVar("T")
Callback: TypeAlias = Callable[[Any], None]

NS_PER_S = 1_000_000_000
_FOREVER_NS = 1 << 62
_EVENTS_PER_TURN = 4096  # then trio gets a look in, for signals and sockets
_PATIENCE_NS = 600 * NS_PER_S
_IDLE_SLEEP_S = 60.0


class Withdrawn(NamedTuple):
    """An event that was taken back before its time."""

    time_ns: int
    argument: Any


class Mailbox(Generic[T]):
    """Letters for one task, oldest first. None is not a letter."""

    __slots__ = ("_kernel", "_parked", "_task", "_waiter", "capacity", "letters")

    def __init__(self, kernel: "Kernel", capacity: int = 4096) -> None:
        self._kernel, self.capacity = kernel, capacity
        self.letters: deque[T] = deque()
        self._task: Task | None = None
        self._parked = False
        self._waiter: Waiter | None = None

    def put(self, letter: T) -> None:
        """A letter that finds the mailbox full is lost."""
        if len(self.letters) < self.capacity:
            self.letters.append(letter)
        if self._parked:
            self._kernel._with_mail.append(self)
        elif self._waiter is not None:
            self._waiter.wake()

    async def open(self) -> None:
        """Make the calling task the one that will `receive`. Returns when there is a first letter."""
        self._kernel.mark_as_service()
        self._task, self._parked = trio.lowlevel.current_task(), True
        if self.letters:
            self._kernel._with_mail.append(self)
        await wait_task_rescheduled(self._abort)

    async def receive(self) -> T:
        """The next letter. The task runs events meanwhile, so it must use none of trio's timeouts or nurseries."""
        while not self.letters:
            if (letter := self.poll()) is not None:
                return letter
            self._parked = True
            if not self._kernel._pass_baton():
                self._kernel._horizon_ns = -1
            await wait_task_rescheduled(self._abort)
        return self.letters.popleft()

    def poll(self) -> T | None:
        """Run events until one delivers a letter here. None if another task, or trio, must have a turn first."""
        letters, kernel = self.letters, self._kernel
        if letters:
            return letters.popleft()
        heap, with_mail = kernel._heap, kernel._with_mail
        for _ in kernel._turn:
            if with_mail or not heap or heap[0][0] > kernel._horizon_ns:
                break
            kernel.now_ns, _serial, callback, argument = heappop(heap)
            callback(argument)
            if letters:
                return letters.popleft()
        return None

    async def receive_plainly(self, reason: str) -> T:
        """Like `receive`, for users' code, which may use all of trio. It leaves the events to other tasks."""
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
    """One task's sleep until an event wakes it. Woken tasks resume one at a time, in a fixed order."""

    __slots__ = ("_kernel", "_task", "over", "patient", "reason", "woken")

    def __init__(self, kernel: "Kernel", reason: str, *, patient: bool = False) -> None:
        """`reason` completes "waits for ...". A `patient` wait is known to end, however long it takes."""
        self._kernel, self.reason, self.patient = kernel, reason, patient
        self._task: Task | None = None
        self.woken = self.over = False

    def wake(self) -> None:
        """Harmless before the wait, after it, or twice. Once woken, a wait is no longer cancelled."""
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
        self._kernel._waiting[task] = self
        try:
            await wait_task_rescheduled(self._abort)
        finally:
            self.over = True
            del self._kernel._waiting[task]

    def _abort(self, _: object) -> Abort:
        if self.woken:
            return Abort.FAILED
        self._task = None
        return Abort.SUCCEEDED


class Kernel(trio.abc.Clock, trio.abc.Instrument):
    """Give it to `trio.run` both as the clock and as an instrument."""

    def __init__(self, time_limit_ns: int | None = None) -> None:
        self.now_ns = 0
        self.task_switches = 0
        self.on_turn: Callable[[], None] | None = None
        """Called every few thousand events at most, to show progress. It must not raise."""
        self._time_limit_ns = time_limit_ns or _FOREVER_NS
        self._heap: list[tuple[int, int, Callback, Any]] = []
        """The time, a serial number that breaks ties, and what to call with what."""
        self.serials = itertools.count()
        self.push = functools.partial(heappush, self._heap)
        """With `serials`, it is `call_at` for the two events of every SMP, less the cost of a call."""
        self._horizon_ns = -1
        self._turn: Iterator[None] = iter(())
        """An item for each event that may still run before trio gets a look in."""
        self._deadline_reached_s = 0.0
        self._driver: Mailbox[StuckError] | None = None
        """Of the kernel's own task, which starts each turn."""
        self._with_mail: deque[Mailbox[Any]] = deque()
        """Parked tasks that have been sent a letter."""
        self._ready: list[tuple[tuple[int, ...], Task]] = []
        self._waiting: dict[Task, Waiter] = {}
        self._lineage: dict[Task, tuple[tuple[int, ...], itertools.count[int]]] = {}
        self._services: set[Task] = set()
        self._last_wake_ns = 0

    def call_at(self, time_ns: int, callback: Callback, argument: Any = None) -> None:
        """Run `callback(argument)` in whichever task is awake. Events of one instant run in the order given."""
        self.push((time_ns, next(self.serials), callback, argument))

    def withdraw(self, wanted: Callable[[Any], bool]) -> list[Withdrawn]:
        """Take back the events whose argument is `wanted`, earliest first."""
        taken = sorted(entry for entry in self._heap if wanted(entry[3]))
        if taken:
            self._heap[:] = [entry for entry in self._heap if not wanted(entry[3])]
            heapify(self._heap)
        return [Withdrawn(time_ns, argument) for time_ns, _, _, argument in taken]

    def forget_events(self) -> None:
        self._heap.clear()

    async def gate(self, *, shielded: bool = False) -> None:
        """Wait, in no virtual time, until this is the only task that runs.

        Trio shuffles tasks that wake together. Every call that touches the fabric passes here to undo that.
        """
        waiter = Waiter(self, "its turn")
        waiter.wake()
        if shielded:
            with trio.CancelScope(shield=True):
                await waiter.wait()
        else:
            await waiter.wait()

    async def after_others(self) -> None:
        """Like `gate`, but every other task that can run at this instant goes first."""
        waiter = Waiter(self, "its turn")
        self.call_at(self.now_ns, Waiter.wake, waiter)
        await waiter.wait()

    def raise_in(self, nursery: trio.Nursery, error: Exception) -> None:
        """For an event, from which no error could reach the script. No further event runs before it is raised."""

        async def fail() -> NoReturn:
            await self.gate(shielded=True)
            raise error

        self._horizon_ns = -1  # else trio's shuffle would decide how many more packets are sent
        nursery.start_soon(fail)

    def mark_as_service(self) -> None:
        """The calling task belongs to the emulation: its waking is not progress, and its waiting is no fault."""
        self._services.add(trio.lowlevel.current_task())

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[trio.Nursery]:
        """Events run inside this block. Its nursery is for tasks that end with it. A lone error leaves unwrapped."""
        if trio.lowlevel.current_task() not in self._lineage:
            raise UsageError("the emulator must be given to trio.run as both its clock and an instrument")
        outermost = self._driver is None
        error: BaseException
        try:
            async with trio.open_nursery() as nursery:
                if outermost:
                    self._driver = Mailbox(self)
                    nursery.start_soon(_drive, self._driver, name="kernel")
                yield nursery
                nursery.cancel_scope.cancel()
        except BaseExceptionGroup as group:
            error = _lone_error(group)
        else:
            return
        finally:
            if outermost:
                self._driver = None
        context = error.__context__
        try:
            raise error
        finally:
            error.__context__ = context  # else it would show the cancellation that it caused

    def start_clock(self) -> None:
        pass

    def current_time(self) -> float:
        now_s = self.now_ns / NS_PER_S  # trio asks at every switch of tasks, and `max` is slow
        return now_s if now_s > self._deadline_reached_s else self._deadline_reached_s

    def deadline_to_sleep_time(self, deadline: float) -> float:
        if self._pass_baton():
            return 0
        if self._ready:
            task = heappop(self._ready)[1]
            if task not in self._services:
                self._last_wake_ns = self.now_ns
            reschedule(task)
            return 0
        timed = deadline * NS_PER_S < _FOREVER_NS
        deadline_ns = round(max(deadline, 0) * NS_PER_S) if timed else _FOREVER_NS
        due_ns = self._heap[0][0] if self._heap else _FOREVER_NS
        driver = self._driver if self._driver and self._driver._parked else None
        if driver and (stuck := self._why_stuck(due_ns, deadline_ns)):
            reasons = {task: waiter.reason for task, waiter in self._waiting.items()}
            tasks = sorted(self._lineage.keys() - self._services, key=lambda task: self._lineage[task][0])
            driver.put(StuckError("\n".join([stuck, *describe_waits(tasks, reasons)])))
        elif driver and self._heap and due_ns <= deadline_ns:
            self._start_turn(driver, deadline_ns)
        elif timed:
            self._last_wake_ns = self.now_ns = max(self.now_ns, deadline_ns)
            self._deadline_reached_s = max(self._deadline_reached_s, deadline)
        else:
            return _IDLE_SLEEP_S
        return 0

    def task_spawned(self, task: Task) -> None:
        place: tuple[int, ...] = (next(self.serials),)
        if trio.lowlevel.in_trio_task() and (parent := self._lineage.get(trio.lowlevel.current_task())):
            place = (*parent[0], next(parent[1]))
        self._lineage[task] = (place, itertools.count())

    def task_exited(self, task: Task) -> None:
        self._lineage.pop(task, None)
        self._services.discard(task)

    def _start_turn(self, driver: Mailbox[StuckError], deadline_ns: int) -> None:
        if self.on_turn is not None:
            self.on_turn()
        self._horizon_ns = min(deadline_ns, self._time_limit_ns)
        self._turn = itertools.repeat(None, _EVENTS_PER_TURN)
        self._with_mail.append(driver)
        self._pass_baton()

    def _pass_baton(self) -> bool:
        """Wake the next task that has mail. False if there is none."""
        while self._with_mail:
            mailbox = self._with_mail.popleft()
            if mailbox._parked and mailbox._task is not None:  # else it has been cancelled, or woken already
                mailbox._parked = False
                self.task_switches += 1
                reschedule(mailbox._task)
                return True
        return False

    def _make_ready(self, task: Task) -> None:
        self._horizon_ns = -1  # the task must act at this very instant
        heappush(self._ready, (self._lineage[task][0], task))

    def _why_stuck(self, due_ns: int, deadline_ns: int) -> str | None:
        if due_ns == deadline_ns == _FOREVER_NS:
            return f"stuck at {duration(self.now_ns)}: nothing more can happen"
        if min(due_ns, deadline_ns) > self._time_limit_ns:
            return f"the limit of {duration(self._time_limit_ns)} of virtual time has passed"
        quiet = deadline_ns == _FOREVER_NS and self.now_ns - self._last_wake_ns > _PATIENCE_NS
        if quiet and not any(waiter.patient for waiter in self._waiting.values()):
            return f"stuck at {duration(self._last_wake_ns)}: no task woke in the next {duration(_PATIENCE_NS)}"
        return None


async def _drive(mailbox: Mailbox[StuckError]) -> NoReturn:
    await mailbox.open()
    raise await mailbox.receive()


def _lone_error(group: BaseExceptionGroup[BaseException]) -> BaseException:
    error: BaseException = group
    while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]
    return KeyboardInterrupt() if group.subgroup(KeyboardInterrupt) else error
