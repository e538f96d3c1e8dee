"""One network with its managers. This is the only place that sees both."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import attrs
import trio

from emu.base.errors import UsageError
from emu.base.limits import MAX_DATA_LANES
from emu.fabric.model import End
from emu.judge.journal import Journal
from emu.judge.recovery import RecoveryLog
from emu.kernel.pacing import PacedKernel
from emu.mad.driver import PortDriver
from emu.network.network import Network
from emu.network.rules import Rule
from emu.network.snapshot import Snapshot, take_snapshot
from emu.scenario.managers import Managers, Station
from emu.scenario.setup import Setup

if TYPE_CHECKING:
    from emu.scenario.endpoints.groups import Groups
    from emu.scenario.endpoints.hosts import Hosts

_USUAL_DATA_LANES = 8


class Emulation:
    def __init__(self, setup: Setup, seed: int, kernel: PacedKernel, nursery: trio.Nursery) -> None:
        self.setup, self.seed, self.kernel, self.nursery = setup, seed, kernel, nursery
        lanes = _USUAL_DATA_LANES if setup.settings.routing.max_lanes <= _USUAL_DATA_LANES else MAX_DATA_LANES
        self.network = Network(setup.fabric, kernel, nursery, seed, lanes, setup.link_training_ns, setup.jitter_ns)
        self.journal = Journal(kernel)
        self.managers = Managers(self.network, nursery, attrs.evolve(setup.settings, seed=seed), self._hear)
        self.recovery_log = RecoveryLog(self.network, self.journal)
        self.drivers: list[PortDriver] = []
        """Of the ports that the script has opened."""
        """Those that the script has opened."""
        self.overrides: dict[tuple[str, int], list[Any]] = {}
        """By kind of block and node: what the node had at first, and then what each open block gives it."""
        self.closed = False
        self.on_manager_event: list[Callable[[Station, str, dict[str, Any]], None]] = []
        self.blocks_not_entered: list[str] = []
        """What to say of each block, such as `faults`, that was called and has not met its `async with`."""
        if any(setup.impairments.values()):
            keywords: dict[str, Any] = setup.impairments
            self.network.add_rule(Rule(**keywords))
        self.groups: Groups | None = None
        """The hosts' multicast drivers. A run without groups does not load them."""
        if setup.settings.partitions and setup.settings.partitions.groups:
            self.start_groups()

    def start_groups(self) -> "Groups":
        if self.groups is None:
            from emu.scenario.endpoints.groups import Groups

            partitions = self.setup.settings.partitions
            self.groups = Groups(self.network, partitions.groups if partitions else ())
        return self.groups

    @property
    def has_services(self) -> bool:
        """Whether there may be partitions or multicast tables to judge."""
        written = (device.stored_blocks for device in self.network.devices.values())
        return bool(self.groups or self.setup.settings.partitions or any(written))

    @functools.cached_property
    def hosts(self) -> "Hosts":
        """The RxD endpoints. A run that sends no data does not load them."""
        from emu.scenario.endpoints.hosts import Hosts

        return Hosts(self.network, self.journal)

    @property
    def station(self) -> Station:
        """The main manager."""
        if (main := self.managers.main) is None:
            raise UsageError("no manager has been started")
        return main

    @property
    def manager_at(self) -> End:
        return main.at if (main := self.managers.main) else self.setup.manager_at

    async def gate(self) -> None:
        if self.closed:
            raise UsageError("this subnet has stopped: its `async with` block has ended")
        await self.kernel.gate()

    def close(self) -> None:
        self.closed = True
        for driver in self.drivers:
            driver.close()

    def note_fault(self, action: str, **details: Any) -> None:
        self.recovery_log.note_fault()
        self.journal.record("fault", {"action": action, **details})

    def snapshot(self) -> Snapshot:
        """Of the main manager's subnet, without the SLs."""
        return take_snapshot(self.network, self.manager_at)

    def _hear(self, station: Station, kind: str, details: dict[str, Any]) -> None:
        if kind in ("sweep_started", "light_sweep", "poll"):
            station.changes_seen = self.network.changes
        if kind in ("manager_state", "manager_released"):
            details = {"at": self.network.fabric.label(station.at), **details}
        self.recovery_log.hear(station, kind, details)
        for observer in self.on_manager_event:
            observer(station, kind, details)
        self.journal.record(kind, details)
