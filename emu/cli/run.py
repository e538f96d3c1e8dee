"""`emu run`."""

from typing import Any

import click

from emu.base.files import announce_outputs
from emu.cli.options import capture_options, command_argument, count_option, events_option, run_options, seed_option
from emu.cli.output import event_stream, json_option, output_file, print_json, print_warnings
from emu.formats.folder import file_lists, paths_of_run, warnings_about
from emu.report.run import print_run
from emu.report.terminal import progress_bar


@click.command("run")
@click.argument("fabric")
@command_argument
@run_options()
@seed_option
@click.option("--cut", multiple=True, metavar="NODE:PORT", help="Then cut this cable. Repeatable.")
@click.option("--fail", multiple=True, metavar="NODE", help="Then fail this node. Repeatable.")
@click.option("--drain", multiple=True, metavar="NODE[:PORT]", help="Then drain this switch or cable. Repeatable.")
@count_option("--max-moved-pairs", "Rerouted host pairs to list in the JSON.", least=0, default=1000)
@click.option("--out", type=click.Path(file_okay=False), metavar="DIR", help="Write OpenSM's dumps and summary.json.")
@click.option("--report", type=click.Path(dir_okay=False), metavar="FILE", help="Write an HTML report.")
@capture_options
@events_option
@json_option
def run_command(
    fabric: str, out: str | None, report: str | None, events: str | None, as_json: bool, **options: Any
) -> int:
    """Discover, route and program FABRIC, and check the tables that its switches then hold.

    With COMMAND, such as opensm, that program is the manager.
    """
    announce_outputs(*paths_of_run(out), report, output_file(events), options["pcap"], options["timeline"])
    with progress_bar() as progress, event_stream(events, as_json) as on_event:
        from emu.jobs.run import run  # noqa: PLC0415 - --help is quicker without it

        result = run(fabric, progress=progress, on_event=on_event, **options)
        if out is not None:
            progress("writing", 0, 0)
            result.write(out)
        if report is not None:
            from emu.report.documents import write_report  # noqa: PLC0415 - importing it takes 60 ms

            write_report(result, report, source=fabric)
    print_warnings(result.warnings + (warnings_about(out) if out else []))
    if as_json:
        print_json(result.to_json() | (file_lists(out) if out else {}))
    else:
        print_run(result, out)
    return 0 if result.sound else 1
