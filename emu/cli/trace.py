"""`emu trace`."""

from typing import Any

import click

from emu.cli.options import engine_option, manager_at_option, routing_options
from emu.cli.output import json_option, print_json, print_warnings
from emu.jobs.offline import SCHEMA, traced
from emu.report.audit import print_paths


@click.command("trace")
@click.argument("fabric")
@click.argument("source")
@click.argument("destination")
@click.option("--tables", metavar="FILE|DIR", help="Follow these tables, and not an engine's.")
@engine_option
@routing_options
@manager_at_option
@json_option
def command(fabric: str, source: str, destination: str, as_json: bool, **options: Any) -> int:
    """Print the path from SOURCE to each LID of DESTINATION. Each is NODE[:PORT], by name or GUID."""
    if options.get("tables") is not None and options.get("engine", "auto") not in ("auto", "file"):
        raise click.UsageError("give --tables or --engine, not both")
    routing, paths, caveat = traced(fabric, source, destination, **options)
    print_warnings(routing.warnings)
    if as_json:
        made_by = {"schema": SCHEMA, "engine": routing.engine or None}
        first, *others = (path.to_json(routing.fabric) for path in paths)
        print_json({**made_by, **first, "other_paths": others, "caveat": caveat, "warnings": routing.warnings})
    else:
        print_paths(routing.fabric, paths, caveat)
    return 0 if all(path.delivered for path in paths) else 1
