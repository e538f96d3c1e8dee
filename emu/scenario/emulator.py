"""The clock under which scenarios run, and from which they start fabrics."""

import contextlib
import hashlib
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from typing import TypeVar, Unpack

import trio

from emu.base.errors import UsageError
from emu.base.events import Event, Progress, no_progress
from emu.base.files import PathLike
from emu.base.inputs import announce_outputs, guarded, refuse_inputs
from emu.kernel.pacing import PacedKernel
from emu.scenario.emulation import Emulation
from emu.scenario.options import Options
from emu.scenario.progress import SweepProgress
from emu.scenario.setup import FabricSource, Setup, as_seed, resolve, to_ns
from emu.scenario.subnet import Subnet

T = TypeVar("T")


class Emulator(trio.abc.Clock, trio.abc.Instrument):
    """Virtual time for one scenario, which `execute(scenario)` runs.

    It serves one `execute`, or one test."""

    def __init__(
        self,
        seed: int = 0,
        *,
        time_limit_s: float | None = 3600.0,
        on_event: Callable[[Event], None] | None = None,
        progress: Progress = no_progress,
        pcap: PathLike | None = None,
        timeline: PathLike | None = None,
        history: bool | None = True,
    ) -> None:
        """`history` keeps the writes to each device. None keeps them unless the manager is emu's own."""
        self._history = history
        self._seed = as_seed(seed)
        self._seed_was_read = False
        self._seeds_used: list[int] = []
        self._kernel = PacedKernel(None if time_limit_s is None else to_ns(time_limit_s, "time_limit_s"))
        self._on_event, self._progress = on_event, progress
        self._captures = []
        if pcap is not None:
            from emu.scenario.capture import Capture  # noqa: PLC0415 - it takes 1 ms

            self._captures.append(Capture(pcap))
        if timeline is not None:
            from emu.scenario.timeline import Timeline  # noqa: PLC0415 - it takes 5 ms

            self._captures.append(Timeline(timeline))
        self._digests: list[str] = []
        self._emulation: Emulation | None = None
        self._latest: Emulation | None = None
        """Also when it has stopped."""

    @property
    def seed(self) -> int:
        """That of each fabric that is given none of its own."""
        self._seed_was_read = True
        return self._seed

    @property
    def trace_digest(self) -> str:
        """Covers every packet so far, and its time, in every fabric that has run."""
        digests = self._digests + ([self._emulation.network.trace.digest()] if self._emulation else [])
        return digests[0] if len(digests) == 1 else hashlib.sha256("".join(digests).encode()).hexdigest()[:32]

    @property
    def _own_seeds(self) -> tuple[int, ...]:
        """Those that a script gave its fabrics, if the emulator's had no part in the run."""
        return () if self._seed_was_read else tuple(self._seeds_used)

    @property
    def _failing_seed(self) -> int:
        """The one to name after a failure. An emulator that is given it replays the run."""
        return self._own_seeds[-1] if self._own_seeds else self._seed

    def last_packets(self, count: int = 8) -> list[str]:
        """A line for each of the last packets that were sent, up to about 12. The fabric may have stopped."""
        from emu.scenario.packets import last_packets  # noqa: PLC0415 - it takes 3 ms

        return list(last_packets(self._latest, count)) if self._latest and count > 0 else []

    def execute(self, scenario: Callable[["Emulator"], Awaitable[T]]) -> T:
        """Run `await scenario(self)` to its end."""

        if trio.lowlevel.in_trio_run():
            raise UsageError("inside a scenario, start a fabric with `async with emulator.run(...)`")

        async def supervised() -> T:
            async with self._kernel.running():
                return await scenario(self)

        with guarded(), self._capturing():
            announce_outputs(*(capture.path for capture in self._captures))
            return trio.run(supervised, clock=self, instruments=[self])

    def run(
        self, fabric: FabricSource, *, seed: int | None = None, **options: Unpack[Options]
    ) -> contextlib.AbstractAsyncContextManager[Subnet]:
        """`async with emulator.run(fabric) as net:` powers a fabric on and starts its manager."""
        return self._start(resolve(fabric, options), self.seed if seed is None else as_seed(seed))

    @contextlib.asynccontextmanager
    async def _start(self, setup: Setup, seed: int) -> AsyncIterator[Subnet]:
        if self._emulation is not None:
            raise UsageError("an emulator runs one fabric at a time")
        with guarded(setup.read_from):  # under pytest there is no `execute`
            refuse_inputs([capture.path for capture in self._captures])
        try:
            async with contextlib.AsyncExitStack() as stack:
                stack.enter_context(self._capturing())
                nursery = await stack.enter_async_context(self._kernel.running())
                self._seeds_used.append(seed)
                emulation = self._emulation = self._latest = Emulation(setup, seed, self._kernel, nursery)
                if self._history or (self._history is None and not setup.launcher.traits.reports_failures):
                    emulation.network.log_sets()
                for capture in self._captures:
                    stack.callback(capture.listen_to(emulation))
                if self._on_event is not None:
                    emulation.journal.observers.append(self._on_event)
                if self._progress is not no_progress:
                    SweepProgress(emulation, self._progress)
                if setup.discovery_order is not None:
                    from emu.scenario.orders.forcing import force_order  # noqa: PLC0415 - it takes 6 ms

                    force_order(emulation, setup.discovery_order)
                if setup.start_manager:
                    emulation.start_manager(setup.launcher, setup.manager_at)
                await trio.lowlevel.checkpoint()
                yield Subnet(emulation)
                if emulation.blocks_not_entered:
                    raise UsageError(emulation.blocks_not_entered[0])
        finally:
            self._kernel.forget_events()
            if self._emulation is not None:
                self._digests.append(self._emulation.network.trace.digest())
                self._emulation.close()
                self._emulation = None

    @contextlib.contextmanager
    def _capturing(self) -> Iterator[None]:
        with contextlib.ExitStack() as files:
            for capture in self._captures:
                files.enter_context(capture.kept())
            yield

    def start_clock(self) -> None:
        self._kernel.start_clock()

    def current_time(self) -> float:
        return self._kernel.current_time()

    def deadline_to_sleep_time(self, deadline: float) -> float:
        return self._kernel.deadline_to_sleep_time(deadline)

    def task_spawned(self, task: trio.lowlevel.Task) -> None:
        self._kernel.task_spawned(task)

    def task_exited(self, task: trio.lowlevel.Task) -> None:
        self._kernel.task_exited(task)
