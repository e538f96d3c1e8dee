"""One network with its judge, its managers and its hosts: all that lies beneath a `Subnet`."""

import functools
from typing import TYPE_CHECKING, Any

import attrs
import trio

from emu.base.errors import UsageError
from emu.base.limits import MAX_DATA_LANES
from emu.fabric.model import End
from emu.judge.judge import Judge
from emu.judge.managers import RunningManager
from emu.kernel.pacing import PacedKernel
from emu.launch.launcher import Launcher, Site
from emu.mad.driver import PortDriver
from emu.network.network import Network
from emu.network.rules import Rule
from emu.scenario.setup import Setup

if TYPE_CHECKING:
    from emu.fabric.partitions import Partitions
    from emu.scenario.endpoints.groups import Groups
    from emu.scenario.endpoints.hosts import Hosts

_USUAL_DATA_LANES = 8


class Emulation:
    def __init__(self, setup: Setup, seed: int, kernel: PacedKernel, nursery: trio.Nursery) -> None:
        self.setup = setup
        self.seed = seed
        self.kernel = kernel
        lanes = _USUAL_DATA_LANES if setup.settings.routing.max_lanes <= _USUAL_DATA_LANES else MAX_DATA_LANES
        self.network = Network(setup.fabric, kernel, nursery, seed, lanes, setup.link_training_ns, setup.jitter_ns)
        self.judge = Judge(self.network, setup.settings.partitions, setup.manager_at, nursery)
        self.journal = self.judge.journal
        self.managers = self.judge.managers
        self.site = Site(self.network, nursery, self.managers, attrs.evolve(setup.settings, seed=seed))
        self.drivers: list[PortDriver] = []
        """Of the ports that the script has opened."""
        self.overrides: dict[tuple[str, int], list[Any]] = {}
        """By kind of block and node: what the node had at first, and then what each open block gives it."""
        self.closed = False
        self.blocks_not_entered: list[str] = []
        """What to say of each block, such as `faults`, that was called and has not met its `async with`."""
        if any(setup.impairments.values()):
            keywords: dict[str, Any] = setup.impairments
            self.network.add_rule(Rule(**keywords))
        self.groups: Groups | None = None
        """The hosts' multicast drivers. A run without groups does not load them."""
        self.expect_partitions(setup.settings.partitions)

    def expect_partitions(self, partitions: "Partitions | None") -> None:
        """The judge goes by the file that a manager was given last."""
        self.judge.partitions = partitions
        if partitions and partitions.groups:
            self.start_groups()

    def start_groups(self) -> "Groups":
        if self.groups is None:
            from emu.scenario.endpoints.groups import Groups  # noqa: PLC0415 - it takes 6 ms

            partitions = self.judge.partitions
            self.groups = Groups(self.network, partitions.groups if partitions else ())
            self.judge.memberships = self.groups
        return self.groups

    @functools.cached_property
    def hosts(self) -> "Hosts":
        """The RxD endpoints. A run that sends no data does not load them."""
        from emu.scenario.endpoints.hosts import Hosts  # noqa: PLC0415 - it takes 20 ms

        return Hosts(self.network, self.journal)

    @property
    def main_manager(self) -> RunningManager:
        if (main := self.managers.main) is None:
            raise UsageError("no manager has been started")
        return main

    def start_manager(self, launcher: Launcher, at: End, priority: int | None = None) -> None:
        self.managers.require_vacant(at)
        launcher.start(self.site, at, priority)

    async def gate(self) -> None:
        if self.closed:
            raise UsageError("this subnet has stopped: its `async with` block has ended")
        await self.kernel.gate()

    def close(self) -> None:
        self.closed = True
        for driver in self.drivers:
            driver.close()
        self.site.cleanup.close()

    def note_fault(self, action: str, **details: Any) -> None:
        self.judge.recovery_log.note_fault(self.managers.running, self.managers.main)
        self.journal.record("fault", {"action": action, **details})
