"""One network with its manager. This is the only place that sees both."""

import functools
from typing import TYPE_CHECKING, Any

import attrs
import trio

from emu.base.errors import StuckError, UsageError
from emu.base.limits import MAX_DATA_LANES
from emu.fabric.model import End
from emu.fabric.tables import Tables
from emu.kernel.pacing import PacedKernel
from emu.manager.manager import Manager
from emu.network.network import Network
from emu.network.rules import Rule
from emu.network.snapshot import Snapshot, take_snapshot
from emu.scenario.journal import Journal
from emu.scenario.options import Setup
from emu.scenario.recovery import Recovery, with_writes

if TYPE_CHECKING:
    from emu.scenario.hosts import Hosts

_USUAL_DATA_LANES = 8
_MAX_ROUNDS_TO_SETTLE = 200


class Emulation:
    def __init__(self, setup: Setup, seed: int, kernel: PacedKernel, nursery: trio.Nursery) -> None:
        self.setup, self.seed, self.kernel, self.nursery = setup, seed, kernel, nursery
        lanes = _USUAL_DATA_LANES if setup.settings.routing.max_lanes <= _USUAL_DATA_LANES else MAX_DATA_LANES
        self.network = Network(setup.fabric, kernel, nursery, seed, lanes)
        self.journal = Journal(kernel)
        self.managers: list[Manager] = []
        """Every manager so far; only the last may be running."""
        self.manager_at = setup.manager_at
        self.recoveries: list[Recovery] = []
        self.closed = False
        self.blocks_not_entered: list[str] = []
        """What to say of each `faults` or `hold` that was called, and has not met its `async with`."""
        self._manager_scope: trio.CancelScope | None = None
        self._changes_seen = 0
        self._fault_ns: int | None = None
        self._recovery: Recovery | None = None
        self._brought_up = False
        self._tables_before_sweep: Tables | None = None
        if any(setup.impairments.values()):
            keywords: dict[str, Any] = setup.impairments
            self.network.add_rule(Rule(**keywords))

    @functools.cached_property
    def hosts(self) -> "Hosts":
        """The RxD endpoints. A run that sends no data does not load them."""
        from emu.scenario.hosts import Hosts

        return Hosts(self.network, self.journal)

    @property
    def manager(self) -> Manager:
        if not self.managers:
            raise UsageError("no manager has been started")
        return self.managers[-1]

    @property
    def manager_running(self) -> bool:
        return self._manager_scope is not None

    async def gate(self) -> None:
        if self.closed:
            raise UsageError("this subnet has stopped: its `async with` block has ended")
        await self.kernel.gate()

    def start_manager(self, at: End) -> None:
        if self.manager_running:
            raise UsageError("a manager is running already")
        port, incarnation = self.network.attach(at), len(self.managers) + 1
        self.managers.append(Manager(port, self.kernel, self.setup.settings, self._hear, incarnation))
        self.manager_at, self._manager_scope = at, trio.CancelScope()
        self.nursery.start_soon(_run_in, self._manager_scope, self.manager, name="manager")

    def stop_manager(self) -> None:
        if self._manager_scope is None:
            raise UsageError("no manager is running")
        self._manager_scope.cancel()
        self._manager_scope = None
        self.manager.stop()

    def note_fault(self, action: str, **details: Any) -> None:
        if self._fault_ns is None:
            self._fault_ns = self.kernel.now_ns
        self.journal.record("fault", {"action": action, **details})

    async def settle(self) -> None:
        """Wait until the manager is idle, after a sweep that began after the last change, or has stopped."""
        for _ in range(_MAX_ROUNDS_TO_SETTLE):
            if not self.manager_running or (self.manager.idle and self._changes_seen == self.network.changes):
                return
            await self.journal.next_event(
                lambda event: event.kind == "idle" or not self.manager_running, "the subnet to settle", patient=True
            )
        raise StuckError(f"the fabric was still changing after {_MAX_ROUNDS_TO_SETTLE} rounds of sweeps")

    def snapshot(self) -> Snapshot:
        routing = next((manager.known.routing for manager in reversed(self.managers) if manager.known.routing), None)
        return take_snapshot(self.network, self.manager_at, routing.tables.service_levels if routing else None)

    def _hear(self, kind: str, details: dict[str, Any]) -> None:
        if kind in ("sweep_started", "light_sweep"):
            self._changes_seen = self.network.changes
        if kind == "sweep_started" and self._brought_up:
            self._begin_recovery_sweep()
        elif kind == "sweep_finished":
            self._end_recovery_sweep(details)
        elif kind == "idle":
            self._end_recovery()
        self.journal.record(kind, details)

    def _begin_recovery_sweep(self) -> None:
        now_ns, routing = self.kernel.now_ns, self.manager.known.routing
        if self._recovery is None:
            self._recovery = Recovery(
                started_ns=now_ns if self._fault_ns is None else self._fault_ns, noticed_ns=now_ns
            )
        self._tables_before_sweep = routing.tables if routing else None
        self.network.agent.table_writes = []

    def _end_recovery_sweep(self, details: dict[str, Any]) -> None:
        writes, self.network.agent.table_writes = self.network.agent.table_writes, None
        if (recovery := self._recovery) is None:
            return
        if writes:
            recovery = with_writes(recovery, self.snapshot(), writes, self._tables_before_sweep)
        error = self.manager.known.routing_error
        self._recovery = attrs.evolve(
            recovery,
            finished_ns=self.kernel.now_ns,
            sweeps=recovery.sweeps + 1,
            smps=recovery.smps + details["smps"],
            blocks_sent=recovery.blocks_sent + details["blocks_sent"],
            routing_error=None if error is None else str(error),
        )

    def _end_recovery(self) -> None:
        recovery, self._recovery, self._brought_up = self._recovery, None, True
        if recovery is not None and (self._fault_ns is not None or recovery.blocks_sent):
            self.recoveries.append(recovery)
            self.journal.record("recovery", recovery.to_json())
        if self._changes_seen == self.network.changes:
            self._fault_ns = None


async def _run_in(scope: trio.CancelScope, manager: Manager) -> None:
    with scope:
        await manager.run()
