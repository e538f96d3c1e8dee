"""What each recovery cost, and whether the tables held a loop while they were half programmed."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import attrs
import numpy as np

from emu.base.limits import LFT_BLOCK_ENTRIES, NO_ROUTE
from emu.fabric.model import End
from emu.fabric.tables import ServiceLevels, Tables
from emu.judge.journal import Journal
from emu.network.network import Network
from emu.network.snapshot import Snapshot, inactive_ports, take_snapshot
from emu.network.switch import Switch
from emu.scenario.managers import Station

if TYPE_CHECKING:
    from emu.judge.auditor import Auditor
    from emu.verify.checker import Checker
    from emu.verify.transition import TransientLoop


@attrs.frozen(kw_only=True)
class Recovery:
    """One healing, from a change in the fabric until the manager was idle again."""

    started_ns: int
    """When the first change happened."""
    noticed_ns: int
    finished_ns: int = 0
    sweeps: int = 0
    smps: int = 0
    blocks_sent: int = 0
    entries_changed: int = 0
    forwarding_loop: bool = False
    credit_loop: bool = False
    loops: tuple["TransientLoop", ...] = ()
    """The longest-lived of the forwarding loops, and the first credit loop of each sweep."""
    rounds: int = 0
    """In which emu's manager wrote tables that were in use."""
    routes_cleared: bool = False
    """Whether it took working routes away for a round, as no other order was free of credit loops."""
    routing_error: str | None = None
    """Why the old tables stayed, if they did."""

    @property
    def time_ns(self) -> int:
        return self.finished_ns - self.started_ns

    def to_json(self) -> dict[str, Any]:
        return {"duration_ns": self.time_ns, **attrs.asdict(self), "loops": [loop.to_json() for loop in self.loops]}


class _Write(NamedTuple):
    time_ns: int
    switch: Switch
    block: int
    former_entries: bytes
    former_top: int


class RecoveryLog:
    """emu's manager announces its sweeps. Of any other, a recovery is what lands between a fault and `settle`."""

    def __init__(self, network: Network, journal: Journal) -> None:
        self._network, self._journal = network, journal
        self.recoveries: list[Recovery] = []
        self.brought_up = False
        self.auditor: Auditor | None = None
        self._fault_ns: int | None = None
        self._open: dict[Station, Recovery] = {}
        self._former: dict[Station, Tables | None] = {}
        """The LIDs and SLs that hosts were using when each manager began to write."""
        self._writes: list[_Write] = []
        self._smps_before = 0
        self._inactive: dict[Station, frozenset[End]] = {}
        """The ports that emu's manager had yet to activate when it had written its tables."""

    def snapshot(self, start: End) -> Snapshot:
        return self.auditor.snapshot(start) if self.auditor else take_snapshot(self._network, start)

    def note_fault(self) -> None:
        if self._fault_ns is None:
            self._fault_ns = self._network.kernel.now_ns

    def hear(self, station: Station, kind: str, details: dict[str, Any]) -> None:
        now_ns, own = self._network.kernel.now_ns, station.own
        if own is None:
            return
        if kind == "sweep_started" and self.brought_up:
            started_ns = now_ns if self._fault_ns is None else self._fault_ns
            self._open.setdefault(station, Recovery(started_ns=started_ns, noticed_ns=now_ns))
            self._former[station] = own.known.routing.tables if own.known.routing else None
            if len(self._open) == 1:
                self._writes = []
        elif kind == "update_round" and (so_far := self._open.get(station)):
            cleared = so_far.routes_cleared or details["clears"]
            self._open[station] = attrs.evolve(so_far, rounds=so_far.rounds + 1, routes_cleared=cleared)
        elif kind == "interim_paths" and details["all_told"] and (former := self._former.get(station)):
            interim = own.administrator.routing
            assert interim is not None
            self._former[station] = attrs.evolve(former, service_levels=interim.tables.service_levels)
        elif details.get("phase") == "activation" and self._writes:
            auditor = self.auditor
            self._inactive[station] = auditor.inactive_ports(station.at) if auditor else inactive_ports(self._network)
        elif kind == "sweep_finished" and station in self._open and own.election.is_master:
            routing, error = own.known.routing, own.known.routing_error
            levels = routing.tables.service_levels if routing else None
            if self._writes and details["outcome"] != "complete":  # a cable that came up meanwhile carries no data
                self._inactive[station] = self._inactive.get(station, frozenset()) | inactive_ports(self._network)
            recovery = self._with_writes(self._open[station], station, levels)
            self._open[station] = attrs.evolve(
                recovery,
                finished_ns=now_ns,
                sweeps=recovery.sweeps + 1,
                smps=recovery.smps + details["smps"],
                blocks_sent=recovery.blocks_sent + details["blocks_sent"],
                routing_error=None if error is None else str(error),
            )
        elif kind == "idle":
            finished = self._open.pop(station, None)
            if own.election.is_master:
                self._close(finished, all_seen=station.changes_seen == self._network.changes)

    def close_unannounced(self, station: Station) -> None:
        """Call this when the fabric has come to rest under a manager that is not emu's."""
        recovery, sent = None, station.smps_sent()
        if self.brought_up and (self._fault_ns is not None or self._writes):
            times_ns = [write.time_ns for write in self._writes] or [self._network.kernel.now_ns]
            recovery = Recovery(
                started_ns=times_ns[0] if self._fault_ns is None else self._fault_ns,
                noticed_ns=times_ns[0],
                finished_ns=times_ns[-1],
                smps=sent - self._smps_before * (station in self._former),
                blocks_sent=len(self._writes),
            )
            recovery = self._with_writes(recovery, station, station.levels)
        self._close(recovery, all_seen=True)
        truth = take_snapshot(self._network, station.at).with_levels(station.levels, self._network)
        self._former[station], self._smps_before = truth.tables, sent

    def _close(self, recovery: Recovery | None, all_seen: bool) -> None:
        if recovery is not None and (self._fault_ns is not None or recovery.blocks_sent):
            self.recoveries.append(recovery)
            self._journal.record("recovery", recovery.to_json())
        if all_seen:
            self._fault_ns = None
        self.brought_up, self._network.agent.on_block_write = True, self._note_write

    def _note_write(self, switch: Switch, block: int, former_entries: bytes) -> None:
        top = switch.switch_info.linear_top
        self._writes.append(_Write(self._network.kernel.now_ns, switch, block, former_entries, top))

    def _with_writes(self, recovery: Recovery, station: Station, levels: ServiceLevels | None) -> Recovery:
        inactive = self._inactive.pop(station, frozenset())
        if not self._writes:
            return recovery
        after = self.snapshot(station.at).with_levels(levels, self._network)
        writes = [write for write in self._writes if write.switch.node.guid in after.tables.rows]
        others = [write for write in self._writes if write.switch.node.guid not in after.tables.rows]
        self._writes = others if len(self._open) > 1 else []
        final = self.auditor.check(after) if self.auditor and levels is None and inactive == after.inactive else None
        return _with_transition(
            recovery, attrs.evolve(after, inactive=inactive), writes, self._former.get(station), final
        )


def _with_transition(
    recovery: Recovery, after: Snapshot, writes: Sequence[_Write], former: Tables | None, final: "Checker | None"
) -> Recovery:
    """Add one sweep's LFT writes. `former` gives the LIDs and SLs that hosts were using meanwhile."""
    from emu.verify.changes import entries_changed
    from emu.verify.history import Write
    from emu.verify.transition import transient_loops

    before = attrs.evolve(after.tables, ports=after.tables.ports.copy())
    if former is not None:
        before.lids, before.lmcs, before.service_levels = former.lids, former.lmcs, former.service_levels
    landed = []
    for time_ns, switch, block, entries, top in reversed(writes):
        guid, first_lid = switch.node.guid, block * LFT_BLOCK_ENTRIES
        target = before.ports[before.rows[guid], first_lid : first_lid + LFT_BLOCK_ENTRIES]
        written = target.tobytes()
        target[:] = np.frombuffer(entries, np.uint8, len(target))
        target[max(0, top + 1 - first_lid) :] = NO_ROUTE
        landed.append(Write(time_ns, guid, first_lid, written, target.tobytes()))
    loops = transient_loops(after.fabric, before, landed[::-1], after.inactive, final)
    return attrs.evolve(
        recovery,
        entries_changed=recovery.entries_changed + entries_changed(before, after.tables),
        forwarding_loop=recovery.forwarding_loop or any(loop.kind == "forwarding" for loop in loops),
        credit_loop=recovery.credit_loop or any(loop.kind == "credit" for loop in loops),
        loops=(*recovery.loops, *loops),
    )
