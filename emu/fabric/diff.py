"""What changed between two dumps of a fabric. Nodes are matched by GUID; LIDs and the order of records do not count."""

import collections
from collections.abc import Callable, Hashable, Iterable
from typing import Any, NamedTuple

import attrs

from emu.fabric.guards import require_loaded
from emu.fabric.model import Cable, End, Fabric, Node


class Change(NamedTuple):
    before: Cable
    after: Cable


@attrs.frozen(repr=False)
class Difference:
    """True if the fabrics differ. A missing or new node's cables are among the missing or new cables."""

    before: Fabric
    after: Fabric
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

    def counts(self) -> dict[str, int]:
        return {field.name: len(getattr(self, field.name)) for field in attrs.fields(Difference)[2:]}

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
        }


def diff(before: Fabric, after: Fabric) -> Difference:
    """A cable has moved if it joins the same two nodes by other ports, or if one of its ends stayed in place."""
    require_loaded(Fabric, before=before, after=after)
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
    )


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


def _cable(fabric: Fabric, cable: Cable) -> dict[str, Any]:
    a, b = ({**_node(fabric.nodes[end.guid]), "port": end.port} for end in (cable.a, cable.b))
    return {"a": a, "b": b, "width": cable.width, "speed": cable.speed.name}
