"""One heap of timed events, run by trio tasks that pass a baton, under a clock that jumps.

Exactly one actor task is awake at a time. It runs events until the next belongs to another actor, and wakes that
one. Trio asks the clock how long to sleep only when no task can run, and that is where the next step is chosen.
"""

import contextlib
import itertools
from collections.abc import AsyncIterator, Callable, Iterator
from heapq import heapify, heappop, heappush
from typing import Any, NoReturn, TypeAlias

import trio
from trio.lowlevel import Abort, Task, reschedule, wait_task_rescheduled

from emu.base.errors import StuckError, UsageError
from emu.base.text import duration
from emu.kernel.stuck import describe_waits

Callback: TypeAlias = Callable[[Any], None]

NS_PER_S = 1_000_000_000
_FOREVER_NS = 1 << 62
_EVENTS_PER_TURN = 4096  # then trio gets a look in, for signals and sockets
_PATIENCE_NS = 600 * NS_PER_S
_IDLE_SLEEP_S = 60.0


class Actor:
    """A task's claim on the events that are posted to it."""

    __slots__ = ("parked", "task")
    task: Task

    def __init__(self) -> None:
        self.parked = False

    def _abort(self, _: object) -> Abort:
        self.parked = False
        return Abort.SUCCEEDED


Entry: TypeAlias = tuple[int, int, Actor | None, Callback, Any]


class Waiter:
    """One task's sleep until an event wakes it. Woken tasks resume one at a time, in a fixed order."""

    __slots__ = ("_kernel", "_task", "patient", "reason", "woken")

    def __init__(self, kernel: "Kernel", reason: str, *, patient: bool = False) -> None:
        """`reason` completes "waits for ...". A `patient` wait is known to end, however long it takes."""
        self._kernel, self.reason, self.patient = kernel, reason, patient
        self._task: Task | None = None
        self.woken = False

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
        self.heap: list[Entry] = []
        """The hottest paths push onto it themselves, with the next of `serials`, to save the call to `post`."""
        self.serials = itertools.count()
        self._horizon_ns = -1
        self._turn: Iterator[None] = iter(())
        """An item for each event that may still run before trio gets a look in."""
        self._deadline_reached_s = 0.0
        self._driver: Actor | None = None
        self._ready: list[tuple[tuple[int, ...], Task]] = []
        self._waiting: dict[Task, Waiter] = {}
        self._lineage: dict[Task, tuple[tuple[int, ...], itertools.count[int]]] = {}
        self._services: set[Task] = set()
        self._last_wake_ns = 0
        self._stuck: str | None = None

    def call_at(self, time_ns: int, callback: Callback, argument: Any = None) -> None:
        """Run `callback(argument)` in whichever actor is awake. Events of one instant run in the order given."""
        heappush(self.heap, (time_ns, next(self.serials), None, callback, argument))

    def post(self, time_ns: int, actor: Actor | None, callback: Callback, argument: Any) -> None:
        """Like `call_at`, but in the task of `actor`."""
        heappush(self.heap, (time_ns, next(self.serials), actor, callback, argument))

    def withdraw(self, callbacks: tuple[Callback, ...]) -> list[Entry]:
        """Take back the events of these callbacks, earliest first."""
        taken = sorted(entry for entry in self.heap if entry[3] in callbacks)
        if taken:
            self.heap[:] = [entry for entry in self.heap if entry[3] not in callbacks]
            heapify(self.heap)
        return taken

    def forget_events(self) -> None:
        self.heap.clear()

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

    def mark_as_service(self) -> None:
        """The calling task belongs to the emulation: its waking is not progress, and its waiting is no fault."""
        self._services.add(trio.lowlevel.current_task())

    async def act(self, actor: Actor) -> NoReturn:
        """The body of an actor's task."""
        self.mark_as_service()
        actor.task, abort, heap = trio.lowlevel.current_task(), actor._abort, self.heap
        while True:
            actor.parked = True
            await wait_task_rescheduled(abort)
            if self._stuck is not None:
                message, self._stuck = self._stuck, None
                raise StuckError(message)
            for _ in self._turn:
                if not heap:
                    break
                time_ns, _serial, owner, callback, argument = heap[0]
                if time_ns > self._horizon_ns:
                    break
                if owner is not None and owner is not actor:
                    self._wake(owner)
                    break
                heappop(heap)
                self.now_ns = time_ns
                callback(argument)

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
                    self._driver = Actor()
                    nursery.start_soon(self.act, self._driver, name="kernel")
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
        if self._ready:
            task = heappop(self._ready)[1]
            if task not in self._services:
                self._last_wake_ns = self.now_ns
            reschedule(task)
            return 0
        timed = deadline * NS_PER_S < _FOREVER_NS
        deadline_ns = round(max(deadline, 0) * NS_PER_S) if timed else _FOREVER_NS
        due_ns = self.heap[0][0] if self.heap else _FOREVER_NS
        driver = self._driver if self._driver and self._driver.parked else None
        if driver and (stuck := self._why_stuck(due_ns, deadline_ns)):
            reasons = {task: waiter.reason for task, waiter in self._waiting.items()}
            tasks = sorted(self._lineage.keys() - self._services, key=lambda task: self._lineage[task][0])
            self._stuck = "\n".join([stuck, *describe_waits(tasks, reasons)])
            self._wake(driver)
        elif driver and self.heap and due_ns <= deadline_ns:
            self._run_events(driver, deadline_ns)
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

    def _run_events(self, driver: Actor, deadline_ns: int) -> None:
        owner = self.heap[0][2] or driver
        if not owner.parked:  # its task has been cancelled
            heappop(self.heap)
            return
        if self.on_turn is not None:
            self.on_turn()
        self._horizon_ns = min(deadline_ns, self._time_limit_ns)
        self._turn = itertools.repeat(None, _EVENTS_PER_TURN)
        self._wake(owner)

    def _wake(self, actor: Actor) -> None:
        if actor.parked:
            actor.parked = False
            self.task_switches += 1
            reschedule(actor.task)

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


def _lone_error(group: BaseExceptionGroup[BaseException]) -> BaseException:
    error: BaseException = group
    while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]
    return KeyboardInterrupt() if group.subgroup(KeyboardInterrupt) else error
