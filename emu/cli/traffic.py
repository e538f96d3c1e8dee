"""`emu traffic` and `emu collective`, which send data between the hosts."""

from typing import Any

import click

from emu.base.files import announce_outputs
from emu.cli.options import capture_options, command_argument, count_option, events_option, run_options, seed_option
from emu.cli.output import event_stream, json_option, output_file, print_json, print_warnings
from emu.collectives.names import COMPONENTS, DEFAULT_MESSAGE_BYTES, DEFAULT_SEGMENT_BYTES, EMULATED
from emu.report.terminal import progress_bar
from emu.report.traffic import print_collective, print_traffic

_cut_option = click.option("--cut", multiple=True, metavar="NODE:PORT", help="Rerun with this cable cut. Repeatable.")
_fail_option = click.option("--fail", multiple=True, metavar="NODE", help="Rerun with this node down. Repeatable.")


@click.command("traffic")
@click.argument("fabric")
@command_argument
@click.option(
    "--pattern", type=click.Choice(["shift", "permutation", "all-to-all", "incast", "ring"]), default="shift",
    show_default=True, help="Who sends to whom.",
)  # fmt: skip
@count_option("--bytes message_bytes", "Message size.", least=0, default=65536)
@count_option("--messages", "Messages per pair.  [default: 4, or for shift and ring enough to fill the links]")
@count_option("--shifts", "Distances that shift tries.  [default: all, or 8 past 64 hosts]")
@click.option(
    "--model", type=click.Choice(["packet", "flow"]), default="packet", show_default=True,
    help="Send every packet, or compute fair rates, which are an upper bound.",
)  # fmt: skip
@click.option("--host", "hosts", multiple=True, metavar="NODE[:PORT]", help="Use only these hosts, in this order.")
@click.option("--nodes", multiple=True, metavar="HOSTLIST", help="A job's machines, as node-[01-64]. Repeatable.")
@count_option("--sl", "The SL of each job in turn.  [default: the path record's]", least=0, most=15, multiple=True)
@_cut_option
@_fail_option
@run_options()
@seed_option
@capture_options
@events_option
@json_option
def traffic_command(fabric: str, hosts: tuple[str, ...], events: str | None, as_json: bool, **options: Any) -> int:
    """Send a pattern of RxD messages between the hosts of FABRIC, and check every payload.

    The exit status is 1 if a send failed, a message was not delivered exactly once, the fabric deadlocked, or a
    job lost an adapter or cannot use its SL.
    """
    announce_outputs(output_file(events), options["pcap"], options["timeline"])
    with progress_bar() as progress, event_stream(events, as_json) as on_event:
        from emu.jobs.traffic import run_pattern  # noqa: PLC0415 - importing it takes 14 ms

        outcome = run_pattern(fabric, hosts=hosts or None, progress=progress, on_event=on_event, **options)
    print_warnings(outcome.warnings)
    if as_json:
        print_json(outcome.to_json())
    else:
        print_traffic(outcome)
    return 0 if outcome.sound else 1


@click.command("collective", epilog=f"NAME is one of {', '.join(EMULATED)}.")
@click.argument("fabric")
@click.argument("name", type=click.Choice([*EMULATED, "all-to-all"]), metavar="NAME")
@command_argument
@count_option(
    "--bytes sizes", f"Size of the message, or of each rank's block. Repeatable.  [default: {DEFAULT_MESSAGE_BYTES}]",
    least=0, multiple=True,
)  # fmt: skip
@click.option("--sweep", type=(int, int), metavar="LEAST MOST", help="Run at sizes that double from LEAST to MOST.")
@count_option("--ranks-per-host", "Ranks on each host.", default=2)
@count_option("--hosts", "Use only the first N hosts.")
@count_option("--root", "The root's rank.", least=0, default=0, metavar="RANK")
@click.option("--op", default="sum", metavar="NAME", help="Reduce by sum, prod, min, max, band, bor, bxor or first.")
@click.option("--rules", metavar="FILE", help="A HAN rules file.")
@click.option("--dialect", metavar="numeric|4.1|5.x", help="Read the rules in this dialect.  [default: detect]")
@click.option("--fall-back", is_flag=True, help="Ignore rules that cannot be read, as Open MPI does.")
@click.option(
    "--component", "components", type=click.Choice(COMPONENTS), multiple=True,
    help="Override the rules at the global level. Repeatable.",
)  # fmt: skip
@click.option("--compare", is_flag=True, help="Run with every component that has the collective.")
@count_option("--segment-bytes", "Segment size of han's pipelines.", default=DEFAULT_SEGMENT_BYTES)
@click.option("--nodes", metavar="HOSTLIST", help="The job's machines, as node-[01-64].")
@_cut_option
@_fail_option
@run_options()
@seed_option
@capture_options
@json_option
def collective_command(fabric: str, name: str, as_json: bool, **options: Any) -> int:
    """Run a collective on the hosts of FABRIC, time it, and check its result against numpy."""
    from emu.collectives.job import doubling_sizes, rivals, run_collective  # noqa: PLC0415 - importing it takes 50 ms

    announce_outputs(options["pcap"], options["timeline"])
    name = name.replace("-", "")  # `traffic` spells all-to-all that way
    if sweep := options.pop("sweep"):
        options["sizes"] += tuple(doubling_sizes(*sweep))
    if options.pop("compare"):
        options["components"] += tuple(rivals(name))
    options["sizes"] = list(options["sizes"]) or [DEFAULT_MESSAGE_BYTES]
    options["components"] = list(dict.fromkeys(options["components"])) or [None]
    with progress_bar() as progress:
        report = run_collective(fabric, name, progress=progress, **options)
    print_warnings(report.warnings)
    if as_json:
        print_json(report.to_json())
    else:
        print_collective(report)
    return 0 if report.sound else 1
