"""`emu check`."""

import click

from emu.cli.output import json_option, print_json, print_warnings
from emu.emulation.comparison import SCHEMA, subnet_of
from emu.formats.load import load_fabric
from emu.formats.load_tables import load_tables
from emu.report.audit import print_audit
from emu.verify.checker import check


@click.command("check")
@click.argument("source", metavar="FABRIC")
@click.option("--tables", "dump", metavar="FILE|DIR", required=True, help="The tables to audit.")
@click.option("--manager-at", metavar="NODE[:PORT]", help="A port of the subnet to audit, if FABRIC has several.")
@json_option
def command(source: str, dump: str, manager_at: str | None, as_json: bool) -> int:
    """Audit forwarding tables that someone else made.

    The tables are opensm-lfts.dump, opensm.fdbs, or the output of ibroute or dump_fts: one file, or a folder.
    path-sl.dump and opensm-sl2vl.dump are read too if they lie beside the tables.
    """
    fabric = load_fabric(source)
    tables = load_tables(dump, fabric)
    subnet = subnet_of(fabric, manager_at, tables)
    verdict = check(subnet, tables)
    warnings = [*subnet.warnings, *tables.warnings, *verdict.warnings]
    print_warnings(warnings)
    if as_json:
        sizes = {"switches": len(subnet.switches), "hosts": len(subnet.hosts), "links": subnet.cable_count}
        print_json({"schema": SCHEMA, **sizes, **verdict.to_json(), "warnings": warnings})
    else:
        print_audit(subnet, tables, verdict)
    return 0 if verdict.sound else 1
