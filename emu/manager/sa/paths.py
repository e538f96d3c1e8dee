"""The paths that answer a query, from the routing that the manager has installed."""

import itertools
from collections.abc import Callable, Collection, Iterator, Mapping

from emu.base.limits import MAX_DIRECTED_HOPS
from emu.fabric.model import Link, Node
from emu.routing.contract import Routing
from emu.wire.path_records import PathRecord, PathWish, pack_path

_MOST_PAIRS_TRIED = 20_000
"""An answer holds three records. A query that no pair fits must not make the manager try millions."""
_NO_CABLE = Link(0, 0)


class _Ports(Mapping[int, tuple[Node, int]]):
    """By LID. Few are asked for, and most are where they were under the routing before."""

    def __init__(self, routing: Routing, earlier: "_Ports | None") -> None:
        self._routing, self._is_listed = routing, False
        self._places: dict[int, tuple[int, int]] = earlier._places if earlier is not None else {}
        self._found: dict[int, tuple[Node, int]] = {}

    def __getitem__(self, lid: int) -> tuple[Node, int]:
        if lid not in self._found:
            self._found[lid] = self._find(lid)
        return self._found[lid]

    def _find(self, lid: int) -> tuple[Node, int]:
        guid, port = self._places.get(lid, (0, 0))
        node = self._routing.fabric.nodes.get(guid)
        is_end_port = node is not None and (not port if node.is_switch else port in node.links)
        if node is None or not is_end_port or lid not in self._routing.tables.lids_at(node.address(port).guid):
            guid, port = self._all()[lid]
        return self._routing.fabric.nodes[guid], port

    def __contains__(self, lid: object) -> bool:
        return lid in self._places if self._is_listed else super().__contains__(lid)

    def __iter__(self) -> Iterator[int]:
        return iter(self._all())

    def __len__(self) -> int:
        return len(self._all())

    def _all(self) -> dict[int, tuple[int, int]]:
        if not self._is_listed:
            ends, lids_at, self._is_listed = self._routing.fabric.end_ports(), self._routing.tables.lids_at, True
            self._places = {lid: (node.guid, port) for node, port in ends for lid in lids_at(node.address(port).guid)}
        return self._places


class Paths:
    def __init__(
        self, routing: Routing, key_between: Callable[[int, int, int | None], int | None], earlier: "Paths | None"
    ) -> None:
        self.routing, self._key_between = routing, key_between
        self._ports: _Ports = _Ports(routing, earlier._ports if earlier else None)

    def select(self, wish: PathWish, usual_source_lid: int | None) -> Iterator[bytes]:
        """The records that fit. An end that the query leaves open is every port, or `usual_source_lid`."""
        ends = wish.ends
        sources = self._lids(ends.source_lid, ends.source_guid, usual_source_lid)
        if (
            not ends.source_lid and len(sources) > 1
        ):  # a path depends on the destination's LID alone, so one record for each will do
            sources = [lid for lid in sources if self._ports[lid][0].address(self._ports[lid][1]).lid == lid] or sources
        destinations = self._lids(ends.destination_lid, ends.destination_guid, None)
        for from_lid, to_lid in itertools.islice(itertools.product(sources, destinations), _MOST_PAIRS_TRIED):
            if (record := self._record(wish, from_lid, to_lid)) is not None:
                yield record

    def _lids(self, lid: int, guid: int, usual: int | None) -> Collection[int]:
        if not (lid or guid or usual):
            return sorted(self._ports)
        found = self.routing.tables.lids_at(guid) if guid else [lid or usual or 0]
        return [each for each in found if each in self._ports and lid in (0, each)]

    def _record(self, wish: PathWish, from_lid: int, to_lid: int) -> bytes | None:
        tables = self.routing.tables
        from_guid, to_guid = (node.address(port).guid for node, port in (self._ports[from_lid], self._ports[to_lid]))
        if (key := self._key_between(from_guid, to_guid, wish.partition_key)) is None:
            return None
        level, level_back = tables.level(from_guid, to_lid), tables.level(to_guid, from_lid)
        if tables.service_levels is None:  # the routes need no SL of their own, so any is safe
            level = level_back = wish.service_level or 0
        if wish.service_level not in (None, level) or (wish.reversible and level != level_back):
            return None
        if (rate_mbps := self._slowest_link_mbps(from_lid, to_lid)) is None:
            return None
        path = PathRecord(from_guid, to_guid, from_lid, to_lid, level, key)
        return pack_path(path, rate_mbps, level == level_back, wish)

    def _slowest_link_mbps(self, from_lid: int, to_lid: int) -> int | None:
        """None if the tables hold no such path."""
        routing, (node, port) = self.routing, self._ports[from_lid]
        goal, goal_port = self._ports[to_lid]
        if node is goal and port == goal_port:
            return _own_rate_mbps(node, port)
        rates = []
        for hops in range(2 * MAX_DIRECTED_HOPS + 2):
            link = node.links.get(routing.tables.port(node.guid, to_lid) if node.is_switch else port)
            if link is None or (hops and not node.is_switch):
                break
            rates.append(link.width * link.speed)
            node, port = routing.fabric.nodes[link.peer_guid], link.peer_port
            if node is goal and (node.is_switch or port == goal_port):
                return min(rates)
        return None


def _own_rate_mbps(node: Node, port: int) -> int:
    """Port 0 of a switch has no cable, and reports the rate of the first port that has."""
    link = node.links.get(port or min(node.links, default=0), _NO_CABLE)
    return link.width * link.speed
