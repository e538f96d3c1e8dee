"""The multicast manager: it takes joins and leaves, and turns the groups into multicast forwarding tables (MFTs).

All groups that ask for one SL share one spanning tree, which is free of credit loops together with the unicast routes.
A group's entries are the part of that tree which joins its members.

Only the hosts always know which groups they are in. So a port whose memberships the manager may have lost is
sent ClientReregister, and repeats its joins.
"""

from collections.abc import Collection, Iterator, Mapping

import attrs

from emu.base.errors import RoutingError
from emu.base.limits import MAX_MULTICAST_GROUPS, PARTITION_BITS
from emu.base.text import counted
from emu.fabric.groups import PortsByLid
from emu.fabric.model import End, Fabric, Node
from emu.mad.client import Request
from emu.manager.configure.p_keys import PKeyManager
from emu.manager.configure.ports import change_request
from emu.manager.discovery.exploration import Discovery, SeenNode
from emu.manager.multicast_groups import JoiningPort, MulticastGroup, MulticastGroups, RefusedError
from emu.manager.settings import ManagerSettings
from emu.routing.contract import Routing
from emu.routing.multicast import MulticastTree, TreeFinder
from emu.routing.registry import route
from emu.wire import administration, mad, port_info
from emu.wire.multicast import MemberRecord, flip_port
from emu.wire.path_records import Capacity


class MulticastManager:
    """Ports are identified by their port GUIDs throughout."""

    def __init__(self, settings: ManagerSettings) -> None:
        self.groups = MulticastGroups(settings.permanent_groups, settings.subnet_prefix, self._joining_port)
        self.trees = MulticastTrees(settings)
        self._view = Fabric()
        self._p_keys = PKeyManager()
        self._host_ports: dict[int, tuple[SeenNode, int]] = {}
        self._reregistered: set[int] = set()
        """The ports that have been sent ClientReregister since their memberships were last in doubt."""
        self._unconfirmed: set[int] = set()
        """The ports that were sent ClientReregister in this sweep. If a cable has moved, it may have gone astray."""
        self._joiners: set[int] = set()
        """The ports that have ever joined. They are taken to support ClientReregister, whatever their PortInfo says."""

    def take_view(
        self, view: Fabric, discovery: Discovery, p_keys: PKeyManager, readdressed: Collection[int] = ()
    ) -> None:
        """Adopt a new view, and drop the members that are gone from it.

        The `readdressed` nodes are dropped too. They needed a Set of their LIDs, so they have rebooted or had another
        manager.
        """
        self._view = view
        self._p_keys = p_keys
        former_ports = self._host_ports
        self._host_ports = {
            host.address(port).guid: (discovery.nodes[host.guid], port)
            for host in view.hosts
            if host.guid in discovery.nodes  # the first join may come while a sweep has dropped nodes of the last view
            for port in host.links
        }
        trusted = {port_guid for port_guid, (seen, _) in self._host_ports.items() if seen.guid not in readdressed}
        self._reregistered = (self._reregistered & trusted) - self.groups.drop_ports(former_ports.keys() - trusted)
        self._unconfirmed = set()
        infos = (seen.switch_info for seen in discovery.nodes.values())
        self.groups.capacity = min([MAX_MULTICAST_GROUPS, *(info.multicast_capacity for info in infos if info)])

    def answer(self, request: bytes) -> bytes:
        """Act on a Set or a Delete of an MCMemberRecord, and return the response."""
        mask, data = administration.read_query(request)
        act = self.groups.join if mad.read_header(request).method == mad.SET else self.groups.leave
        try:
            record = act(mask, MemberRecord.unpack(data))
        except RefusedError as error:
            return administration.refusal(request, error.status)
        self._joiners.add(record.port_guid)
        return administration.change_response(request, record.pack())

    def plan_trees(self, routing: Routing) -> Routing:
        """Bring the MFTs up to date, and return the unicast routing to install with them."""
        changed, self.groups.changed = self.groups.changed, set()
        routing, laid_out = self.trees.update(routing, self.groups.by_mlid, changed)
        for group in laid_out:
            if group.service_level != (level := self.trees.service_level_of(group)):
                group.service_level = level
                self._reregistered -= group.members.keys()  # they learn the new SL by joining again
        return routing

    def reregister_requests(self, discovery: Discovery) -> Iterator[Request]:
        """Send ClientReregister to each port whose memberships are in doubt."""
        for host in (host for host in self._view.hosts if host.guid in discovery.nodes):
            seen = discovery.nodes[host.guid]
            for port in sorted(host.links):
                guid = host.address(port).guid
                if guid in self._reregistered:
                    continue
                if guid in self._joiners or port_info.can_reregister(seen.port_infos[port]):
                    request = change_request(seen, port, {port_info.CLIENT_REREGISTER: 1})
                    request.on_reply = lambda guid, data: self._unconfirmed.add(guid)
                    request.subject = guid
                    yield request

    def confirm(self) -> None:
        """Call this if no link has changed during the sweep."""
        self._reregistered |= self._unconfirmed

    def rejoin_requests(self, host: Node, seen: SeenNode) -> Iterator[Request]:
        """Have a host repeat its joins, in place of read-back.

        Memberships cannot be read from a host, and a node with a duplicate GUID may have left a group in its name.
        """
        for port in sorted(host.links):
            if host.address(port).guid in self._joiners:
                request = change_request(seen, port, {port_info.CLIENT_REREGISTER: 1})
                request.on_reply = None
                yield request

    def _joining_port(self, port_guid: int) -> JoiningPort | None:
        if port_guid not in self._host_ports:
            return None
        seen, port = self._host_ports[port_guid]
        if port not in seen.port_infos:  # the sweep that is under way has found its cable gone
            return None
        partitions = {key & PARTITION_BITS for key in self._p_keys.keys_of(port_guid)}
        return JoiningPort(partitions, Capacity.of_port(seen.port_infos[port]))


class MulticastTrees:
    """The MFTs that the switches are to hold, for a unicast routing and the groups' members."""

    def __init__(self, settings: ManagerSettings) -> None:
        self._settings = settings
        self.tables: dict[int, PortsByLid] = {}
        """The MFTs, by switch GUID."""
        self.blocks: dict[int, dict[int, bytearray]] = {}
        """The MFTs in wire format: by switch GUID, and then by the modifier of each block in use."""
        self._routing: Routing | None = None
        self._trees: dict[int, MulticastTree] = {}
        """The trees for `_routing`, by the SL that groups ask for."""
        self._substitute: Routing | None = None
        """The last unicast routing that replaced the engine's, because that one allowed no safe tree."""
        self._switches_of: dict[int, Collection[int]] = {}
        """By MLID, the GUIDs of the switches that have an entry for it."""
        self._switch_ports: dict[int, End] = {}
        """By the GUID of a host's port, the switch's port that faces it."""

    @property
    def is_safe(self) -> bool:
        return all(tree.is_safe for tree in self._trees.values())

    def service_level_of(self, group: MulticastGroup) -> int:
        tree = self._trees.get(group.spec.service_level)
        return group.service_level if tree is None else tree.service_level

    def update(
        self, routing: Routing, groups: Mapping[int, MulticastGroup], changed: Collection[int]
    ) -> tuple[Routing, list[MulticastGroup]]:
        """Lay out the groups with the `changed` MLIDs, or all groups if the trees have to be found again.

        Return the unicast routing to install, and the groups that were laid out. The routing is a substitute if every
        tree would close a credit loop with `routing`.
        """
        if routing is not self._routing or not _levels_needing_a_tree(groups, changed) <= self._trees.keys():
            changed = {*groups, *self._switches_of}
            routing = self._routing = self._find_trees(routing, sorted(_levels_needing_a_tree(groups, groups)))
            self._switch_ports = _switch_ports(routing.fabric) if self._trees else {}
        for mlid in changed:
            self._lay_out(mlid, groups.get(mlid))
        return routing, [groups[mlid] for mlid in changed if mlid in groups]

    def _find_trees(self, routing: Routing, levels: list[int]) -> Routing:
        """Find a tree for each SL, and return the routing that they are for."""
        self._trees = {}
        if not levels:
            return routing
        max_lanes = self._settings.routing.max_lanes
        finder = TreeFinder(routing, max_lanes)
        self._trees = {level: finder.tree(level) for level in levels}
        if not finder.unicast_is_safe or self.is_safe:
            return routing
        for other in self._substitutes(routing, finder):
            other_finder = TreeFinder(other, max_lanes)
            trees = {level: other_finder.tree(level) for level in levels}
            if all(tree.is_safe for tree in trees.values()):
                self._trees = trees
                self._substitute = other
                other.warnings.append(
                    f"{routing.engine} left no room for a multicast tree without a credit loop,"
                    f" so {other.engine} routed the fabric again, on {counted(other.lanes, 'lane')}"
                )
                return other
        return routing

    def _substitutes(self, routing: Routing, finder: TreeFinder) -> Iterator[Routing]:
        """Yield other unicast routings, with which a tree may be free of credit loops.

        Any tree is safe on a VL that unicast leaves free. With up/down routes from one root, the tree from that root is
        safe. There is no substitute for a user's own engine, or for given tables.
        """
        engine = self._settings.engine
        if not isinstance(engine, str) or routing.engine == "file":
            return
        options = attrs.evolve(self._settings.routing, tables=None)
        fewer_lanes = attrs.evolve(options, max_lanes=max(1, options.max_lanes - 1))
        one_root = attrs.evolve(options, roots=(finder.central_switch,))
        attempts = (engine, fewer_lanes, self._substitute), ("auto", fewer_lanes, None), ("updn", one_root, None)
        for name, chosen, previous in attempts:
            try:
                yield route(routing.fabric, name, chosen, previous)
            except RoutingError:
                continue

    def _lay_out(self, mlid: int, group: MulticastGroup | None) -> None:
        """Replace the entries for one MLID. A group with fewer than two members needs none."""
        for guid in self._switches_of.pop(mlid, ()):
            for port in self.tables[guid].pop(mlid):
                flip_port(self.blocks[guid], mlid, port)
        if group is None:
            return
        attached = [self._switch_ports[guid] for guid in group.members if guid in self._switch_ports]
        if len(attached) < 2:
            return
        entries = self._trees[group.spec.service_level].ports_joining(attached)
        self._switches_of[mlid] = entries.keys()
        for guid, ports in entries.items():
            self.tables.setdefault(guid, {})[mlid] = frozenset(ports)
            for port in ports:
                flip_port(self.blocks.setdefault(guid, {}), mlid, port)


def _levels_needing_a_tree(groups: Mapping[int, MulticastGroup], mlids: Collection[int]) -> set[int]:
    return {groups[mlid].spec.service_level for mlid in mlids if mlid in groups and len(groups[mlid].members) > 1}


def _switch_ports(fabric: Fabric) -> dict[int, End]:
    links = ((host.address(port).guid, link) for host in fabric.hosts for port, link in host.links.items())
    return {guid: End(*link[:2]) for guid, link in links if fabric.nodes[link.peer_guid].is_switch}
