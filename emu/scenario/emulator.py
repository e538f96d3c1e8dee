"""The clock under which scenarios run, and from which they start fabrics."""

import contextlib
import hashlib
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from typing import TYPE_CHECKING, TypeVar, Unpack

import trio

from emu.base.errors import UsageError
from emu.base.events import Event, Progress, no_progress
from emu.base.files import PathLike, announce_outputs, guarded, refuse_inputs
from emu.kernel import PacedKernel
from emu.scenario.config.options import Options
from emu.scenario.config.setup import FabricSource, Setup, as_seed, resolve, to_ns
from emu.scenario.emulation import Emulation
from emu.scenario.subnet import Subnet

if TYPE_CHECKING:
    from emu.scenario.capture import Capture

T = TypeVar("T")


class Emulator(trio.abc.Clock, trio.abc.Instrument):
    """Virtual time for one scenario, which `execute(scenario)` runs.

    An emulator serves one `execute`, or one test. It runs any number of fabrics, one after the other.
    """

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
        self._seed = as_seed(seed)
        self._seed_was_read = False
        self._seeds_used: list[int] = []
        self._kernel = PacedKernel(None if time_limit_s is None else to_ns(time_limit_s, "time_limit_s"))
        self._on_event = on_event
        self._progress = progress
        self._history = history
        self._captures: list[Capture] = []
        if pcap is not None or timeline is not None:
            from emu.scenario.capture import Pcap, Timeline  # noqa: PLC0415 - importing it takes 4 ms

            self._captures = [kind(path) for kind, path in ((Pcap, pcap), (Timeline, timeline)) if path is not None]
        self._latest: Emulation | None = None
        """The emulation that runs now, or that ran last."""
        self._finished_digests: list[str] = []

    @property
    def seed(self) -> int:
        """The seed of each fabric that is given none of its own."""
        self._seed_was_read = True
        return self._seed

    @property
    def trace_digest(self) -> str:
        """A digest of every packet so far, and of its time, in every fabric that has run."""
        digests = self._finished_digests + ([self._running.network.trace.digest()] if self._running else [])
        return digests[0] if len(digests) == 1 else hashlib.sha256("".join(digests).encode()).hexdigest()[:32]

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
        return self._run(resolve(fabric, options), self.seed if seed is None else as_seed(seed))

    @contextlib.asynccontextmanager
    async def _run(self, setup: Setup, seed: int) -> AsyncIterator[Subnet]:
        if self._running:
            raise UsageError("an emulator runs one fabric at a time")
        with guarded(setup.read_from):  # under pytest there is no `execute`
            refuse_inputs([capture.path for capture in self._captures])
        try:
            async with contextlib.AsyncExitStack() as stack:
                stack.enter_context(self._capturing())
                nursery = await stack.enter_async_context(self._kernel.running())
                self._seeds_used.append(seed)
                emulation = self._latest = Emulation(setup, seed, self._kernel, nursery)
                self._observe(emulation, stack)
                if setup.discovery_order is not None:
                    from emu.scenario.orders.forcing import force_order  # noqa: PLC0415 - importing it takes 6 ms

                    force_order(emulation, setup.discovery_order)
                if setup.start_manager:
                    emulation.start_manager(setup.launcher, setup.manager_at)
                await trio.lowlevel.checkpoint()
                yield Subnet(emulation)
                if emulation.unentered_blocks:
                    raise UsageError(emulation.unentered_blocks[0])
        finally:
            self._kernel.forget_events()
            if running := self._running:
                self._finished_digests.append(running.network.trace.digest())
                running.close()

    def _observe(self, emulation: Emulation, cleanup: contextlib.AsyncExitStack) -> None:
        if self._history or (self._history is None and not emulation.setup.launcher.traits.reports_failures):
            emulation.network.log_sets()
        for capture in self._captures:
            cleanup.callback(capture.listen_to(emulation))
        if self._on_event is not None:
            emulation.journal.observers.append(self._on_event)
        if self._progress is not no_progress:
            _report_sweeps(emulation, self._progress)

    @contextlib.contextmanager
    def _capturing(self) -> Iterator[None]:
        with contextlib.ExitStack() as files:
            for capture in self._captures:
                files.enter_context(capture.writing())
            yield

    @property
    def _running(self) -> Emulation | None:
        return self._latest if self._latest and not self._latest.closed else None

    @property
    def _own_seeds(self) -> tuple[int, ...]:
        """The seeds that a script gave its fabrics, if the emulator's own seed had no part in the run."""
        return () if self._seed_was_read else tuple(self._seeds_used)

    @property
    def _failing_seed(self) -> int:
        """The seed to name after a failure. An emulator with that seed replays the run."""
        return self._own_seeds[-1] if self._own_seeds else self._seed

    # The emulator is both a trio clock and a trio instrument, since pytest-trio takes both from the test's fixtures.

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


def _report_sweeps(emulation: Emulation, progress: Progress) -> None:
    """From now on, tell `progress` the phase of each sweep, and how many of its SMPs have been sent."""
    phase = ""
    sent_before = expected = 0

    def on_event(event: Event) -> None:
        nonlocal phase, sent_before, expected
        if event.kind == "idle":
            phase = ""
        elif event.kind == "phase":
            phase = event.details["phase"]
            sent_before = emulation.main_manager.smps_sent()
            expected = emulation.main_manager.expected_smps(phase)
            report()

    def report() -> None:
        if phase:
            progress(phase, emulation.main_manager.smps_sent() - sent_before, expected)

    emulation.journal.observers.append(on_event)
    emulation.kernel.on_turn = report
