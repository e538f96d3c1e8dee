"""What must be true of a subnet once it has healed.

The subnet has one master, whose LID every end port holds as its SM LID. Its LIDs are unique, its ports are Active, its
P_Keys are those of the partitions file, and its verdict is sound. Whatever the manager reports of itself is true. A
*breach* is a sentence that says how one of these invariants is broken.

A script may also require two *promises*: that LIDs are stable, and that the tables hold no loop while they change. A
promise is not enforced after a fault that would make it impossible for any manager to keep.
"""

import math
from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING

import numpy as np

from emu.base.errors import UsageError
from emu.base.events import Event
from emu.base.text import duration, first_few
from emu.fabric.model import End, Fabric
from emu.fabric.tables import Tables
from emu.judge.causes import causes, election_causes
from emu.judge.judge import HOW_TO_ASK, Judge, Judged
from emu.judge.managers import Report, RunningManager
from emu.network.devices.switch import Switch
from emu.network.snapshot import Snapshot, working_fabric
from emu.verify.changes import GroupKeys, group_text, paired_rows

if TYPE_CHECKING:
    from emu.verify.transition import TransientLoop

STABLE_LIDS = "stable-lids"
NO_TRANSIENT_LOOPS = "no-transient-loops"
PROMISES = (STABLE_LIDS, NO_TRANSIENT_LOOPS)

_DECEIVING_FAULTS = ("scribble", "firmware", "duplicate_guid")
"""After these faults, a device may not hold what its manager has every reason to believe."""
_RECABLING_FAULTS = ("move", "swap")
_SILENCING_FAULTS = ("hang", "packet_faults")
_MANAGER_FAULTS = ("start_manager", "stop_manager")


def broken_invariants(judge: Judge) -> list[str]:
    """For each piece of the fabric that has a manager, the first breach of each invariant, and then the cause."""
    subnets = judge.managers.by_subnet()
    if not subnets:
        judged = judge.judge()
        problems = [f"the result is not sound: {problem}" for problem in judged.verdict.problems[:1]]
        absent = "no manager is running on a node that works, so hosts cannot look up paths"
        return [absent, *problems, *causes(judge, judged)]
    breaches = [breach for subnet in subnets for breach in _breaches(judge, subnet)]
    if not breaches and not all(map(_state_is_known, (manager for subnet in subnets for manager in subnet))):
        raise UsageError(f"only a manager can tell whether it is the master; {HOW_TO_ASK}")
    return breaches


def causes_so_far(judge: Judge) -> list[str]:
    """Explain what is wrong in a run that has failed for another reason. It sends nothing, so the run may be over."""
    for subnet in judge.managers.by_subnet():
        if all(map(_state_is_known, subnet)) and sum(manager.is_master for manager in subnet) != 1:
            return election_causes(judge, subnet)
    return causes(judge, judge.judge(insist=False))


def check_names(promises: Collection[str]) -> None:
    for name in promises:
        if name not in PROMISES:
            raise UsageError(f"what can be required is {' and '.join(PROMISES)}; not {name!r}")


class Promises:
    """This watches the named promises from the time that it is made."""

    def __init__(self, judge: Judge, names: Collection[str]) -> None:
        check_names(names)
        watches: dict[str, type[_LidWatch | _LoopWatch]] = {STABLE_LIDS: _LidWatch, NO_TRANSIENT_LOOPS: _LoopWatch}
        self._watches = [watches[name](judge) for name in dict.fromkeys(names)]

    def breaches(self) -> list[str]:
        return [breach for watch in self._watches if (breach := watch.first_breach())]


def _state_is_known(manager: RunningManager) -> bool:
    return manager.short_cut is not None or manager.was_polled


def _is_unplugged(judge: Judge, subnet: list[RunningManager]) -> bool:
    """A manager whose port is down has nothing to be master of, and OpenSM goes back to discovering."""
    return len(subnet) == 1 and not judge.checker.snapshot(subnet[0].at).fabric.cable_count


def _breaches(judge: Judge, subnet: list[RunningManager]) -> Iterator[str]:
    masters = sum(manager.is_master for manager in subnet)
    if masters != 1 and all(map(_state_is_known, subnet)) and not _is_unplugged(judge, subnet):
        places = first_few([f"{judge.network.fabric.label(each.at)} ({each.state})" for each in subnet])
        yield f"a subnet has {masters} masters by SMInfo, and not one; its managers are at {places}"
        yield from election_causes(judge, subnet)
        if len(subnet) > 1:
            return
    master = judge.managers.foremost(subnet)
    judged = judge.judge(master)
    if breaches := list(_breaches_under(judge, master, judged)):
        yield from breaches + causes(judge, judged)


def _breaches_under(judge: Judge, master: RunningManager, judged: Judged) -> Iterator[str]:
    truth = judged.truth
    verdict = judged.verdict
    yield from _false_reports(master.report(), truth)
    for lid, ends in list(verdict.shared_lids.items())[:1]:
        yield f"LIDs are not unique: {' and '.join(map(truth.fabric.label, ends))} hold LID {lid}"
    if truth.fabric.cable_count and (wrong := judge.wrong_sm_lid(truth.fabric, master.at)):
        yield f"not every port knows the manager: {wrong}"
    if verdict.access is not None and verdict.access.wrong_tables:
        yield f"the P_Keys of {truth.fabric.label(verdict.access.wrong_tables[0])} are not those of the partitions file"
    if not verdict.sound:
        yield f"the result is not sound: {verdict.problems[0]}"
    elif truth.inactive:
        first = min(truth.inactive)
        state = truth.tables.settings.states[first].name.title()
        yield f"not every port is Active: {truth.fabric.label(first)} is in state {state}"


def _false_reports(report: Report, truth: Snapshot) -> Iterator[str]:
    """Where a manager tells what it believes or intends, that must be so."""
    if report.view is not None and (difference := next(_view_differences(report.view, truth.fabric), None)):
        yield f"the manager's view is not the true fabric: {difference}"
    if report.routing_error is not None:
        yield f"routing failed: {report.routing_error}"
    elif report.routing and (difference := _table_difference(truth.fabric, truth.tables, report.routing.tables)):
        yield f"the installed tables are not the intended ones: {difference}"
    if (intended := report.multicast_tables) is not None:
        installed = truth.tables.multicast.ports if truth.tables.multicast else {}
        wrong = (each for each in truth.fabric.switches if installed.get(each.guid, {}) != intended.get(each.guid, {}))
        if switch := next(wrong, None):
            yield f"the multicast table of {switch.label} is not the intended one"


def _view_differences(view: Fabric, truth: Fabric) -> Iterator[str]:
    yield from (f"it still has {node.label}" for guid, node in view.nodes.items() if guid not in truth.nodes)
    for guid, node in truth.nodes.items():
        seen = view.nodes.get(guid)
        if seen is None:
            yield f"it lacks {node.label}"
            continue
        for port in sorted(node.links.keys() | seen.links.keys()):
            if node.links.get(port) != seen.links.get(port):
                yield f"it is wrong about the cable at {truth.label(End(guid, port))}"
            elif node.address(port) != seen.address(port):
                yield f"it is wrong about the GUID or the LID of {truth.label(End(guid, port))}"


def _table_difference(fabric: Fabric, installed: Tables, intended: Tables) -> str | None:
    for guid, meant, held in paired_rows(intended, installed):
        for lid in np.flatnonzero(held != meant)[:1]:
            return f"{fabric.nodes[guid].label} sends LID {lid} to port {held[lid]}, not {meant[lid]}"
    if installed.groups is None and intended.groups is None:
        return None
    keys = GroupKeys(installed, intended)
    lids = np.arange(installed.ports.shape[1])
    for guid in installed.rows:
        for lid in np.flatnonzero(keys.of_switch(0, guid, lids) != keys.of_switch(1, guid, lids))[:1]:
            has, wants = (group_text(tables, guid, int(lid)) for tables in (installed, intended))
            return f"{fabric.nodes[guid].label} has {has} for LID {lid}, where {wants} is meant"
    return None


class _LidWatch:
    """A port must keep the LID with which it was first seen Active. LIDs are compared at each fault and recovery."""

    def __init__(self, judge: Judge) -> None:
        self._judge = judge
        self._first_lids: dict[End, int] = {}
        self._breach: str | None = None
        self._may_have_wrong_lids = False
        """Whether a port may hold a wrong LID for a while, through no fault of the manager's.

        If so, only the LIDs at the end of the run are compared.
        """
        self._has_new_manager = False
        self._has_fabric_fault = False
        """Whether any fault has struck the fabric itself, which may have hidden a port's LID from a new manager."""
        self._compare_lids()
        judge.journal.observers.append(self._on_event)

    def first_breach(self) -> str | None:
        self._compare_lids()
        return self._breach

    def _on_event(self, event: Event) -> None:
        if event.kind not in ("fault", "recovery"):
            return
        if not self._may_have_wrong_lids:
            self._compare_lids()
        action = event.details.get("action")
        if action in (None, "leave_tables") or (action == "leave_lids" and not self._first_lids):
            return
        self._may_have_wrong_lids |= action in (*_DECEIVING_FAULTS, *_RECABLING_FAULTS, "leave_lids")
        self._has_new_manager |= action == "start_manager" or len(self._judge.managers.running) > 1
        self._has_fabric_fault |= action not in _MANAGER_FAULTS

    def _compare_lids(self) -> None:
        # A new manager cannot keep a LID that it has never seen.
        if self._breach or (self._has_new_manager and self._has_fabric_fault):
            return
        for end, lid in self._lids_in_use():
            if not self._may_have_wrong_lids:
                self._first_lids.setdefault(end, lid)
            if lid != (first_lid := self._first_lids.get(end, lid)):
                label = self._judge.network.fabric.label(end)
                self._breach = f"LIDs are not stable: {label} had LID {first_lid}, and now has LID {lid}"
                return

    def _lids_in_use(self) -> Iterator[tuple[End, int]]:
        """A piece of the fabric that has no manager is left out, since nobody could mend it."""
        network = self._judge.network
        for subnet in self._judge.managers.by_subnet():
            for node, number in working_fabric(network).subnet(subnet[0].at).end_ports():
                device = network.devices[node.guid]
                ports = device.ports
                if isinstance(device, Switch) and device.output_port(ports[0].lid):  # its LFT sends its own LID away
                    continue
                outlets = node.links if node.is_switch else [number]
                if ports[number].lid and any(ports[outlet].active for outlet in outlets):
                    yield End(node.guid, number), ports[number].lid


class _LoopWatch:
    """A transient loop is a breach, unless it began after a fault that can defeat any order of writes."""

    def __init__(self, judge: Judge) -> None:
        self._judge = judge
        self._from_ns = judge.network.kernel.now_ns
        self._excused_from_ns = math.inf
        self._has_several_lanes = False
        self._is_avoidable: dict[TransientLoop, bool] = {}
        self._sweep_started_ns: int | None = None
        """When the current sweep began, if the manager announces its sweeps."""
        judge.journal.observers.append(self._on_event)

    def first_breach(self) -> str | None:
        for loop, is_avoidable in self._is_avoidable.items():
            if is_avoidable and self._from_ns <= loop.started_ns < self._excused_from_ns:
                return (
                    f"a transient {loop.kind} loop arose: at {duration(loop.started_ns)}, the entries for LID"
                    f" {loop.lid} closed it through {', '.join(loop.switches)}, for {duration(loop.duration_ns)}"
                )
        return None

    def _on_event(self, event: Event) -> None:
        if event.kind in ("fault", "recovery", "sweep_finished"):
            self._take_new_loops()
        if event.kind == "fault" and self._is_excuse(event):
            self._excused_from_ns = min(self._excused_from_ns, event.time_ns)
        elif event.kind == "sweep_started":
            self._sweep_started_ns = event.time_ns
        elif event.kind == "sweep_finished":
            if event.details["outcome"] == "partial":  # the sweep went on without a node that does not answer
                self._excused_from_ns = min(self._excused_from_ns, self._sweep_started_ns or 0)
            self._sweep_started_ns = None

    def _take_new_loops(self) -> None:
        """Decide for each new loop whether the manager could have avoided it.

        A forwarding loop is always avoidable. A credit loop is excused if several VLs have been in use, or if the old
        or the new tables hold a loop by themselves, which is the engine's fault and is not transient.
        """
        judge = self._judge
        self._has_several_lanes = self._has_several_lanes or judge.levels_matter()
        for loop in judge.recovery_log.loops:
            if loop not in self._is_avoidable:
                self._is_avoidable[loop] = loop.kind == "forwarding" or not (
                    self._has_several_lanes
                    or loop.lid is None
                    or judge.checker.verdict(judge.checker.snapshot(judge.manager_at)).credit_loop
                )

    def _is_excuse(self, fault: Event) -> bool:
        """Whether no manager could be sure to avoid a transient loop after this fault."""
        action = fault.details["action"]
        managers = self._judge.managers.running
        tells_its_sweeps = all(manager.announces_phases for manager in managers)
        if action in _RECABLING_FAULTS:  # a block that is on its way may reach the wrong switch
            return self._sweep_started_ns is not None or not tells_its_sweeps
        if _makes_sets_late(fault) or action in _DECEIVING_FAULTS or len(managers) > 1:
            return True
        return action in _SILENCING_FAULTS and not tells_its_sweeps


def _makes_sets_late(event: Event) -> bool:
    """Whether a fault can make a Set land after a later one."""
    return event.details["action"] == "slow" or any(name in event.details for name in ("hold", "delay_ns", "jitter_ns"))
