"""`emu hunt`."""

from typing import Any

import click
from click.core import ParameterSource

from emu.cli.options import command_argument, jobs_option, run_options, scheduler_option, seed_option
from emu.cli.output import json_option, print_json, print_warnings
from emu.report.terminal import progress_bar


@click.command("hunt")
@click.argument("fabric")
@command_argument
@click.option(
    "--seeds", type=click.IntRange(1), default=100, metavar="N", help="Seeds to try, from --seed.  [default: 100]"
)
@seed_option
@click.option(
    "--faults", type=click.IntRange(1, 50), default=6, metavar="N", help="The most faults in one run.  [default: 6]"
)
@click.option("--kinds", metavar="KIND,...", help="Draw only these kinds of fault.")
@click.option(
    "--invariant",
    multiple=True,
    metavar="FILE.py:FUNCTION",
    help="Await FUNCTION(net) after the calm. May be repeated.",
)
@click.option("--require", multiple=True, metavar="NAME,...", help="Require stable-lids or no-transient-loops.")
@click.option("--wall-clock", is_flag=True, help="Run COMMAND on the wall clock, if lock step cannot schedule it.")
@click.option("--traffic/--no-traffic", default=True, help="Send RxD messages while the faults strike.  [default: on]")
@click.option(
    "--out", type=click.Path(file_okay=False), default="emu-hunt", metavar="DIR", show_default=True,
    help="Where a shrunk failure is written, as a scenario with its evidence.",
)  # fmt: skip
@click.option("--max-shrunk", type=click.IntRange(0), default=5, metavar="N", help="Failures to shrink.  [default: 5]")
@jobs_option
@scheduler_option
@run_options
@json_option
@click.pass_context
def command(context: click.Context, /, fabric: str, as_json: bool, out: str, **options: Any) -> int:
    """Strike FABRIC with a different mix of faults for each seed, let it heal, and check what must then be true.

    Unless --max-smps is given, each seed draws its own. With COMMAND, such as opensm, that program is the manager.
    """
    from emu.report.hunt import print_hunt  # noqa: PLC0415 - it takes 30 ms
    from emu.study.hunt.search import hunt  # noqa: PLC0415 - it takes 30 ms

    given = {
        name: value
        for name, value in options.items()
        if context.get_parameter_source(name) is not ParameterSource.DEFAULT
    }
    if "kinds" in given:
        given["kinds"] = [kind.strip() for kind in given["kinds"].split(",")]
    with progress_bar() as progress:
        result = hunt(fabric, out=out, progress=progress, **given)
    print_warnings(result.warnings)
    if as_json:
        print_json({"schema": 1, **result.to_json()})
    else:
        print_hunt(result)
    return 1 if result.failures else 0
