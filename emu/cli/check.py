"""`emu check`."""

import click

from emu.cli.options import manager_at_option
from emu.cli.output import json_option, print_json, print_warnings
from emu.jobs.offline import SCHEMA, routed, warnings_of
from emu.report.audit import print_audit
from emu.verify.checker import check


@click.command("check")
@click.argument("source", metavar="FABRIC")
@click.option("--tables", "dump", metavar="FILE|DIR", required=True, help="The tables to audit.")
@manager_at_option
@json_option
def command(source: str, dump: str, manager_at: str | None, as_json: bool) -> int:
    """Audit forwarding tables that someone else made.

    The tables are opensm-lfts.dump, opensm.fdbs, or the output of ibroute or dump_fts: one file, or a folder.
    path-sl.dump and opensm-sl2vl.dump are read too if they lie beside the tables.
    """
    routing = routed(source, tables=dump, manager_at=manager_at)
    subnet = routing.fabric
    verdict = check(subnet, routing.tables)
    warnings = warnings_of(routing, verdict)
    print_warnings(warnings)
    if as_json:
        sizes = {"switches": len(subnet.switches), "hosts": len(subnet.hosts), "links": subnet.cable_count}
        print_json({"schema": SCHEMA, **sizes, **verdict.to_json(), "warnings": warnings})
    else:
        print_audit(subnet, verdict)
    return 0 if verdict.sound else 1
