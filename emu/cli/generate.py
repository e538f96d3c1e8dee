"""`emu generate`. It starts quickly, as it loads neither numpy nor the options of a run."""

import sys

import click

from emu.base.files import announce_outputs, write_file
from emu.cli.output import json_option, output_file, print_json, print_warnings
from emu.formats.fabrics import ibnetdiscover
from emu.formats.fabrics.load import load_fabric

node_name_map_option = click.option(
    "--node-name-map", metavar="FILE", help="Names for nodes, by GUID, in the file that infiniband-diags reads."
)


@click.command("generate")
@click.argument("spec")
@click.option("-o", "--out", "path", metavar="FILE", help="Write to this file.")
@node_name_map_option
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
