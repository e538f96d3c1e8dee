"""Which multicast tables the switches are to hold, for a routing and the groups' members."""

from collections.abc import Collection, Iterator, Mapping

import attrs

from emu.base.errors import RoutingError
from emu.base.text import counted
from emu.fabric.groups import PortsByLid
from emu.fabric.model import End, Fabric
from emu.manager.sa.membership import Roster
from emu.manager.settings import ManagerSettings
from emu.routing.contract import Routing
from emu.routing.multicast import Tree, TreeFinder
from emu.routing.registry import route
from emu.wire import multicast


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
        self.blocks: dict[int, dict[int, bytearray]] = {}
        """The same as the switches hold it: by switch GUID, and then by the modifier of each block in use."""
        self._switches_of: dict[int, Collection[int]] = {}
        """By multicast LID, the GUIDs of the switches that have an entry for it."""
        self._attachments: dict[int, End] = {}
        """By the GUID of a host's port, the switch's port that faces it."""

    @property
    def is_safe(self) -> bool:
        return all(tree.is_safe for tree in self._trees.values())

    def update(
        self, routing: Routing, rosters: Mapping[int, Roster], changed: Collection[int]
    ) -> tuple[Routing, list[Roster]]:
        """Lay out the groups with the `changed` LIDs, or all of them if the trees have to be found again.

        Returns the routing to install, which is another one if this leaves no room for the trees, and those groups.
        """
        if routing is not self._routing or not _levels(rosters, changed) <= self._trees.keys():
            changed = {*rosters, *self._switches_of}
            routing = self._find_trees(routing, sorted(_levels(rosters, rosters)))
            self._attachments = _attachments(routing.fabric) if self._trees else {}
        for lid in changed:
            self._lay_out(lid, rosters.get(lid))
        return routing, [rosters[lid] for lid in changed if lid in rosters]

    def _find_trees(self, routing: Routing, levels: list[int]) -> Routing:
        self._routing = routing
        self._trees = {}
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

    def _lay_out(self, lid: int, roster: Roster | None) -> None:
        """A group of one needs no entries."""
        entries: dict[int, set[int]] = {}
        if roster is not None:
            attached = [self._attachments[guid] for guid in roster.states if guid in self._attachments]
            if len(attached) > 1:
                entries = self._trees[roster.group.service_level].ports_joining(attached)
        for guid in self._switches_of.pop(lid, ()):
            for port in self.tables[guid].pop(lid):
                multicast.flip_port(self.blocks[guid], lid, port)
        for guid, ports in entries.items():
            self.tables.setdefault(guid, {})[lid] = frozenset(ports)
            for port in ports:
                multicast.flip_port(self.blocks.setdefault(guid, {}), lid, port)
        if entries:
            self._switches_of[lid] = entries.keys()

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


def _levels(rosters: Mapping[int, Roster], lids: Collection[int]) -> set[int]:
    """The SLs that are asked for by those of these groups that need a tree."""
    return {rosters[lid].group.service_level for lid in lids if lid in rosters and len(rosters[lid].states) > 1}


def _attachments(fabric: Fabric) -> dict[int, End]:
    links = ((host.address(port).guid, link) for host in fabric.hosts for port, link in host.links.items())
    return {guid: End(*link[:2]) for guid, link in links if fabric.nodes[link.peer_guid].is_switch}
