"""`emu check`."""

import click

from emu.cli.options import manager_at_option
from emu.cli.output import json_option, node_name_map_option, print_json, print_warnings
from emu.fabric.model import Fabric
from emu.fabric.rails import rail_warnings
from emu.formats.fabrics.load import load_fabric
from emu.formats.folder import is_folder
from emu.formats.tables.load import NoTablesError, holds_a_dump, load_tables
from emu.formats.tables.port_groups import doubted
from emu.jobs.offline import SCHEMA, routed, warnings_of
from emu.report.audit import print_audit
from emu.scenario.config.site import read_site
from emu.verify.checker import check


@click.command("check")
@click.argument("source", metavar="FABRIC")
@click.option("--tables", "dump", metavar="FILE|DIR", help="The tables to audit.  [default: FABRIC, if it is a folder]")
@click.option("--config", "-F", metavar="FILE", help="The site's opensm.conf, which tells whether its switches adapt.")
@manager_at_option
@node_name_map_option
@json_option
def command(
    source: str, dump: str | None, config: str | None, manager_at: str | None, node_name_map: str | None, as_json: bool
) -> int:
    """Audit a site's forwarding tables or, without them, its cabling.

    The tables are opensm-lfts.dump, an .fdbs or .far file, or the output of ibroute or dump_fts: one file, or a folder.
    The files of SLs, lanes and port groups that OpenSM or ibdiagnet wrote are read too if they lie beside the tables.
    The exit status is 1 if the tables are not sound, or if an audit of the cabling finds a fault.
    """
    fabric = load_fabric(source, node_name_map=node_name_map)
    if dump is None and not is_folder(source):
        return _check_cabling(fabric, manager_at, as_json)
    try:
        tables = load_tables(source if dump is None else dump, fabric)
    except NoTablesError:
        if dump is not None or holds_a_dump(source):
            raise
        fabric.warnings.append(f"{source} holds no forwarding tables, so only the cabling is audited")
        return _check_cabling(fabric, manager_at, as_json)
    tables = doubted(tables, read_site(config, {}).adaptive_sign if config else None)
    routing = routed(fabric, tables=tables, manager_at=manager_at)
    routing.warnings += tables.warnings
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


def _check_cabling(fabric: Fabric, manager_at: str | None, as_json: bool) -> int:
    # These load networkx, which would double the start-up time of a check of tables.
    from emu.jobs.cabling import audit_cabling  # noqa: PLC0415 - it takes 137 ms
    from emu.report.audit import print_cabling  # noqa: PLC0415 - it takes 141 ms

    audit = audit_cabling(fabric, manager_at)
    print_warnings(audit.fabric.warnings)
    if as_json:
        print_json(audit.to_json())
    else:
        print_cabling(audit)
    return 1 if audit.faults else 0
