"""What changed between two dumps of a fabric, or a plan and a dump. LIDs and the order of records do not count.

Cables are compared by the GUIDs and port numbers of their ends. A missing cable and a new one that have enough in
common are reported as one that has moved.

Where GUIDs cannot tell which node is which, as between a plan and the fabric as built, the nodes are matched first.
They are matched by name, in ever looser forms of the name. A node that is still unmatched is then found by following
the cables of its matched neighbours. Each node of the plan takes the GUID of its match, the cables are compared as
above, and the findings are translated back to the plan's own GUIDs and port numbers.
"""

import collections
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any, Literal, NamedTuple

import attrs

from emu.base.errors import UsageError, require_loaded
from emu.fabric.blueprint import stable_guid
from emu.fabric.model import Cable, End, Fabric, Link, Node
from emu.fabric.names import is_from_the_factory, short_name


class Change(NamedTuple):
    before: Cable
    after: Cable


class Plug(NamedTuple):
    """One end of a cable that is not where it was, or where the plan has it. All three are ports of `after`."""

    is_in: End
    belongs_in: End
    other_end: End


@attrs.frozen(repr=False)
class Difference:
    """What `diff` found; true if the fabrics differ. A missing or new node's cables count as missing or new too."""

    before: Fabric
    after: Fabric
    by: Literal["guid", "name"]
    missing_nodes: list[Node]
    new_nodes: list[Node]
    renamed_nodes: list[tuple[Node, Node]]
    missing_cables: list[Cable]
    new_cables: list[Cable]
    moved_cables: list[Change]
    slower_cables: list[Change]
    narrower_cables: list[Change]
    faster_cables: list[Change]
    wider_cables: list[Change]
    plugs: list[Plug]
    """The plugs to move so as to undo `moved_cables`."""

    def counts(self) -> dict[str, int]:
        kinds = [field.name for field in attrs.fields(Difference) if field.name.endswith(("_nodes", "_cables"))]
        return {kind: len(getattr(self, kind)) for kind in kinds}

    def __bool__(self) -> bool:
        return any(self.counts().values())

    def __repr__(self) -> str:
        found = [f"{name}={count}" for name, count in self.counts().items() if count]
        return f"<Difference: {', '.join(found) or 'none'}>"

    def to_json(self) -> dict[str, Any]:
        def changes(pairs: list[Change]) -> list[dict[str, Any]]:
            return [
                {"before": _cable_json(self.before, old), "after": _cable_json(self.after, new)} for old, new in pairs
            ]

        return {
            "schema": 1,
            "same": not self,
            "by": self.by,
            "missing_nodes": [_node_json(node) for node in self.missing_nodes],
            "new_nodes": [_node_json(node) for node in self.new_nodes],
            "renamed_nodes": [{"before": _node_json(old), "after": _node_json(new)} for old, new in self.renamed_nodes],
            "missing_cables": [_cable_json(self.before, cable) for cable in self.missing_cables],
            "new_cables": [_cable_json(self.after, cable) for cable in self.new_cables],
            "moved_cables": changes(self.moved_cables),
            "slower_cables": changes(self.slower_cables),
            "narrower_cables": changes(self.narrower_cables),
            "faster_cables": changes(self.faster_cables),
            "wider_cables": changes(self.wider_cables),
            "plugs": [
                {role: _end_json(self.after, end) for role, end in plug._asdict().items()} for plug in self.plugs
            ],
        }


def diff(before: Fabric, after: Fabric, *, by: Literal["guid", "name"] | None = None) -> Difference:
    """Match the nodes `by` their GUIDs or their names, and compare the cables.

    By default it is by name if either is a plan without GUIDs, or if the two have no GUID in common.
    A cable has moved if it joins the same two nodes by other ports, or if one of its ends stayed in place.
    """
    require_loaded(Fabric, before=before, after=after)
    if by is None:
        have_guids = before.states_guids and after.states_guids and not before.nodes.keys().isdisjoint(after.nodes)
        by = "guid" if have_guids else "name"
    if by not in ("guid", "name"):
        raise UsageError(f'nodes are matched by "guid" or by "name", not by {by!r}')
    return _by_guid(before, after) if by == "guid" else _by_name(before, after)


def _node_json(node: Node) -> dict[str, Any]:
    return {"guid": f"{node.guid:#018x}", "name": node.name, "kind": node.kind.name.lower()}


def _end_json(fabric: Fabric, end: End) -> dict[str, Any]:
    return {**_node_json(fabric.nodes[end.guid]), "port": end.port}


def _cable_json(fabric: Fabric, cable: Cable) -> dict[str, Any]:
    a, b = _end_json(fabric, cable.a), _end_json(fabric, cable.b)
    return {"a": a, "b": b, "width": cable.width, "speed": cable.speed.name}


def _by_guid(before: Fabric, after: Fabric) -> Difference:
    old, new = ({(cable.a, cable.b): cable for cable in fabric.cables()} for fabric in (before, after))
    missing = {ends: old[ends] for ends in sorted(old.keys() - new.keys())}
    added = {ends: new[ends] for ends in sorted(new.keys() - old.keys())}
    shared = before.nodes.keys() & after.nodes.keys()

    signs_of_a_move: list[Callable[[Cable], Iterable[Hashable]]] = [  # the surest first
        lambda cable: [(cable.a, cable.b.guid), (cable.b, cable.a.guid)],  # one end, and the node at the other
        lambda cable: [(cable.a.guid, cable.b.guid)],  # the two nodes
        lambda cable: [end for end in (cable.a, cable.b) if not before.nodes[end.guid].is_switch],  # a host's end
        lambda cable: [cable.a, cable.b],  # either end
    ]
    moved = [change for marks in signs_of_a_move for change in _take_pairs(missing, added, shared, marks)]
    kept = [Change(cable, new[ends]) for ends, cable in old.items() if new.get(ends, cable) != cable] + moved
    pairs = ((node, after.nodes[guid]) for guid, node in before.nodes.items() if guid in shared)
    return Difference(
        before,
        after,
        by="guid",
        missing_nodes=[node for guid, node in before.nodes.items() if guid not in shared],
        new_nodes=[node for guid, node in after.nodes.items() if guid not in shared],
        renamed_nodes=[(was, now) for was, now in pairs if was.name.strip() != now.name.strip()],
        missing_cables=list(missing.values()),
        new_cables=list(added.values()),
        moved_cables=moved,
        slower_cables=[change for change in kept if change.after.speed < change.before.speed],
        narrower_cables=[change for change in kept if change.after.width < change.before.width],
        faster_cables=[change for change in kept if change.after.speed > change.before.speed],
        wider_cables=[change for change in kept if change.after.width > change.before.width],
        plugs=[plug for change in moved for plug in _plugs(change)],
    )


def _plugs(change: Change) -> list[Plug]:
    was, now = (change.before.a, change.before.b), (change.after.a, change.after.b)
    if was[0] == now[1] or was[1] == now[0]:
        now = now[::-1]
    return [Plug(now[side], was[side], now[1 - side]) for side in (0, 1) if now[side] != was[side]]


def _take_pairs(
    missing: dict[tuple[End, End], Cable],
    added: dict[tuple[End, End], Cable],
    shared_guids: set[int],
    marks: Callable[[Cable], Iterable[Hashable]],
) -> list[Change]:
    """Pair off missing and added cables that share one of their `marks`, if their nodes are in both fabrics."""

    def staying(cables: Iterable[Cable]) -> list[Cable]:
        return [cable for cable in cables if cable.a.guid in shared_guids and cable.b.guid in shared_guids]

    candidates = collections.defaultdict(list)
    for cable in staying(added.values()):
        for mark in marks(cable):
            candidates[mark].append((cable.a, cable.b))
    changes = []
    for cable in staying(missing.values()):
        if ends := next((ends for mark in marks(cable) for ends in candidates[mark] if ends in added), None):
            changes.append(Change(missing.pop((cable.a, cable.b)), added.pop(ends)))
    return changes


def _by_name(before: Fabric, after: Fabric) -> Difference:
    """Compare after matching the nodes. Aggregation nodes are left out, as nobody cables them."""
    built = _without_aggregation_nodes(after)
    plan, own_ends = _renumbered(_without_aggregation_nodes(before), built)
    found = _by_guid(plan, built)

    def own_node(guid: int) -> Node:
        return before.nodes[own_ends[End(guid, 0)].guid]

    def own_cable(cable: Cable) -> Cable:
        return attrs.evolve(cable, a=own_ends[cable.a], b=own_ends[cable.b])

    def rated(changes: list[Change]) -> list[Change]:
        return [Change(own_cable(old), new) for old, new in changes if before.states_rates and after.states_rates]

    pairs = ((own_node(guid), after.nodes[guid]) for guid in plan.nodes if guid in built.nodes)
    return Difference(
        before,
        after,
        by="name",
        missing_nodes=[own_node(node.guid) for node in found.missing_nodes],
        new_nodes=[after.nodes[node.guid] for node in found.new_nodes],
        renamed_nodes=[(was, now) for was, now in pairs if was.is_switch and now.is_switch and _names_differ(was, now)],
        missing_cables=[own_cable(cable) for cable in found.missing_cables],
        new_cables=found.new_cables,
        moved_cables=[Change(own_cable(old), new) for old, new in found.moved_cables],
        slower_cables=rated(found.slower_cables),
        narrower_cables=rated(found.narrower_cables),
        faster_cables=rated(found.faster_cables),
        wider_cables=rated(found.wider_cables),
        plugs=found.plugs,
    )


def _without_aggregation_nodes(fabric: Fabric) -> Fabric:
    rest = fabric.copy()
    for host in rest.hosts:
        if host.is_aggregation_node:
            rest.remove(host)
    return rest


def _renumbered(plan: Fabric, built: Fabric) -> tuple[Fabric, dict[End, End]]:
    """The plan with the GUIDs and port numbers of `built`, and a map from each new `End` to the plan's original one.

    The map covers the cabled ports, and port 0 of every node.
    """
    matches = _match_by_names(plan, built)
    for nodes in (plan.switches, plan.hosts):
        matches = _match_by_neighbours(plan, built, matches, nodes)
    ends: dict[End, End] = {}
    taken = set(built.nodes)
    for guid, node in plan.nodes.items():
        new_guid = matches[guid].guid if guid in matches else stable_guid(node.kind, f"{guid:x}", taken)
        taken.add(new_guid)
        for port, number in _port_numbers(node, matches.get(guid)).items():
            ends[End(guid, port)] = End(new_guid, number)
    renumbered = {}
    for guid, node in plan.nodes.items():
        new_guid = ends[End(guid, 0)].guid
        links = {
            ends[End(guid, port)].port: Link(*ends[End(*link[:2])], *link[2:]) for port, link in node.links.items()
        }
        renumbered[new_guid] = attrs.evolve(node, guid=new_guid, links=links)
    return Fabric(renumbered), {theirs: own for own, theirs in ends.items()}


def _match_by_names(plan: Fabric, built: Fabric) -> dict[int, Node]:
    """The built node for each GUID of the plan. Each form of name is tried on the nodes still unmatched."""

    def exact(node: Node) -> str | None:
        return None if node.shares_name else node.name

    def plain(node: Node) -> str | None:
        return None if node.shares_name else _plain_name(node)

    def machine(node: Node) -> str | None:  # a plan may call a machine's only adapter by the machine's name
        return node.machine.casefold() or None

    matches: dict[int, Node] = {}
    for planned_name, built_name in ((exact, exact), (plain, plain), (plain, machine), (machine, plain)):
        found = {node.guid for node in matches.values()}
        ours = _sole_holders((node for node in plan.nodes.values() if node.guid not in matches), planned_name)
        theirs = _sole_holders((node for node in built.nodes.values() if node.guid not in found), built_name)
        matches |= {node.guid: theirs[name] for name, node in ours.items() if name in theirs}
    return matches


def _sole_holders(nodes: Iterable[Node], name_of: Callable[[Node], str | None]) -> dict[str, Node]:
    holders = collections.defaultdict(list)
    for node in nodes:
        holders[name_of(node)].append(node)
    return {name: own[0] for name, own in holders.items() if name is not None and len(own) == 1}


class _Candidate(NamedTuple):
    """The evidence that a planned node and a built one, given by their GUIDs, are the same."""

    planned: int
    built: int
    cables: int
    """How many cables lead to both from the same port of a matched neighbour."""
    same_ports: int
    """How many of those cables also arrive at the same port number on both."""


def _match_by_neighbours(plan: Fabric, built: Fabric, known: dict[int, Node], nodes: list[Node]) -> dict[int, Node]:
    """Extend the `known` matches: each of `nodes` gets the built node that most of its neighbours' cables lead to.

    Each round makes all these matches anew, from the matches of the round before. So if a moved cable has caused a
    wrong match, the switch's other neighbours correct it later. The rounds end when an outcome repeats.
    """
    unmatched = [node for node in nodes if node.guid not in known]
    matches = known
    tried = set()
    while unmatched and (state := tuple((guid, node.guid) for guid, node in sorted(matches.items()))) not in tried:
        tried.add(state)
        candidates = _candidates(plan, built, matches, unmatched)
        ranked = sorted(candidates, key=lambda candidate: (-candidate.cables, -candidate.same_ports))
        matches = known.copy()
        taken = {node.guid for node in known.values()}
        for candidate in ranked:
            if candidate.planned not in matches and candidate.built not in taken:
                matches[candidate.planned] = built.nodes[candidate.built]
                taken.add(candidate.built)
    return matches


def _candidates(plan: Fabric, built: Fabric, matches: dict[int, Node], nodes: list[Node]) -> Iterator[_Candidate]:
    """Pair each of `nodes` with every built node that has a third or more of the same cables to matched nodes."""
    built_ports = {guid: _port_numbers(plan.nodes[guid], match) for guid, match in matches.items()}
    matched = {node.guid for node in matches.values()}
    for node in nodes:
        known = {port: link for port, link in node.links.items() if link.peer_guid in matches}
        arrivals = collections.defaultdict(list)
        for port, link in known.items():
            if there := matches[link.peer_guid].links.get(built_ports[link.peer_guid][link.peer_port]):
                arrivals[there.peer_guid].append((port, there.peer_port))
        for guid, ports in arrivals.items():
            other = built.nodes[guid]
            comparable = min(len(known), sum(link.peer_guid in matched for link in other.links.values()))
            # A switch may have been renamed, but a host with a name of its own is another machine.
            may_be_same = node.is_switch == other.is_switch and (node.is_switch or not _names_differ(node, other))
            if may_be_same and 3 * len(ports) >= comparable:
                numbers = _port_numbers(node, other)
                yield _Candidate(node.guid, guid, len(ports), sum(numbers[own] == theirs for own, theirs in ports))


def _names_differ(node: Node, other: Node) -> bool:
    have_names = not any(each.shares_name or is_from_the_factory(each.name) for each in (node, other))
    return have_names and _plain_name(node) != _plain_name(other)


def _plain_name(node: Node) -> str:
    return " ".join(short_name(node.name).split()).casefold()


def _port_numbers(node: Node, match: Node | None) -> dict[int, int]:
    """The number on `match` of each port of a planned node. It differs only if both nodes have the port's label."""
    numbers = {port: port for port in (0, *node.links)}
    labels = (match and match.port_labels) or {}
    moved = {port: labels.get(label, port) for label, port in (node.port_labels or {}).items() if port in numbers}
    moved = numbers | moved
    return moved if len(set(moved.values())) == len(moved) else numbers
