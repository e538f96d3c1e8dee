"""What changed between two dumps of a fabric, or a plan and a dump. LIDs and the order of records do not count."""

import collections
from collections.abc import Callable, Hashable, Iterable
from typing import Any, Literal, NamedTuple

import attrs

from emu.base.errors import UsageError
from emu.fabric.guards import require_loaded
from emu.fabric.matching import in_terms_of, is_renamed
from emu.fabric.model import Cable, End, Fabric, Node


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
    """True if the fabrics differ. A missing or new node's cables are among the missing or new cables."""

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
    """What to move to undo `moved_cables`."""

    def counts(self) -> dict[str, int]:
        return {field.name: len(getattr(self, field.name)) for field in attrs.fields(Difference)[3:-1]}

    def __bool__(self) -> bool:
        return any(self.counts().values())

    def __repr__(self) -> str:
        found = [f"{name}={count}" for name, count in self.counts().items() if count]
        return f"<Difference: {', '.join(found) or 'none'}>"

    def to_json(self) -> dict[str, Any]:
        def changes(pairs: list[Change]) -> list[dict[str, Any]]:
            return [{"before": _cable(self.before, old), "after": _cable(self.after, new)} for old, new in pairs]

        return {
            "schema": 1,
            "same": not self,
            "by": self.by,
            "missing_nodes": [_node(node) for node in self.missing_nodes],
            "new_nodes": [_node(node) for node in self.new_nodes],
            "renamed_nodes": [{"before": _node(old), "after": _node(new)} for old, new in self.renamed_nodes],
            "missing_cables": [_cable(self.before, cable) for cable in self.missing_cables],
            "new_cables": [_cable(self.after, cable) for cable in self.new_cables],
            "moved_cables": changes(self.moved_cables),
            "slower_cables": changes(self.slower_cables),
            "narrower_cables": changes(self.narrower_cables),
            "faster_cables": changes(self.faster_cables),
            "wider_cables": changes(self.wider_cables),
            "plugs": [{role: _end(self.after, end) for role, end in plug._asdict().items()} for plug in self.plugs],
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


def _by_name(before: Fabric, after: Fabric) -> Difference:
    """Aggregation nodes are left out, as nobody cables them."""
    floor = _without_aggregation_nodes(after)
    plan, own_ends = in_terms_of(_without_aggregation_nodes(before), floor)
    found = _by_guid(plan, floor)

    def own(cable: Cable) -> Cable:
        return attrs.evolve(cable, a=own_ends[cable.a], b=own_ends[cable.b])

    def rated(changes: list[Change]) -> list[Change]:
        return [Change(own(old), new) for old, new in changes if before.states_rates and after.states_rates]

    def planned(guid: int) -> Node:
        return before.nodes[own_ends[End(guid, 0)].guid]

    pairs = ((planned(guid), after.nodes[guid]) for guid in plan.nodes if guid in floor.nodes)
    return Difference(
        before,
        after,
        by="name",
        missing_nodes=[planned(node.guid) for node in found.missing_nodes],
        new_nodes=[after.nodes[node.guid] for node in found.new_nodes],
        renamed_nodes=[(was, now) for was, now in pairs if is_renamed(was, now)],
        missing_cables=[own(cable) for cable in found.missing_cables],
        new_cables=found.new_cables,
        moved_cables=[Change(own(old), new) for old, new in found.moved_cables],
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


def _by_guid(before: Fabric, after: Fabric) -> Difference:
    old, new = ({(cable.a, cable.b): cable for cable in fabric.cables()} for fabric in (before, after))
    missing = {ends: old[ends] for ends in sorted(old.keys() - new.keys())}
    added = {ends: new[ends] for ends in sorted(new.keys() - old.keys())}
    shared = before.nodes.keys() & after.nodes.keys()

    def host_ends(cable: Cable) -> list[End]:
        return [end for end in (cable.a, cable.b) if not before.nodes[end.guid].is_switch]

    moved = [
        change
        for marks in (_nodes_and_an_end, _nodes, host_ends, _ends)  # the surest sign of a move first
        for change in _take_pairs(missing, added, shared, marks)
    ]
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
    """Take out each missing cable that shares a mark with a new one, among the cables whose nodes both stayed."""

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


def _ends(cable: Cable) -> list[Hashable]:
    return [cable.a, cable.b]


def _nodes(cable: Cable) -> list[Hashable]:
    return [(cable.a.guid, cable.b.guid)]


def _nodes_and_an_end(cable: Cable) -> list[Hashable]:
    return [(cable.a, cable.b.guid), (cable.b, cable.a.guid)]


def _node(node: Node) -> dict[str, Any]:
    return {"guid": f"{node.guid:#018x}", "name": node.name, "kind": node.kind.name.lower()}


def _end(fabric: Fabric, end: End) -> dict[str, Any]:
    return {**_node(fabric.nodes[end.guid]), "port": end.port}


def _cable(fabric: Fabric, cable: Cable) -> dict[str, Any]:
    a, b = _end(fabric, cable.a), _end(fabric, cable.b)
    return {"a": a, "b": b, "width": cable.width, "speed": cable.speed.name}
