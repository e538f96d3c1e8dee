"""Rewriting tables that are in use: round by round, each answered in full before the next is sent."""

from collections.abc import Callable, Iterable, Iterator

import attrs
import numpy as np

from emu.base.limits import NO_ROUTE
from emu.fabric.model import Fabric
from emu.fabric.tables import ServiceLevels, Tables
from emu.mad.requests import Request
from emu.manager.batches import InterimPaths, Pause, RoundEnd, Steps
from emu.manager.configure.port_groups import GroupPlan
from emu.manager.database import SubnetDatabase
from emu.manager.discovery.survey import SeenNode
from emu.routing.contract import Routing
from emu.routing.updates.interim import interim_levels
from emu.routing.updates.memory import TurnMemory
from emu.routing.updates.rounds import rounds
from emu.routing.updates.turns import NO_LANE

_WAIT_NS = 1_000_000
"""Longer than a packet takes to cross a busy fabric. A switch discards one that it would have to send straight back."""


def stop_adapting(
    db: SubnetDatabase,
    former: Routing | None,
    groups: GroupPlan,
    ask_each: Callable[[Callable[[SeenNode], Iterable[Request]]], Steps[bool]],
) -> Steps[bool]:
    """If any route is to change, make all switches keep to their static ports. False if one did not answer."""
    view, routing = db.discovered.view, db.routes.routing
    assert view is not None and routing is not None
    if not (yield from ask_each(groups.info_requests)):
        return False
    guids = [switch.guid for switch in view.switches]
    if not any(map(groups.is_adapting, guids)):
        return True
    if not (yield from ask_each(groups.reading_requests)):
        return False
    tables = routing.tables
    if all(map(groups.is_held, guids)) and np.array_equal(db.installed.programmer.held_entries(tables), tables.ports):
        return True
    if not (yield from ask_each(groups.pause_requests)):
        return False
    if _is_planned(former, routing, view):
        yield Pause(_WAIT_NS)
    return True


def _is_planned(former: Routing | None, routing: Routing, view: Fabric) -> bool:
    """Where nothing has broken there is no hurry, and a lost packet would be the manager's doing."""
    return former is not None and former is not routing and former.fabric == view


def update_tables(
    db: SubnetDatabase, former: Routing | None, max_lanes: int, ask: Callable[[Iterator[Request]], Steps[bool]]
) -> Steps[bool]:
    """Install `db.routes.routing`, in place of `former`. False if `ask` says that a round did not land."""
    view = db.discovered.view
    discovery = db.discovered.discovery
    routing = db.routes.routing
    programmer = db.installed.programmer
    assert view is not None and discovery is not None and routing is not None
    wanted = routing.tables
    if not wanted.rows.keys() <= view.nodes.keys():  # routing has failed, and these are the old tables
        wanted = _of_switches(wanted, [guid for guid in wanted.rows if guid in view.nodes])
    state = attrs.evolve(wanted, ports=programmer.held_entries(wanted))
    if former is not None:
        _drop_lost_switches(state, former, view)
    in_use = (former or routing).tables
    planned = _is_planned(former, routing, view)
    levels = in_use.service_levels
    if levels or wanted.service_levels:
        levels = _without_newcomers(levels, in_use, wanted)
        may_relayer = former is not None and wanted is routing.tables and not (in_use.sl_to_vl or wanted.sl_to_vl)
        if may_relayer and (interim := interim_levels(view, state.ports, wanted, levels, max_lanes)):
            levels = _without_newcomers(interim, in_use, wanted)
            yield InterimPaths(attrs.evolve(routing, tables=attrs.evolve(wanted, service_levels=interim)), _WAIT_NS)
    may_clear = bool(in_use.sl_to_vl) == bool(wanted.sl_to_vl) and not (planned and levels)

    def write() -> Steps[bool]:
        landed = yield from ask(programmer.write_requests(view, discovery, state, tops=False))
        # A higher top lays open whatever lies beyond the old one, so it waits for the blocks.
        return (yield from ask(programmer.top_requests(discovery, state))) and landed

    db.installed.turns = db.installed.turns or TurnMemory()
    plan = rounds(view, state.ports, wanted, levels, db.installed.turns, may_clear=may_clear)
    if (this := next(plan, None)) is None:
        return (yield from write())
    while this is not None:
        state.ports[:, this.lids] = this.ports
        if not (yield from write()):
            return False
        clears, this = this.clears, next(plan, None)
        yield RoundEnd(clears, _WAIT_NS if planned and this is not None else 0)
    return True


def _drop_lost_switches(state: Tables, former: Routing, view: Fabric) -> None:
    """Their LIDs would pass for hosts', and paths to switches are not free of cycles. The first round clears them."""
    lost = {switch.address(0).lid for switch in former.fabric.switches if switch.guid not in view.nodes}
    if lost:
        taken = {lid for guid in state.lids for lid in state.lids_at(guid)}
        state.ports[:, [lid for lid in lost - taken if lid < state.ports.shape[1]]] = NO_ROUTE


def _without_newcomers(levels: ServiceLevels | None, in_use: Tables, wanted: Tables) -> ServiceLevels | None:
    """A new port carries nothing until the last round is over. On SL 0 its paths would seem to close a cycle."""
    newcomers = wanted.lids.keys() - in_use.lids.keys()
    if not newcomers:
        return levels
    levels = levels or ServiceLevels({}, np.zeros((0, 0), np.uint8))
    width = levels.levels.shape[1]
    padded = np.pad(levels.levels, ((0, 1), (0, max(0, wanted.ports.shape[1] - width))))
    padded[-1] = padded[:, [lid for guid in newcomers for lid in wanted.lids_at(guid)]] = NO_LANE
    return ServiceLevels(levels.rows | {guid: len(levels.levels) for guid in newcomers}, padded)


def _of_switches(tables: Tables, guids: list[int]) -> Tables:
    ports = tables.ports[[tables.rows[guid] for guid in guids]]
    return attrs.evolve(tables, rows={guid: row for row, guid in enumerate(guids)}, ports=ports)
