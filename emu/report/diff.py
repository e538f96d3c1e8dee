"""The difference between two fabrics, for a terminal."""

from collections.abc import Callable

from emu.base.text import counted
from emu.fabric.diff import Change, Difference
from emu.fabric.model import Cable, End, Fabric, Node
from emu.report.fabric import cable_rate, describe_fabric
from emu.report.terminal import labelled, print_facts, print_verdict


def print_difference(difference: Difference, most: int | None = None) -> None:
    """At most `most` lines of each kind, then a count of everything."""
    facts = []
    for label, lines in _sections(difference).items():
        shown = lines[:most]
        if len(shown) < len(lines):
            shown.append(f"and {len(lines) - len(shown):,} more (--all lists them)")
        facts += labelled(label, shown)
    print_facts(facts)
    if not difference:
        print_verdict(f"The same: {describe_fabric(difference.after)}.", good=True)
        return
    kinds = (name.removesuffix("s").replace("_", " ") for name in difference.counts())
    found = [counted(count, kind) for kind, count in zip(kinds, difference.counts().values(), strict=True) if count]
    print_verdict(f"They differ: {', '.join(found)}.", good=False)


def _sections(difference: Difference) -> dict[str, list[str]]:
    old, new = _cable_namer(difference.before), _cable_namer(difference.after)

    def port(end: End) -> str:
        return _port(difference.after, end)

    def rates(changes: list[Change]) -> list[str]:
        return [f"{new(after)}: was {cable_rate(before)}, now {cable_rate(after)}" for before, after in changes]

    return {
        "missing nodes": [_node(node) for node in difference.missing_nodes],
        "new nodes": [_node(node) for node in difference.new_nodes],
        "renamed nodes": [
            f"{_node(now)}: was {was.label if was.label != now.label else was.name}"
            for was, now in difference.renamed_nodes
        ],
        "missing cables": [old(cable) for cable in difference.missing_cables],
        "new cables": [new(cable) for cable in difference.new_cables],
        "moved cables": [f"was {old(before)}, now {new(after)}" for before, after in difference.moved_cables],
        "plugs to move": [
            f"the plug in {port(plug.is_in)} (from {port(plug.other_end)}) belongs in {port(plug.belongs_in)}"
            for plug in difference.plugs
        ],
        "slower cables": rates(difference.slower_cables),
        "narrower cables": rates(difference.narrower_cables),
        "faster cables": rates(difference.faster_cables),
        "wider cables": rates(difference.wider_cables),
    }


def _cable_namer(fabric: Fabric) -> Callable[[Cable], str]:
    return lambda cable: f"{_port(fabric, cable.a)} - {_port(fabric, cable.b)}"


def _port(fabric: Fabric, end: End) -> str:
    """With the label on the panel, if the dump has one."""
    labels = fabric.nodes[end.guid].port_labels or {}
    panel = [label for label, port in labels.items() if port == end.port and label != str(port)]
    return fabric.label(end) + (f" [{panel[0]}]" if panel else "")


def _node(node: Node) -> str:
    name = node.name.strip() if node.shares_name else node.label
    return f"{name} ({node.kind.name.lower()} {node.guid:#018x})"
