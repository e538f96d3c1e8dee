"""Which multicast tables the switches are to hold, for a routing and the groups' members."""

from collections.abc import Collection, Iterator

import attrs

from emu.base.errors import RoutingError
from emu.base.limits import MAX_MULTICAST_GROUPS
from emu.base.text import counted
from emu.fabric.groups import PortsByLid
from emu.fabric.model import End
from emu.manager.configure.blocks import Block, Held
from emu.manager.discovery.survey import SeenNode
from emu.manager.sa.membership import Roster
from emu.manager.settings import ManagerSettings
from emu.routing.contract import Routing
from emu.routing.multicast import Tree, TreeFinder
from emu.routing.registry import route
from emu.wire import multicast
from emu.wire.mad import MULTICAST_FORWARDING_TABLE


class TreePlan:
    def __init__(self, settings: ManagerSettings) -> None:
        self._settings = settings
        self._routing: Routing | None = None
        self._trees: dict[int, Tree] = {}
        """For that routing, by the SL that groups ask for."""
        self._substitute: Routing | None = None
        """The last routing that was made to leave room for the trees."""
        self.tables: dict[int, PortsByLid] = {}
        """By switch GUID."""

    @property
    def is_safe(self) -> bool:
        return all(tree.is_safe for tree in self._trees.values())

    def fit(self, routing: Routing, rosters: Collection[Roster]) -> Routing:
        """Find the trees. Returns the routing to install: another one if this leaves no room for them."""
        levels = sorted({roster.group.service_level for roster in rosters if len(roster.states) > 1})
        if routing is self._routing and self._trees.keys() >= set(levels):
            return routing
        self._routing, self._trees = routing, {}
        if levels:
            finder = TreeFinder(routing, self._settings.routing.max_lanes)
            self._trees = {level: finder.tree(level) for level in levels}
            for other in self._substitutes(routing, finder) if finder.unicast_is_safe and not self.is_safe else ():
                finder = TreeFinder(other, self._settings.routing.max_lanes)
                trees = {level: finder.tree(level) for level in levels}
                if all(tree.is_safe for tree in trees.values()):
                    self._routing, self._trees, self._substitute = other, trees, other
                    other.warnings.append(
                        f"{routing.engine} left no room for a multicast tree without a credit loop,"
                        f" so {other.engine} routed the fabric again, on {counted(other.lanes, 'lane')}"
                    )
                    break
        return self._routing

    def level_for(self, roster: Roster) -> int:
        tree = self._trees.get(roster.group.service_level)
        return roster.service_level if tree is None else tree.service_level

    def lay_out(self, rosters: Collection[Roster]) -> None:
        """After `fit`. A group of one needs no entries."""
        self.tables = {}
        if self._routing is None or not self._trees:
            return
        nodes = self._routing.fabric.nodes
        links = (
            (host.address(port).guid, link) for host in self._routing.fabric.hosts for port, link in host.links.items()
        )
        places = {guid: End(*link[:2]) for guid, link in links if nodes[link.peer_guid].is_switch}
        for roster in rosters:
            if len(attached := [places[guid] for guid in roster.states if guid in places]) > 1:
                for guid, ports in self._trees[roster.group.service_level].ports_joining(attached).items():
                    self.tables.setdefault(guid, {})[roster.lid] = frozenset(ports)

    def blocks(self, switch: SeenNode, held: Held | None) -> Iterator[Block]:
        """All of them; or with `held`, those that may need writing. The first always does, after another manager."""
        assert switch.switch_info is not None
        table = self.tables.get(switch.guid, {})
        count = -(-min(switch.switch_info.multicast_capacity, MAX_MULTICAST_GROUPS) // multicast.GROUPS_PER_BLOCK)
        in_use = {0, *map(multicast.block_of, table)}
        for number in range(count):
            for first_port in multicast.first_ports(switch.node_info.port_count):
                modifier = multicast.masks_modifier(first_port, number)
                if number in in_use:
                    yield Block(
                        0, MULTICAST_FORWARDING_TABLE, modifier, multicast.pack_masks(table, first_port, number)
                    )
                elif held is None or (0, MULTICAST_FORWARDING_TABLE, modifier) in held:
                    yield Block(0, MULTICAST_FORWARDING_TABLE, modifier, bytes(64))

    def _substitutes(self, routing: Routing, finder: TreeFinder) -> Iterator[Routing]:
        """A lane that is left free holds any tree, and up/down routes from one root hold the tree from that root.

        A user's own engine, and given tables, are left as they are.
        """
        engine, options = self._settings.engine, attrs.evolve(self._settings.routing, tables=None)
        if not isinstance(engine, str) or routing.engine == "file":
            return
        fewer = attrs.evolve(options, max_lanes=max(1, options.max_lanes - 1))
        one_root = attrs.evolve(options, roots=(finder.central_switch,))
        for name, chosen, previous in (
            (engine, fewer, self._substitute),
            ("auto", fewer, None),
            ("updn", one_root, None),
        ):
            try:
                yield route(routing.fabric, name, chosen, previous)
            except RoutingError:
                continue
