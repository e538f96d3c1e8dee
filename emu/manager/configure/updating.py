"""Rewriting LFTs that packets are using, without a loop on the way.

Sets land in any order, so during a plain rewrite the fabric holds some mixture of old and new entries. That mixture can
hold a forwarding loop or a credit loop even if neither routing does. An update therefore goes in these steps.

1. If any switch adapts, adaptive routing is turned off everywhere, so that only the LFTs decide (see `port_groups.py`).
2. If the new routes would deadlock on the SLs that hosts use now, the SA first gives out *interim* SLs that are safe on
   both the old routes and the new. The manager waits for the hosts to ask for their paths again.
3. The entries change in *rounds*, which `emu.routing.updates` plans so that every mixture within one round is safe.
   Entries nearest their destination go first. A round is sent only when all Sets of the one before have been answered.
   If no safe order exists, one round *clears* the entries that are left, and the next writes them.
4. New cables are activated after the last round.
5. The SA gives out the new routing's own SLs, by way of further interim ones if a mixture of the two could deadlock.

If a switch does not answer a round, the sweep ends, and the next one plans again from what the switches then hold. If
the same switch fails again, the others go on without it.

An update is *planned* if nothing has broken, as in a drain. There is then no hurry, and a lost packet would be the
manager's doing. So the manager pauses between rounds for packets to leave the old paths, and if SLs are in use it never
clears entries.
"""

from collections.abc import Callable, Iterator, Sequence

import attrs
import numpy as np

from emu.base.limits import NO_ROUTE
from emu.fabric.tables import ServiceLevels, Tables
from emu.mad.client import Request
from emu.manager.batches import InterimPaths, Pause, RoundEnd, Steps
from emu.manager.configure.port_groups import GroupPlan
from emu.manager.database import SubnetDatabase
from emu.manager.discovery.exploration import SeenNode
from emu.routing.contract import Routing
from emu.routing.updates.interim import interim_levels, steps_to_final_levels
from emu.routing.updates.memory import TurnMemory
from emu.routing.updates.rounds import rounds
from emu.routing.updates.turns import NO_LANE

_WAIT_NS = 1_000_000
"""The pause for packets to leave the old paths, which is longer than they take to cross a busy fabric.

Without it a new entry might send a packet back by the port that it came in by, and a switch discards such a packet.
"""


class Update:
    """The change from the `former` routing to that of the database.

    `send` takes a batch of requests, and returns False if the update must stop. The public methods then return False
    too.
    """

    def __init__(
        self, db: SubnetDatabase, former: Routing | None, send: Callable[[Iterator[Request]], Steps[bool]]
    ) -> None:
        assert db.discovered.view is not None and db.discovered.discovery is not None and db.routes.routing is not None
        self._db = db
        self._view = db.discovered.view
        self._discovery = db.discovered.discovery
        self._routing = db.routes.routing
        self._former = former
        self._send = send
        self._is_planned = former is not None and former is not self._routing and former.fabric == self._view
        self._levels: ServiceLevels | None = None
        """The SLs that hosts use during the rounds."""

    def stop_adapting(self, groups: GroupPlan, switches: Sequence[SeenNode]) -> Steps[bool]:
        """Turn adaptive routing off in all switches, unless no route is to change."""
        if not (yield from self._send(groups.info_requests(switches))):
            return False
        if not any(map(groups.is_adapting, switches)):
            return True
        if not (yield from self._send(groups.read_requests(switches))):
            return False
        wanted = self._routing.tables
        has_groups = all(map(groups.is_up_to_date, switches))
        if has_groups and np.array_equal(self._db.programmer.held_ports(wanted), wanted.ports):
            return True
        if not (yield from self._send(groups.disable_requests(switches))):
            return False
        if self._is_planned:
            yield Pause(_WAIT_NS)
        return True

    def write(self) -> Steps[bool]:
        """Bring the LFTs and the SL-to-VL tables to the new routing, round by round."""
        db = self._db
        wanted = self._wanted_tables()
        in_use = (self._former or self._routing).tables
        state = attrs.evolve(wanted, ports=db.programmer.held_ports(wanted))
        self._drop_lost_switches(state)
        levels = self._levels = yield from self._choose_levels(state, in_use, wanted)
        may_clear = bool(in_use.sl_to_vl) == bool(wanted.sl_to_vl) and not (self._is_planned and levels)
        db.turns = db.turns or TurnMemory()
        plan = rounds(self._view, state.ports, wanted, levels, db.turns, may_clear=may_clear)
        if (current := next(plan, None)) is None:
            return (yield from self._write_round(state))
        while current is not None:
            state.ports[:, current.lids] = current.ports
            if not (yield from self._write_round(state)):
                return False
            following = next(plan, None)
            yield RoundEnd(current.clears, _WAIT_NS if self._is_planned and following is not None else 0)
            current = following
        return True

    def approach_final_levels(self) -> Steps[None]:
        """Lead the hosts to SLs from which they can safely change to the routing's own."""
        wanted = self._routing.tables
        if self._levels and wanted.service_levels and self._may_choose_levels(self._wanted_tables()):
            max_lanes = self._db.settings.routing.max_lanes
            for levels in steps_to_final_levels(self._view, wanted, self._levels, max_lanes):
                yield self._given_out(attrs.evolve(wanted, service_levels=levels))

    def _may_choose_levels(self, wanted: Tables) -> bool:
        """Whether hosts have SLs from this manager, and each SL has a lane of its own."""
        if self._former is None or wanted is not self._routing.tables:
            return False
        return not (self._former.tables.sl_to_vl or wanted.sl_to_vl)

    def _given_out(self, tables: Tables) -> InterimPaths:
        return InterimPaths(attrs.evolve(self._routing, tables=tables), _WAIT_NS)

    def _wanted_tables(self) -> Tables:
        """If routing has failed, the old tables stay, less the switches that are gone."""
        tables = self._routing.tables
        if tables.rows.keys() <= self._view.nodes.keys():
            return tables
        guids = [guid for guid in tables.rows if guid in self._view.nodes]
        ports = tables.ports[[tables.rows[guid] for guid in guids]]
        return attrs.evolve(tables, rows={guid: row for row, guid in enumerate(guids)}, ports=ports)

    def _drop_lost_switches(self, state: Tables) -> None:
        """Have the first round clear the entries for the LIDs of switches that are gone.

        The planner would take those LIDs for hosts', and so would count the cycles that paths to switches may hold.
        """
        switches = self._former.fabric.switches if self._former else []
        if lost := {switch.address(0).lid for switch in switches if switch.guid not in self._view.nodes}:
            taken = {lid for guid in state.lids for lid in state.lids_at(guid)}
            state.ports[:, [lid for lid in lost - taken if lid < state.ports.shape[1]]] = NO_ROUTE

    def _choose_levels(self, held: Tables, in_use: Tables, wanted: Tables) -> Steps[ServiceLevels | None]:
        """Return the SLs that hosts will use during the rounds, after giving out interim ones if that helps."""
        if not (in_use.service_levels or wanted.service_levels):
            return None
        levels = _without_newcomers(in_use.service_levels, in_use, wanted)
        if not self._may_choose_levels(wanted):
            return levels
        interim = interim_levels(self._view, held.ports, wanted, levels, self._db.settings.routing.max_lanes)
        if interim is None:
            return levels
        # New ports get no paths yet, as the interim SLs were chosen without them.
        lids = {guid: lid for guid, lid in wanted.lids.items() if guid in in_use.lids}
        interim.rows = {guid: row for guid, row in interim.rows.items() if guid in lids}
        yield self._given_out(attrs.evolve(wanted, lids=lids, service_levels=interim))
        return _without_newcomers(interim, in_use, wanted)

    def _write_round(self, tables: Tables) -> Steps[bool]:
        programmer = self._db.programmer
        has_landed = yield from self._send(programmer.write_requests(self._view, self._discovery, tables, tops=False))
        # Raising LinearFDBTop exposes any stale entries above the old top, so the blocks are written first.
        return (yield from self._send(programmer.top_requests(self._discovery, tables))) and has_landed


def _without_newcomers(levels: ServiceLevels | None, in_use: Tables, wanted: Tables) -> ServiceLevels | None:
    """Put the paths of new ports on no lane. They carry nothing yet, and on SL 0 they would seem to close a cycle."""
    newcomers = wanted.lids.keys() - in_use.lids.keys()
    if not newcomers:
        return levels
    levels = levels or ServiceLevels({}, np.zeros((0, 0), np.uint8))
    width = levels.levels.shape[1]
    padded = np.pad(levels.levels, ((0, 1), (0, max(0, wanted.ports.shape[1] - width))))
    padded[-1] = padded[:, [lid for guid in newcomers for lid in wanted.lids_at(guid)]] = NO_LANE
    return ServiceLevels(levels.rows | {guid: len(levels.levels) for guid in newcomers}, padded)
