"""One running network with its judge, its managers and its hosts: all that lies beneath a `Subnet`."""

import functools
from contextlib import AbstractAsyncContextManager, ExitStack
from typing import TYPE_CHECKING, Any, Generic, NoReturn, TypeVar

import attrs
import trio

from emu.base.errors import UsageError
from emu.base.limits import MAX_DATA_LANES
from emu.fabric.model import End
from emu.judge.judge import Judge
from emu.judge.managers import RunningManager
from emu.kernel import PacedKernel
from emu.launch.launcher import LaunchContext, Launcher
from emu.mad.port import PortDriver
from emu.network.network import Network
from emu.network.rules import Rule
from emu.scenario.config.options import USUAL_DATA_LANES
from emu.scenario.config.setup import Setup

if TYPE_CHECKING:
    from emu.fabric.partitions import Partitions
    from emu.scenario.endpoints.groups import MulticastDrivers
    from emu.scenario.endpoints.hosts import Hosts

T = TypeVar("T")


class Emulation:
    def __init__(self, setup: Setup, seed: int, kernel: PacedKernel, nursery: trio.Nursery) -> None:
        self.setup = setup
        self.seed = seed
        self.kernel = kernel
        self.nursery = nursery
        lanes = USUAL_DATA_LANES if setup.settings.routing.max_lanes <= USUAL_DATA_LANES else MAX_DATA_LANES
        self.network = Network(setup.fabric, kernel, nursery, seed, lanes, setup.link_training_ns, setup.jitter_ns)
        self.judge = Judge(self.network, setup.settings.partitions, setup.manager_at, nursery)
        self.judge.has_policy = setup.has_policy
        self.journal = self.judge.journal
        self.managers = self.judge.managers
        settings = attrs.evolve(setup.settings, seed=seed)
        self.launch_context = LaunchContext(self.network, nursery, self.managers, settings, ExitStack())
        self.drivers: list[PortDriver] = []
        """The drivers of the ports that the script has opened."""
        self.closed = False
        self.unentered_blocks: list[str] = []
        """An error message for each `Block` that has been made and not yet entered with `async with`."""
        if any(setup.impairments.values()):
            self.network.add_rule(Rule(**setup.impairments))
        self._multicast: MulticastDrivers | None = None
        self.expect_partitions(setup.settings.partitions)

    async def gate(self) -> None:
        """Wait until no other task is running.

        Each async call of a script starts here, so tasks act in a fixed order.
        """
        if self.closed:
            raise UsageError("this subnet has stopped: its `async with` block has ended")
        await self.kernel.gate()

    def note_fault(self, action: str, **details: Any) -> None:
        """Record a fault as an event, and as the start of the next recovery."""
        self.judge.recovery_log.note_fault(self.managers.running, self.managers.main)
        self.journal.record("fault", {"action": action, **details})

    @property
    def main_manager(self) -> RunningManager:
        if (main := self.managers.main) is None:
            raise UsageError("no manager has been started")
        return main

    def start_manager(self, launcher: Launcher, at: End, priority: int | None = None) -> None:
        self.managers.require_vacant(at)
        launcher.start(self.launch_context, at, priority)

    def expect_partitions(self, partitions: "Partitions | None") -> None:
        """Judge by these partitions from now on. They are those of the manager that was started last."""
        self.judge.partitions = partitions
        if partitions and partitions.groups:
            self.multicast_drivers()

    def multicast_drivers(self) -> "MulticastDrivers":
        """The hosts' multicast drivers. The first call starts them, so a run without groups does not pay for them."""
        if self._multicast is None:
            from emu.scenario.endpoints.groups import MulticastDrivers  # noqa: PLC0415 - importing it takes 6 ms

            partitions = self.judge.partitions
            self._multicast = MulticastDrivers(self.network, partitions.groups if partitions else ())
            self.judge.memberships = self._multicast
        return self._multicast

    @functools.cached_property
    def hosts(self) -> "Hosts":
        """The RxD endpoints. A run that sends no data does not load them."""
        from emu.scenario.endpoints.hosts import Hosts  # noqa: PLC0415 - importing it takes 20 ms

        return Hosts(self.network, self.journal)

    def close(self) -> None:
        self.closed = True
        for driver in self.drivers:
            driver.close()
        self.launch_context.cleanup.close()


class Block(Generic[T]):
    """A fault that lasts for an `async with`. Used in any other way it would do nothing, so that is an error."""

    def __init__(self, emulation: Emulation, name: str, inner: AbstractAsyncContextManager[T]) -> None:
        self._emulation = emulation
        self._name = name
        self._inner = inner
        self._was_entered = False
        self._misuse = f"net.{name}(...) acts only as a block: write `async with net.{name}(...):`"
        emulation.unentered_blocks.append(self._misuse)

    async def __aenter__(self) -> T:
        if self._was_entered:
            raise UsageError(f"net.{self._name}(...) serves one `async with`: call it again for another block")
        self._was_entered = True
        self._emulation.unentered_blocks.remove(self._misuse)
        return await self._inner.__aenter__()

    async def __aexit__(self, *outcome: Any) -> bool | None:
        return await self._inner.__aexit__(*outcome)

    def __enter__(self) -> NoReturn:
        raise UsageError(self._misuse)

    __await__ = __enter__

    def __exit__(self, *outcome: object) -> None:
        """`with` looks for this before it calls `__enter__`."""
