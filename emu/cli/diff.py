"""`emu diff`."""

from typing import Literal

import click

from emu.cli.output import json_option, node_name_map_option, print_json, print_warnings
from emu.fabric.diff import diff
from emu.fabric.rails import rail_warnings
from emu.formats.fabrics.load import apply_node_names, load_fabric
from emu.report.diff import print_difference

_LINES_OF_EACH_KIND = 20


@click.command("diff")
@click.argument("before")
@click.argument("after")
@click.option(
    "--by", type=click.Choice(["guid", "name"]),
    help="How nodes are matched.  [default: guid, or name if the two have no GUID in common]",
)  # fmt: skip
@click.option("--all", "everything", is_flag=True, help=f"List more than {_LINES_OF_EACH_KIND} changes of each kind.")
@node_name_map_option
@json_option
def command(
    before: str,
    after: str,
    by: Literal["guid", "name"] | None,
    everything: bool,
    node_name_map: str | None,
    as_json: bool,
) -> int:
    """Compare two dumps of a fabric: nodes and cables that are missing, new, moved, slower or narrower.

    BEFORE can be a plan that has no GUIDs, such as a spec or a CSV cabling list.
    The exit status is 1 if the two differ.
    """
    if before == after == "-":
        raise click.UsageError("only one of the two can be standard input")
    old, new = load_fabric(before), load_fabric(after)
    if node_name_map is not None:
        names = apply_node_names(new, node_name_map)
        old.rename(names)  # a plan's GUIDs are not the site's, so only the dump is expected to have some of these
    warnings = [f"{name}: {text}" for name, fabric in ((before, old), (after, new)) for text in fabric.warnings]
    warnings += [f"{after}: {text}" for text in rail_warnings(new)]
    difference = diff(old, new, by=by)
    if by != "name" and old.states_guids and new.states_guids and old.nodes.keys().isdisjoint(new.nodes):
        warnings.append("the two have no GUID in common" + ", so nodes are matched by name" * (by is None))
    print_warnings(warnings)
    if as_json:
        print_json({**difference.to_json(), "warnings": warnings})
    else:
        print_difference(difference, None if everything else _LINES_OF_EACH_KIND)
    return 1 if difference else 0
