"""`emu generate` and `emu diff`. They only read and write fabrics, and start without loading the emulation."""

import sys
from typing import Literal

import click

from emu.base.files import write_file
from emu.base.inputs import announce_outputs
from emu.cli.output import json_option, output_file, print_json, print_warnings
from emu.fabric.diff import diff
from emu.fabric.rails import rail_warnings
from emu.formats.fabrics import ibnetdiscover
from emu.formats.fabrics.load import apply_node_names, load_fabric
from emu.report.diff import print_difference

_LINES_OF_EACH_KIND = 20

_node_name_map_option = click.option(
    "--node-name-map", metavar="FILE", help="Names for nodes, by GUID, in the file that infiniband-diags reads."
)


@click.command("generate")
@click.argument("spec")
@click.option("-o", "--out", "path", metavar="FILE", help="Write to this file.")
@_node_name_map_option
@json_option
def generate_command(spec: str, path: str | None, node_name_map: str | None, as_json: bool) -> None:
    """Write a spec, or convert a file, as ibnetdiscover text, which ibsim also loads.

    \b
      torus:5x8x6   mesh:4x4            hosts=N  parallel=N  wrap=1x0
      fattree:radix=36,levels=3         parallel=N
      fattree:down=18x36,up=9           parallel=N
      rails:machines=64                 rails=N  group=N  spines=N  parallel=N
      dragonfly:groups=9                switches=N  hosts=N  parallel=N
      dragonfly+:groups=5               leaves=N  spines=N  hosts=N  parallel=N
      irregular:switches=20             degree=N  hosts=N

    \b
    Options follow after commas, as in torus:6x6,shuffle=ports,seed=3,cut=2. Every shape takes:
      seed=N  cut=CABLES  drop=SWITCHES  shuffle=ports|guids|all  guids=serial|stable  width=4  speed=EDR
    """
    path = output_file(path)
    announce_outputs(path)
    fabric = load_fabric(spec, node_name_map=node_name_map)
    print_warnings(fabric.warnings)
    if path is not None:
        write_file(path, ibnetdiscover.write(fabric))
    if as_json:
        sizes = {"switches": len(fabric.switches), "hosts": len(fabric.hosts), "links": fabric.cable_count}
        text = "".join(ibnetdiscover.write(fabric)) if path is None else None
        print_json({"schema": 1, **sizes, "file": path, "text": text, "warnings": fabric.warnings})
    elif path is None:
        sys.stdout.buffer.writelines(piece.encode() for piece in ibnetdiscover.write(fabric))


@click.command("diff")
@click.argument("before")
@click.argument("after")
@click.option(
    "--by", type=click.Choice(["guid", "name"]),
    help="How to match nodes.  [default: guid, or name if no GUID is shared]",
)  # fmt: skip
@click.option("--all", "everything", is_flag=True, help="List every change.")
@_node_name_map_option
@json_option
def diff_command(
    before: str,
    after: str,
    by: Literal["guid", "name"] | None,
    everything: bool,
    node_name_map: str | None,
    as_json: bool,
) -> int:
    """List the nodes and cables that are missing, new, moved, slower or narrower.

    BEFORE can be a plan that has no GUIDs, such as a spec or a CSV cabling list.
    The exit status is 1 if the two differ.
    """
    if before == after == "-":
        raise click.UsageError("only one of the two can be standard input")
    old, new = map(load_fabric, (before, after))
    if node_name_map is not None:
        names = apply_node_names(new, node_name_map)
        old.rename(names)  # a plan's GUIDs are not the site's, so only the dump is expected to have some of these
    warnings = [f"{name}: {text}" for name, fabric in ((before, old), (after, new)) for text in fabric.warnings]
    warnings += [f"{after}: {text}" for text in rail_warnings(new)]
    difference = diff(old, new, by=by)
    if by != "name" and old.states_guids and new.states_guids and old.nodes.keys().isdisjoint(new.nodes):
        consequence = ", so nodes are matched by name" if by is None else ""
        warnings.append(f"the two have no GUID in common{consequence}")
    print_warnings(warnings)
    if as_json:
        print_json({**difference.to_json(), "warnings": warnings})
    else:
        print_difference(difference, None if everything else _LINES_OF_EACH_KIND)
    return 1 if difference else 0
