"""What must be true of a subnet once it has healed."""

from collections.abc import Iterator

import numpy as np

from emu.base.text import first_few
from emu.fabric.model import End, Fabric
from emu.fabric.tables import Tables
from emu.judge.subnet import judge
from emu.manager.knowledge import Knowledge
from emu.network.network import Network
from emu.network.snapshot import Snapshot, working_fabric
from emu.scenario.emulation import Emulation
from emu.scenario.managers import Station


def broken_invariants(emulation: Emulation) -> Iterator[str]:
    """The first breach of each, in each piece of the fabric that has a manager."""
    label = emulation.network.fabric.label
    for piece in _managers_by_piece(emulation):
        known = [station for station in piece if (station.own or station.hardware) and station.state == "master"]
        masters = known or [station for station in piece if not (station.own or station.hardware)][-1:]
        if len(piece) == 1 and not (piece[0].running and piece[0].own):
            masters = piece
        if len(masters) == 1:
            yield from _breaches(emulation, masters[0])
        else:
            places = first_few([f"{label(station.at)} ({station.state})" for station in piece])
            yield f"a subnet has {len(masters)} masters, and not one; its managers are at {places}"


def wrong_manager_lid(network: Network, subnet: Fabric, manager: End) -> str | None:
    """Such a port sends its traps and its path queries astray."""
    right = network.port(manager).lid
    for node, number in subnet.end_ports():
        if (held := network.devices[node.guid].ports[number].manager_lid) != right:
            return f"{subnet.label(End(node.guid, number))} holds SM LID {held}, and the master has LID {right}"
    return None


def _managers_by_piece(emulation: Emulation) -> list[list[Station]]:
    network = emulation.network
    left = [station for station in emulation.managers.running if network.devices[station.at.guid].awake]
    if len(left) < 2:
        return [left or [emulation.station]]
    pieces, working = [], working_fabric(network)
    while left:
        ends = {(node.guid, port) for node, port in working.subnet(left[0].at).end_ports()} | {left[0].at}
        pieces.append([station for station in left if station.at in ends])
        left = [station for station in left if station.at not in ends]
    return pieces


def _breaches(emulation: Emulation, master: Station) -> Iterator[str]:
    judged = judge(emulation, master)
    truth, verdict = judged.truth, judged.verdict
    if master.own is not None:
        yield from _wrong_beliefs(master.own.known, truth)
    for lid, ends in list(verdict.shared_lids.items())[:1]:
        yield f"LIDs are not unique: {' and '.join(map(truth.fabric.label, ends))} hold LID {lid}"
    if truth.fabric.cable_count and (wrong := wrong_manager_lid(emulation.network, truth.fabric, master.at)):
        yield f"not every port knows the manager: {wrong}"
    if emulation.has_services:
        from emu.judge.services import breaches

        yield from breaches(master, truth, verdict)
    if not verdict.sound:
        yield f"the result is not sound: {verdict.problems[0]}"
    elif truth.inactive:
        yield f"not every port is Active: {truth.fabric.label(min(truth.inactive))} is not"
    elif judged.pathless is not None:
        yield f"the path service has no path from LID {judged.pathless[0].lid} to LID {judged.pathless[1].lid}"


def _wrong_beliefs(known: Knowledge, truth: Snapshot) -> Iterator[str]:
    if difference := next(_view_differences(known.view or Fabric(), truth.fabric), None):
        yield f"the manager's view is not the true fabric: {difference}"
    if known.routing_error is not None:
        yield f"routing failed: {known.routing_error}"
    elif known.routing and (difference := _table_difference(truth.fabric, truth.tables, known.routing.tables)):
        yield f"the installed tables are not the intended ones: {difference}"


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
    from emu.verify.changes import paired_rows

    for guid, meant, held in paired_rows(intended, installed):
        for lid in np.flatnonzero(held != meant)[:1]:
            return f"{fabric.nodes[guid].label} sends LID {lid} to port {held[lid]}, not {meant[lid]}"
    return None
