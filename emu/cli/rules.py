"""`emu rules`: explain, check or convert an Open MPI HAN rules file."""

import click

from emu.base.files import write_file
from emu.base.inputs import announce_outputs
from emu.cli.output import json_option, print_json, print_warnings
from emu.collectives.names import COLLECTIVES, LEVELS
from emu.collectives.rules.file import read_rules, with_losses
from emu.report.rules import print_lookup, print_rules

_DIALECTS = "numeric|4.1|5.x"


@click.command("rules")
@click.argument("file")
@click.option("--dialect", metavar=_DIALECTS, help="Read as this reader would, faults and all.  [default: detect]")
@click.option(
    "--lookup",
    type=(click.Choice(COLLECTIVES), click.Choice(LEVELS), click.IntRange(min=1), click.IntRange(min=0)),
    metavar="COLLECTIVE LEVEL RANKS BYTES",
    help=f"Explain which rule decides this call. LEVEL is one of {', '.join(LEVELS)}.",
)
@click.option("--to", "target", metavar=_DIALECTS, help="Write the rules in this dialect.")
@click.option("--out", metavar="FILE", help="Where --to writes.  [default: standard output]")
@json_option
def command(
    file: str,
    dialect: str | None,
    lookup: tuple[str, str, int, int] | None,
    target: str | None,
    out: str | None,
    as_json: bool,
) -> None:
    """Show the rules in FILE, what is wrong with them, and what each Open MPI release would do with it."""
    if out is not None and target is None:
        raise click.UsageError("--out needs --to")
    prints_text = target is not None and out in (None, "-")
    if prints_text and lookup and not as_json:
        raise click.UsageError("--lookup and --to would share standard output; add --out")
    announce_outputs(None if prints_text else out)
    read = read_rules(file, dialect)
    result = (read if target is None else with_losses(read, target)).to_json()
    if target is not None:
        result["converted"] = read.to_text(target)
        if out is not None and not prints_text:
            write_file(out, [result["converted"]])
    if found := lookup and read.look_up(*lookup):
        result["lookup"] = found.to_json()
    print_warnings(result["warnings"])
    if as_json:
        print_json({"schema": 1, **result})
    elif prints_text:
        click.echo(result["converted"], nl=False)
    elif found:
        print_lookup(found)
    else:
        print_rules(read)
