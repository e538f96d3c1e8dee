"""`emu collective`."""

from typing import Any

import click

from emu.base.inputs import announce_outputs
from emu.cli.options import capture_options, command_argument, job_failure_options, run_options, seed_option
from emu.cli.output import json_option, print_json, print_warnings
from emu.collectives.names import COMPONENTS, DEFAULT_MESSAGE_BYTES, DEFAULT_SEGMENT_BYTES, EMULATED
from emu.report.terminal import progress_bar

_COUNT = click.IntRange(1)


@click.command("collective", epilog=f"NAME is one of {', '.join(EMULATED)}.")
@click.argument("fabric")
@click.argument("name", type=click.Choice([*EMULATED, "all-to-all"]), metavar="NAME")
@command_argument
@click.option(
    "--bytes", "sizes", type=click.IntRange(0), multiple=True, metavar="N",
    help=f"Message size; one block for gather, scatter, allgather and alltoall. May be repeated.  "
    f"[default: {DEFAULT_MESSAGE_BYTES}]",
)  # fmt: skip
@click.option("--sweep", type=(int, int), metavar="LEAST MOST", help="Run at sizes that double from LEAST to MOST.")
@click.option("--ranks-per-host", type=_COUNT, default=2, show_default=True, metavar="N", help="Ranks on each host.")
@click.option("--hosts", type=_COUNT, metavar="N", help="Use only the first N hosts.")
@click.option("--root", type=click.IntRange(0), default=0, metavar="RANK", help="The root, where there is one.")
@click.option(
    "--op", default="sum", metavar="NAME", help="The reduction: sum, prod, min, max, band, bor, bxor or first."
)
@click.option("--rules", metavar="FILE", help="A HAN rules file.")
@click.option("--dialect", metavar="numeric|4.1|5.x", help="Read the rules as this reader would.  [default: detect]")
@click.option("--fall-back", is_flag=True, help="Use the defaults if the rules cannot be read, as Open MPI does.")
@click.option(
    "--component", "components", type=click.Choice(COMPONENTS), multiple=True,
    help="Overrule the rules at the global level. May be repeated.",
)  # fmt: skip
@click.option("--compare", is_flag=True, help="Run with every component that can serve the collective.")
@click.option(
    "--segment-bytes", type=_COUNT, default=DEFAULT_SEGMENT_BYTES, show_default=True, metavar="N",
    help="Size of a segment in han's pipelines.",
)  # fmt: skip
@click.option("--nodes", metavar="HOSTLIST", help="Use every adapter of these machines, such as node-[01-64].")
@job_failure_options
@run_options
@seed_option
@capture_options
@json_option
def command(
    fabric: str,
    name: str,
    sizes: tuple[int, ...],
    sweep: tuple[int, int] | None,
    components: tuple[str, ...],
    compare: bool,
    as_json: bool,
    **options: Any,
) -> int:
    """Run a collective on the hosts of FABRIC, check it against numpy, and show the choices and the virtual time."""
    from emu.collectives.job import doubling_sizes, rivals, run_collective  # noqa: PLC0415 - it takes 50 ms
    from emu.report.collective import print_collective  # noqa: PLC0415 - it takes 50 ms

    announce_outputs(options["pcap"], options["timeline"])
    name = name.replace("-", "")  # `traffic` spells all-to-all that way
    every_size = [*sizes, *(doubling_sizes(*sweep) if sweep else ())] or [DEFAULT_MESSAGE_BYTES]
    every_component = list(dict.fromkeys([*components, *(rivals(name) if compare else ())]))
    with progress_bar() as progress:
        report = run_collective(
            fabric, name, sizes=every_size, components=every_component or [None], progress=progress, **options
        )
    print_warnings(report.warnings)
    if as_json:
        print_json(report.to_json())
    else:
        print_collective(report)
    return 0 if report.sound else 1
