"""`emu check`, `emu trace` and `emu compare`, which judge tables without running an emulation."""

from typing import Any

import click

from emu.cli.options import EngineChoice, count_option, routing_options, run_option, seed_option
from emu.cli.output import json_option, print_json, print_warnings
from emu.fabric.model import Fabric
from emu.fabric.rails import rail_warnings
from emu.formats.fabrics.load import load_fabric
from emu.formats.folder import is_folder
from emu.formats.tables.load import NoTablesError, holds_a_dump, load_tables
from emu.formats.tables.port_groups import with_unknown_groups
from emu.jobs.compare import Scored, compare
from emu.jobs.offline import SCHEMA, routed, traced, warnings_of
from emu.report.audit import print_audit, print_cabling, print_comparison, print_paths
from emu.report.terminal import progress_bar
from emu.routing.registry import ENGINES
from emu.scenario.config.site import read_site
from emu.verify.checker import check
from emu.verify.permutations import DEFAULT_SAMPLES


@click.command("check")
@click.argument("source", metavar="FABRIC")
@click.option("--tables", "dump", metavar="FILE|DIR", help="The tables to audit.  [default: FABRIC, if it is a folder]")
@click.option("--config", "-F", metavar="FILE", help="The site's opensm.conf, to tell if its routing is adaptive.")
@run_option("manager_at")
@run_option("node_name_map")
@json_option
def check_command(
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
    tables = with_unknown_groups(tables, read_site(config, {}).adaptive_sign if config else None)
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
        print_audit(verdict)
    return 0 if verdict.sound else 1


def _check_cabling(fabric: Fabric, manager_at: str | None, as_json: bool) -> int:
    from emu.jobs.cabling import audit_cabling  # noqa: PLC0415 - importing it takes 137 ms, for networkx

    audit = audit_cabling(fabric, manager_at)
    print_warnings(audit.fabric.warnings)
    if as_json:
        print_json(audit.to_json())
    else:
        print_cabling(audit)
    return 1 if audit.faults else 0


@click.command("trace")
@click.argument("fabric")
@click.argument("source")
@click.argument("destination")
@click.option("--tables", metavar="FILE|DIR", help="Follow these tables instead of routing.")
@run_option("engine")
@routing_options()
@json_option
def trace_command(fabric: str, source: str, destination: str, as_json: bool, **options: Any) -> int:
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


@click.command("compare")
@click.argument("fabric")
@click.option(
    "-R", "--engine", "engines", type=EngineChoice([name for name in ENGINES if name != "file"]), multiple=True,
    help="An engine, or your own as FILE.py:FUNCTION. Repeatable.",
)  # fmt: skip
@click.option("--tables", "dumps", multiple=True, metavar="FILE|DIR", help="Dumped tables. Repeatable.")
@count_option("--samples", "Random permutations for the bandwidth.", most=100_000, default=DEFAULT_SAMPLES)
@routing_options()
@seed_option
@json_option
def compare_command(fabric: str, as_json: bool, **options: Any) -> int:
    """Compare routings of FABRIC by lanes, hops, load and bandwidth.

    Tables come first, then engines; entries are compared with the first row's. With no --engine and no --tables it
    compares auto, minhop, updn and dfsssp. The exit status is 0 only if every row is sound.
    """
    with progress_bar() as progress:
        comparison = compare(fabric, progress=progress, **options)
    print_warnings(comparison.warnings)
    for row in comparison.rows:
        if isinstance(row, Scored):
            print_warnings(f"{row.name}: {warning}" if row.engine else warning for warning in row.warnings)
    if as_json:
        print_json(comparison.to_json())
    else:
        print_comparison(comparison)
    return 0 if comparison.sound else 1
