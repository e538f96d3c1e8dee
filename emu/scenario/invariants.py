"""What must be true of a subnet once it has healed."""

from collections.abc import Iterator

import numpy as np

from emu.fabric.model import End, Fabric
from emu.fabric.tables import Tables
from emu.scenario.emulation import Emulation
from emu.verify.changes import paired_rows
from emu.verify.checker import check


def broken_invariants(emulation: Emulation) -> Iterator[str]:
    """The first breach of each."""
    truth, known = emulation.snapshot(), emulation.manager.known
    verdict = check(truth.fabric, truth.tables, inactive=truth.inactive)
    if difference := next(_view_differences(known.view or Fabric(), truth.fabric), None):
        yield f"the manager's view is not the true fabric: {difference}"
    for lid, ends in list(verdict.shared_lids.items())[:1]:
        yield f"LIDs are not unique: {' and '.join(map(truth.fabric.label, ends))} hold LID {lid}"
    if known.routing_error is not None:
        yield f"routing failed: {known.routing_error}"
    elif known.routing and (difference := _table_difference(truth.fabric, truth.tables, known.routing.tables)):
        yield f"the installed tables are not the intended ones: {difference}"
    if not verdict.sound:
        yield f"the result is not sound: {verdict.problems[0]}"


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
    return None
