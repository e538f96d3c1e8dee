"""`emu diff`."""

import click

from emu.cli.output import json_option, print_json, print_warnings
from emu.fabric.diff import diff
from emu.formats.fabrics.load import load_fabric
from emu.report.diff import print_difference

_LINES_OF_EACH_KIND = 20


@click.command("diff")
@click.argument("before")
@click.argument("after")
@click.option("--all", "everything", is_flag=True, help=f"List more than {_LINES_OF_EACH_KIND} changes of each kind.")
@json_option
def command(before: str, after: str, everything: bool, as_json: bool) -> int:
    """Compare two dumps of a fabric: nodes and cables that are missing, new, moved, slower or narrower.

    Nodes are matched by GUID. The exit status is 1 if the two differ.
    """
    if before == after == "-":
        raise click.UsageError("only one of the two can be standard input")
    old, new = load_fabric(before), load_fabric(after)
    warnings = [f"{name}: {text}" for name, fabric in ((before, old), (after, new)) for text in fabric.warnings]
    print_warnings(warnings)
    difference = diff(old, new)
    if as_json:
        print_json({**difference.to_json(), "warnings": warnings})
    else:
        print_difference(difference, None if everything else _LINES_OF_EACH_KIND)
    return 1 if difference else 0
