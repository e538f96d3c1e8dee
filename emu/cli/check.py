"""`emu check`."""

import click

from emu.cli.names import node_name_map_option
from emu.cli.options import manager_at_option
from emu.cli.output import json_option, print_json, print_warnings
from emu.fabric.rails import rail_warnings
from emu.formats.fabrics.load import load_fabric
from emu.formats.folder import is_folder
from emu.jobs.offline import SCHEMA, routed, warnings_of
from emu.report.audit import print_audit
from emu.verify.checker import check


@click.command("check")
@click.argument("source", metavar="FABRIC")
@click.option("--tables", "dump", metavar="FILE|DIR", help="The tables to audit.  [default: FABRIC, if it is a folder]")
@manager_at_option
@node_name_map_option
@json_option
def command(source: str, dump: str | None, manager_at: str | None, node_name_map: str | None, as_json: bool) -> int:
    """Audit forwarding tables that someone else made.

    The tables are opensm-lfts.dump, an .fdbs file, or the output of ibroute or dump_fts: one file, or a folder.
    The files of SLs and lanes that OpenSM or ibdiagnet wrote are read too if they lie beside the tables.
    """
    if dump is None and not is_folder(source):
        raise click.UsageError("give the tables with --tables, or a folder of dumps as FABRIC")
    fabric = load_fabric(source, node_name_map=node_name_map)
    routing = routed(fabric, tables=source if dump is None else dump, manager_at=manager_at)
    subnet = routing.fabric
    verdict = check(subnet, routing.tables)
    warnings = warnings_of(routing, verdict) + rail_warnings(subnet)
    print_warnings(warnings)
    if as_json:
        sizes = {"switches": len(subnet.switches), "hosts": len(subnet.hosts), "links": subnet.cable_count}
        print_json({"schema": SCHEMA, **sizes, **verdict.to_json(), "warnings": warnings})
    else:
        print_audit(subnet, verdict)
    return 0 if verdict.sound else 1
