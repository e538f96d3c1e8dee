"""What must be true of a subnet once it has healed.

It has one master, whose LID every end port holds as its SM LID. Its LIDs are unique, its ports are Active, its P_Keys
are those of the partitions file, and its verdict is sound. Whatever the manager reports of itself is true.
"""

from collections.abc import Iterator

import numpy as np

from emu.base.errors import UsageError
from emu.base.text import first_few
from emu.fabric.model import End, Fabric
from emu.fabric.tables import Tables
from emu.judge.causes import causes, election_causes
from emu.judge.judge import HOW_TO_ASK, Judge, Judged
from emu.judge.managers import Report, RunningManager
from emu.network.snapshot import Snapshot
from emu.verify.changes import GroupKeys, group_text, paired_rows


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
    """Explain what is wrong in a run that has failed otherwise. No manager is asked, so the run may have ended."""
    for subnet in judge.managers.by_subnet():
        if all(map(_state_is_known, subnet)) and sum(manager.is_master for manager in subnet) != 1:
            return election_causes(judge, subnet)
    return causes(judge, judge.judge(insist=False))


def _state_is_known(manager: RunningManager) -> bool:
    return manager.short_cut is not None or manager.was_polled


def _is_unplugged(judge: Judge, subnet: list[RunningManager]) -> bool:
    """A manager whose port is down has nothing to be master of, and OpenSM goes back to discovering."""
    return len(subnet) == 1 and not judge.auditor.snapshot(subnet[0].at).fabric.cable_count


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
