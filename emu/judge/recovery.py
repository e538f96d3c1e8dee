"""What each recovery cost, and whether the LFTs held a loop while they were half programmed.

A recovery is made of the LFT writes that land from a fault until the manager comes to rest. Each write is logged with
the block that it replaced. To judge the writes, the log takes a snapshot, undoes them on a copy to get the tables as
they were, and has `emu.verify.transition` replay them in search of loops. Until the last write, hosts are taken to use
their old SLs. If the SA gave out interim SLs (see `emu.manager.configure.updating`) and every host has acknowledged
that, hosts are taken to use the interim SLs. Each change of SLs is judged too, since hosts do not all make it at once.

The writes are judged whenever the manager announces the end of a sweep, and when it has come to rest. If a manager
announces nothing, its writes are also judged at each fault.
"""

import weakref
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import attrs
import numpy as np

from emu.base.limits import LFT_BLOCK_ENTRIES, MAX_LMC, MAX_UNICAST_LID, NO_ROUTE
from emu.fabric.model import End
from emu.fabric.tables import PortGroups, ServiceLevels, Tables
from emu.judge.incremental import IncrementalChecker
from emu.judge.journal import Journal
from emu.judge.managers import RunningManager
from emu.network.devices.hardware import DevicePort
from emu.network.devices.switch import Switch
from emu.network.network import Network
from emu.network.snapshot import Snapshot, held_groups
from emu.verify.checker import Checker
from emu.wire.port_info import LMC_AT

if TYPE_CHECKING:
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
    """Blocks of LFTs and, where switches adapt, of their group tables and adaptive tables."""
    entries_changed: int = 0
    """The pairs of a switch and a LID that now have another port, or another choice of ports."""
    forwarding_loop: bool = False
    credit_loop: bool = False
    loops: "tuple[TransientLoop, ...]" = ()
    """The 16 longest-lived forwarding loops and the first credit loop of each sweep."""
    rounds: int = 0
    """In how many rounds the manager says that it rewrote tables that were in use."""
    routes_cleared: bool = False
    """Whether it took working routes away for a round, as no other order was free of credit loops."""
    routing_error: str | None = None
    """Why the old tables stayed, if they did."""

    @property
    def time_ns(self) -> int:
        return self.finished_ns - self.started_ns

    def to_json(self) -> dict[str, Any]:
        return {"duration_ns": self.time_ns, **attrs.asdict(self), "loops": [loop.to_json() for loop in self.loops]}


class _BlockWrite(NamedTuple):
    time_ns: int
    switch: Switch
    block: int
    former_entries: bytes
    former_top: int


class _GroupWrites:
    """The Sets of adaptive routing that have reached one switch: how many blocks, and what its groups were before."""

    def __init__(self, switch: Switch) -> None:
        self.former = held_groups([switch], switch.switch_info.linear_top + 1)
        self.blocks = 0


class _Tally:
    """What is counted for one manager."""

    def __init__(self) -> None:
        self.smps_before = 0
        """The manager's count of SMPs sent, up to which they have been added to a recovery or set aside."""
        self.open: Recovery | None = None
        """The recovery that is under way."""
        self.knows_levels_in_use = False
        self.levels_in_use: ServiceLevels | None = None
        """The SLs that hosts were last given, and go on using while the tables change."""


class RecoveryLog:
    def __init__(self, network: Network, journal: Journal, checker: IncrementalChecker) -> None:
        self._network = network
        self._journal = journal
        self._checker = checker
        self.recoveries: list[Recovery] = []
        self.brought_up = False
        self._fault_ns: int | None = None
        """The time of the earliest fault that no finished recovery has dealt with."""
        self._tallies = weakref.WeakKeyDictionary[RunningManager, _Tally]()
        self._writes: list[_BlockWrite] = []
        self._group_writes: dict[Switch, _GroupWrites] = {}
        self._former_addresses: dict[DevicePort, tuple[int, int]] = {}
        """For each end port that was set since the writes were last judged, the LID and the LMC that it had before."""
        self._activated_late: set[End] = set()
        """The ports that were not yet Active after the last write."""

    def note_fault(self, running: Sequence[RunningManager], main: RunningManager | None) -> None:
        """Call this before the cabling changes, so that earlier writes are judged on the cabling of their own time."""
        if self._writes and main is not None and not main.announces_phases:
            self._open(self._tally_of(main), self._writes[0].time_ns)
            self._add_work(main, self._writes[-1].time_ns)
        if self._fault_ns is None:
            self._fault_ns = self._network.kernel.now_ns
            for manager in running:
                if (tally := self._tally_of(manager)).open is None:
                    tally.smps_before = manager.smps_sent()

    def note_announcement(self, manager: RunningManager, kind: str, details: dict[str, Any]) -> None:
        tally = self._tally_of(manager)
        if kind == "sweep_started" and self.brought_up:
            self._open(tally, self._network.kernel.now_ns)
            tally.smps_before = manager.smps_sent()
            if self._count_open() == 1:
                self._forget_writes()  # writes from before the sweep are not the manager's
        elif kind == "update_round" and (so_far := tally.open):
            cleared = so_far.routes_cleared or details["clears"]
            tally.open = attrs.evolve(so_far, rounds=so_far.rounds + 1, routes_cleared=cleared)
        elif kind == "interim_paths" and details["all_told"] and tally.open:
            self._add_work(manager, self._network.kernel.now_ns)
        elif kind == "sweep_finished" and tally.open and manager.is_master:
            tally.open = attrs.evolve(tally.open, sweeps=tally.open.sweeps + 1)
            self._add_work(manager, self._network.kernel.now_ns)
        elif kind == "idle" and manager.is_master:
            self._finish(manager, all_seen=manager.short_cut is None or manager.short_cut.is_done)
        elif kind == "idle":
            tally.open = None

    def close(self, manager: RunningManager) -> None:
        """Call this when the fabric has come to rest under a manager that does not announce when it is idle."""
        if self.brought_up and (self._fault_ns is not None or self._writes or self._group_writes):
            tally = self._tally_of(manager)
            last_ns = tally.open.finished_ns if tally.open else self._network.kernel.now_ns
            times_ns = [write.time_ns for write in self._writes] or [last_ns]
            self._open(tally, times_ns[0])
            self._add_work(manager, times_ns[-1])
        self._finish(manager, all_seen=True)

    @property
    def loops(self) -> "list[TransientLoop]":
        """The transient loops so far, also those of the recoveries that are not finished."""
        unfinished = [tally.open for tally in self._tallies.values() if tally.open]
        return [loop for recovery in (*self.recoveries, *unfinished) for loop in recovery.loops]

    def _tally_of(self, manager: RunningManager) -> _Tally:
        return self._tallies.setdefault(manager, _Tally())

    def _count_open(self) -> int:
        return sum(manager.running and tally.open is not None for manager, tally in self._tallies.items())

    def _open(self, tally: _Tally, noticed_ns: int) -> None:
        started_ns = noticed_ns if self._fault_ns is None else self._fault_ns
        tally.open = tally.open or Recovery(started_ns=started_ns, noticed_ns=noticed_ns)

    def _add_work(self, manager: RunningManager, finished_ns: int) -> None:
        """Add to the open recovery the SMPs and the writes since they were last counted."""
        tally = self._tally_of(manager)
        error = manager.report().routing_error
        assert tally.open is not None
        recovery = self._with_writes(tally.open, manager) if self._writes or self._group_writes else tally.open
        if not recovery.credit_loop and (loop := self._loop_of_new_levels(manager, finished_ns)):
            recovery = attrs.evolve(recovery, credit_loop=True, loops=(*recovery.loops, loop))
        tally.open = attrs.evolve(
            recovery,
            finished_ns=finished_ns,
            smps=recovery.smps + manager.smps_sent() - tally.smps_before,
            routing_error=None if error is None else str(error),
        )
        self._start_counting(manager)

    def _loop_of_new_levels(self, manager: RunningManager, time_ns: int) -> "TransientLoop | None":
        former, levels = self._tally_of(manager).levels_in_use, manager.service_levels
        if former is None or levels is None or levels is former:
            return None  # a change from or to one lane closes no loop that the tables do not hold anyway
        from emu.verify.transition import loop_between_levels  # noqa: PLC0415 - importing it takes 10 ms

        now = self._checker.snapshot(manager.at).with_levels(levels, self._network)
        return loop_between_levels(now.fabric, now.tables, former, now.inactive, time_ns)

    def _finish(self, manager: RunningManager, all_seen: bool) -> None:
        """End the open recovery. The first call ends the bring-up, and from then on writes are logged.

        `all_seen` says whether the manager has seen every fault so far.
        """
        tally = self._tally_of(manager)
        recovery, tally.open = tally.open, None
        if recovery is not None and (self._fault_ns is not None or recovery.blocks_sent):
            self.recoveries.append(recovery)
            self._journal.record("recovery", recovery.to_json())
        if all_seen:
            self._fault_ns = None
        self._start_counting(manager)
        self.brought_up = True
        self._network.agent.on_block_write = self._note_write
        self._network.agent.before_group_set = self._note_group_set
        self._network.agent.before_port_set = self._note_port_set

    def _start_counting(self, manager: RunningManager) -> None:
        tally = self._tally_of(manager)
        tally.smps_before = manager.smps_sent()
        tally.levels_in_use = manager.service_levels
        tally.knows_levels_in_use = True

    def _note_write(self, switch: Switch, block: int, former_entries: bytes) -> None:
        top = switch.switch_info.linear_top
        self._writes.append(_BlockWrite(self._network.kernel.now_ns, switch, block, former_entries, top))
        self._activated_late.clear()

    def _note_group_set(self, switch: Switch, is_block: bool) -> None:
        if switch not in self._group_writes:
            self._group_writes[switch] = _GroupWrites(switch)
        self._group_writes[switch].blocks += is_block

    def _note_port_set(self, port: DevicePort) -> None:
        if port.number and not port.active:
            self._activated_late.add(port.end)
        if port.end_port is port:
            self._former_addresses.setdefault(port, (port.lid, port.info[LMC_AT] & MAX_LMC))

    def _forget_writes(self) -> None:
        self._writes = []
        self._group_writes = {}
        self._former_addresses.clear()

    def _with_writes(self, recovery: Recovery, manager: RunningManager) -> Recovery:
        """Add the logged writes that fall in this manager's subnet, and take them off the log."""
        tally = self._tally_of(manager)
        levels = manager.service_levels
        in_use = tally.levels_in_use if tally.knows_levels_in_use else levels
        after = self._checker.snapshot(manager.at).with_levels(levels or in_use, self._network)
        inactive = after.inactive | {end for end in self._activated_late if end.guid in after.fabric.nodes}
        before = attrs.evolve(self._with_former_addresses(after.tables), service_levels=in_use)
        writes = [write for write in self._writes if write.switch.node.guid in after.tables.rows]
        own = [switch for switch in self._group_writes if switch.node.guid in after.tables.rows]
        group_writes = {switch.node.guid: self._group_writes.pop(switch) for switch in own}
        if self._count_open() > 1:
            self._writes = [write for write in self._writes if write.switch.node.guid not in after.tables.rows]
        else:
            self._forget_writes()
        is_as_checked = self._checker.is_enabled and levels is None and inactive == after.inactive
        final = self._checker.check(after) if is_as_checked else None
        return _with_transition(recovery, attrs.evolve(after, inactive=inactive), writes, group_writes, before, final)

    def _with_former_addresses(self, tables: Tables) -> Tables:
        lids = tables.lids.copy()
        lmcs = tables.lmcs.copy()
        for port, (lid, lmc) in self._former_addresses.items():
            guid = port.device.node.address(port.number).guid
            lmcs.pop(guid, None)
            if lids.pop(guid, None) and 0 < lid <= MAX_UNICAST_LID:
                lids[guid] = lid
                lmcs |= {guid: lmc} if lmc else {}
        return attrs.evolve(tables, lids=lids, lmcs=lmcs)


def _entries_regrouped(guid: int, former: PortGroups | None, before: Tables, after: Tables) -> int:
    """Count the entries of one switch that have another group, and the same static port."""
    from emu.verify.changes import GroupKeys  # noqa: PLC0415 - importing it takes 1 ms

    row = after.rows[guid]
    lids = np.arange(after.ports.shape[1])
    keys = GroupKeys(attrs.evolve(before, rows={guid: 0}, groups=former), after)
    differs = keys.of_switch(0, guid, lids) != keys.of_switch(1, guid, lids)
    return int(np.count_nonzero(differs & (before.ports[row] == after.ports[row])))


def _with_transition(
    recovery: Recovery,
    after: Snapshot,
    writes: Sequence[_BlockWrite],
    group_writes: Mapping[int, _GroupWrites],
    former: Tables,
    final: Checker | None,
) -> Recovery:
    """Add the cost and the loops of some writes to a recovery.

    `former` has the LFTs as they are after the writes, with the LIDs and SLs that were in use during them. `final` is a
    check of `after` that can be reused, if there is one.
    """
    from emu.verify.changes import entries_changed  # noqa: PLC0415 - importing it takes 1 ms
    from emu.verify.transition import Write, transient_loops  # noqa: PLC0415 - importing it takes 10 ms

    before = attrs.evolve(former, ports=former.ports.copy())
    landed = []
    for time_ns, switch, block, entries, top in reversed(writes):
        guid = switch.node.guid
        first_lid = block * LFT_BLOCK_ENTRIES
        target = before.ports[before.rows[guid], first_lid : first_lid + LFT_BLOCK_ENTRIES]
        written = target.tobytes()
        target[:] = np.frombuffer(entries, np.uint8, len(target))
        target[max(0, top + 1 - first_lid) :] = NO_ROUTE
        landed.append(Write(time_ns, guid, first_lid, written, target.tobytes()))
    loops = transient_loops(after.fabric, before, landed[::-1], after.inactive, final)
    regrouped = sum(_entries_regrouped(guid, each.former, before, after.tables) for guid, each in group_writes.items())
    return attrs.evolve(
        recovery,
        blocks_sent=recovery.blocks_sent + len(writes) + sum(each.blocks for each in group_writes.values()),
        entries_changed=recovery.entries_changed + entries_changed(before, after.tables) + regrouped,
        forwarding_loop=recovery.forwarding_loop or any(loop.kind == "forwarding" for loop in loops),
        credit_loop=recovery.credit_loop or any(loop.kind == "credit" for loop in loops),
        loops=(*recovery.loops, *loops),
    )
