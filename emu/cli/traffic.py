"""`emu traffic`."""

from typing import Any

import click

from emu.base.inputs import announce_outputs
from emu.cli.options import (
    capture_options,
    command_argument,
    events_option,
    job_failure_options,
    run_options,
    seed_option,
)
from emu.cli.output import event_stream, events_file, json_option, print_json, print_warnings
from emu.report.terminal import progress_bar


@click.command("traffic")
@click.argument("fabric")
@command_argument
@click.option(
    "--pattern", type=click.Choice(["shift", "permutation", "all-to-all", "incast", "ring"]), default="shift",
    show_default=True, help="Who sends to whom.",
)  # fmt: skip
@click.option(
    "--bytes", "message_bytes", type=click.IntRange(0), default=65536, metavar="N",
    help="Size of each message.  [default: 65536]",
)  # fmt: skip
@click.option(
    "--messages", type=click.IntRange(1), metavar="N",
    help="Messages per pair.  [default: 4, or for shift and ring enough to fill fast links]",
)  # fmt: skip
@click.option(
    "--shifts", type=click.IntRange(1), metavar="N",
    help="Distances that shift tries, evenly spread.  [default: all, or 8 past 64 hosts]",
)  # fmt: skip
@click.option(
    "--model", type=click.Choice(["packet", "flow"]), default="packet", show_default=True,
    help="Send every packet, or work out fair rates: an upper bound, for jobs of any size.",
)  # fmt: skip
@click.option("--host", "hosts", multiple=True, metavar="NODE[:PORT]", help="Use only these hosts, in this order.")
@click.option(
    "--nodes", multiple=True, metavar="HOSTLIST",
    help="Use every adapter of these machines, such as node-[01-64]. Repeat it for several jobs at once.",
)  # fmt: skip
@click.option(
    "--sl", multiple=True, type=click.IntRange(0, 15), metavar="N",
    help="The SL of each job, in the order of --nodes.  [default: that of each path record]",
)  # fmt: skip
@job_failure_options
@run_options
@seed_option
@capture_options
@events_option
@json_option
def command(fabric: str, hosts: tuple[str, ...], events: str | None, as_json: bool, **options: Any) -> int:
    """Bring FABRIC up, run a pattern of RxD messages between its hosts, and check every payload.

    The exit status is 1 if a send failed, a message was not delivered exactly once, the fabric deadlocked, or a
    job lost an adapter or cannot use its SL.
    """
    announce_outputs(events_file(events), options["pcap"], options["timeline"])
    with progress_bar() as progress, event_stream(events, as_json) as on_event:
        from emu.jobs.traffic import run_pattern  # noqa: PLC0415 - it takes 14 ms

        outcome = run_pattern(fabric, hosts=hosts or None, progress=progress, on_event=on_event, **options)
    print_warnings(outcome.warnings)
    if as_json:
        print_json(outcome.to_json())
    else:
        from emu.report.traffic import print_traffic  # noqa: PLC0415 - it takes 16 ms

        print_traffic(outcome)
    return 0 if outcome.sound else 1
