"""`emu diff`."""

import functools
from typing import Literal

import click

from emu.base.text import counted
from emu.cli.generate import node_name_map_option
from emu.cli.output import json_option, print_json, print_warnings
from emu.fabric.diff import Change, Difference, diff
from emu.fabric.model import Cable, End, Fabric, Node
from emu.fabric.rails import rail_warnings
from emu.formats.fabrics.load import apply_node_names, load_fabric
from emu.report.facts import cable_rate, describe_fabric
from emu.report.terminal import labelled, print_facts, print_verdict

_LINES_OF_EACH_KIND = 20


@click.command("diff")
@click.argument("before")
@click.argument("after")
@click.option(
    "--by", type=click.Choice(["guid", "name"]),
    help="How to match nodes.  [default: guid, or name if no GUID is shared]",
)  # fmt: skip
@click.option("--all", "everything", is_flag=True, help="List every change.")
@node_name_map_option
@json_option
def diff_command(
    before: str,
    after: str,
    by: Literal["guid", "name"] | None,
    everything: bool,
    node_name_map: str | None,
    as_json: bool,
) -> int:
    """List the nodes and cables that are missing, new, moved, slower or narrower.

    BEFORE can be a plan that has no GUIDs, such as a spec or a CSV cabling list.
    The exit status is 1 if the two differ.
    """
    if before == after == "-":
        raise click.UsageError("only one of the two can be standard input")
    old, new = map(load_fabric, (before, after))
    if node_name_map is not None:
        names = apply_node_names(new, node_name_map)
        old.rename(names)  # BEFORE may be a plan without the site's GUIDs, so it gets no warning if none match
    warnings = [f"{name}: {text}" for name, fabric in ((before, old), (after, new)) for text in fabric.warnings]
    warnings += [f"{after}: {text}" for text in rail_warnings(new)]
    difference = diff(old, new, by=by)
    if by != "name" and old.states_guids and new.states_guids and old.nodes.keys().isdisjoint(new.nodes):
        consequence = ", so nodes are matched by name" if by is None else ""
        warnings.append(f"the two have no GUID in common{consequence}")
    print_warnings(warnings)
    if as_json:
        print_json({**difference.to_json(), "warnings": warnings})
    else:
        _print_difference(difference, None if everything else _LINES_OF_EACH_KIND)
    return 1 if difference else 0


def _print_difference(difference: Difference, most: int | None) -> None:
    """Print up to `most` changes of each kind, and then a count of all of them."""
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
    counts = difference.counts()
    found = [counted(count, kind.removesuffix("s").replace("_", " ")) for kind, count in counts.items() if count]
    print_verdict(f"They differ: {', '.join(found)}.", good=False)


def _sections(difference: Difference) -> dict[str, list[str]]:
    old = functools.partial(_cable, difference.before)
    new = functools.partial(_cable, difference.after)
    port = functools.partial(_port, difference.after)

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


def _cable(fabric: Fabric, cable: Cable) -> str:
    return f"{_port(fabric, cable.a)} - {_port(fabric, cable.b)}"


def _port(fabric: Fabric, end: End) -> str:
    """A port's name, with the label on the switch's panel if the dump gives one."""
    labels = fabric.nodes[end.guid].port_labels or {}
    panel = [label for label, port in labels.items() if port == end.port and label != str(port)]
    return fabric.label(end) + (f" [{panel[0]}]" if panel else "")


def _node(node: Node) -> str:
    name = node.name.strip() if node.shares_name else node.label
    return f"{name} ({node.kind.name.lower()} {node.guid:#018x})"
