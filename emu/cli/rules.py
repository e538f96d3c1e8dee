"""`emu rules`: explain, check or convert an Open MPI HAN rules file."""

import click

from emu.base.files import announce_outputs, write_file
from emu.base.text import counted
from emu.cli.output import json_option, print_json, print_warnings
from emu.collectives.names import COLLECTIVES, LEVELS
from emu.collectives.rules.file import RulesFile, read_rules, with_losses
from emu.collectives.rules.lookup import Lookup
from emu.report.terminal import labelled, print_facts, print_line, print_table

_DIALECTS = "numeric|4.1|5.x"
_OUTCOMES = {
    "reads": "reads it",
    "misreads": "misreads it in silence",
    "rejects": "rejects it, and uses its defaults",
    "crashes": "crashes on it",
}
"""What a release of Open MPI does with a file."""


@click.command("rules")
@click.argument("file")
@click.option("--dialect", metavar=_DIALECTS, help="Read in this dialect, with its quirks.  [default: detect]")
@click.option(
    "--lookup",
    type=(click.Choice(COLLECTIVES), click.Choice(LEVELS), click.IntRange(min=1), click.IntRange(min=0)),
    metavar="COLLECTIVE LEVEL RANKS BYTES",
    help=f"Explain which rule decides this call. LEVEL is {' or '.join(LEVELS)}.",
)
@click.option("--to", "target", metavar=_DIALECTS, help="Convert to this dialect.")
@click.option("--out", metavar="FILE", help="Where --to writes.  [default: standard output]")
@json_option
def rules_command(
    file: str,
    dialect: str | None,
    lookup: tuple[str, str, int, int] | None,
    target: str | None,
    out: str | None,
    as_json: bool,
) -> None:
    """Show the rules in FILE, their faults, and how each Open MPI release would read them."""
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
        _print_lookup(found)
    else:
        _print_rules(read)


def _print_rules(file: RulesFile) -> None:
    rows = [
        [rule.line, *rule.dumped[:-1], rule.component + (f" @{rule.algorithm}" if rule.algorithm else "")]
        for rule in file.rules
    ]
    if rows:
        print_table(["line", "collective", "level", "from ranks", "from bytes", "component"], rows)
        print_line()
    releases = [(f"Open MPI {name}", _OUTCOMES[outcome]) for name, outcome in file.releases.items()]
    print_facts([("read", f"{counted(len(rows), 'rule')} in the {file.dialect} dialect"), *releases])


def _print_lookup(lookup: Lookup) -> None:
    origin = f"line {lookup.rule.line} names {lookup.rule.component}" if lookup.rule else "none"
    print_facts([("component", lookup.component), ("rule", origin), *labelled("because", lookup.steps)])
