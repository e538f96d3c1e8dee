"""`emu hunt`."""

import collections
import shlex
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from emu.base.text import counted, first_few, qualified
from emu.cli.options import command_argument, count_option, run_options, seed_option, worker_options
from emu.cli.output import json_option, print_json, print_warnings
from emu.report.terminal import labelled, print_facts, print_line, print_verdict, progress_bar

if TYPE_CHECKING:
    from emu.study.hunt.search import HuntFailure, HuntResult

_MOST_SEEDS_LISTED = 20


@click.command("hunt")
@click.argument("fabric")
@command_argument
@count_option("--seeds", "Seeds to try, from --seed on.", default=100)
@seed_option
@count_option("--faults", "The most faults in one run.", most=50, default=6)
@click.option("--kinds", metavar="KIND,...", help="Draw only these kinds of fault.")
@click.option("--invariant", multiple=True, metavar="FILE.py:FUNCTION", help="Also check this when healed. Repeatable.")
@click.option("--require", multiple=True, metavar="NAME,...", help="Require stable-lids or no-transient-loops.")
@click.option("--wall-clock", is_flag=True, help="Run COMMAND in real time, not in lock step.")
@click.option("--traffic/--no-traffic", default=True, help="Send RxD messages during the faults.  [default: on]")
@click.option(
    "--out", type=click.Path(file_okay=False), default="emu-hunt", metavar="DIR", show_default=True,
    help="Save each shrunk failure here, as a scenario.",
)  # fmt: skip
@count_option("--max-shrunk", "Failures to shrink.", least=0, default=5)
@worker_options
@run_options()
@json_option
def hunt_command(fabric: str, as_json: bool, out: str, **options: Any) -> int:
    """Inject a different mix of faults into FABRIC for each seed, and check that it heals.

    Unless --max-smps is given, each seed draws its own. With COMMAND, such as opensm, that program is the manager.
    """
    from emu.study.hunt.search import hunt  # noqa: PLC0415 - importing it takes 30 ms

    source_of = click.get_current_context().get_parameter_source
    given = {name: value for name, value in options.items() if source_of(name) is not ParameterSource.DEFAULT}
    if "kinds" in given:
        given["kinds"] = [kind.strip() for kind in given["kinds"].split(",")]
    with progress_bar() as progress:
        result = hunt(fabric, out=out, progress=progress, **given)
    print_warnings(result.warnings)
    if as_json:
        print_json({"schema": 1, **result.to_json()})
    else:
        _print_hunt(result)
    return 1 if result.failures else 0


def _print_hunt(result: "HuntResult") -> None:
    seeds_not_shrunk = collections.defaultdict(list)
    for failure in result.failures:
        if failure.shrunk:
            _print_failure(failure)
        else:
            seeds_not_shrunk[failure.symptom].append(str(failure.seed))
    for symptom, seeds in seeds_not_shrunk.items():
        noun = "seed" if len(seeds) == 1 else "seeds"
        print_line(f"Failed, and not shrunk: {noun} {first_few(seeds, _MOST_SEEDS_LISTED)}: {symptom}")
    never_struck = [("Never struck", ", ".join(result.kinds_not_reached))] if result.kinds_not_reached else []
    print_facts(never_struck + labelled("Never reached", result.paths_not_reached))
    effort = f"{counted(result.runs, 'run')} with {counted(result.faults_injected, 'fault')}"
    finding = counted(len(result.failures), "failure") if result.failures else "all healed"
    print_verdict(qualified(f"{effort}: {finding}.", result.caveat), not result.failures)


def _print_failure(failure: "HuntFailure") -> None:
    facts = labelled(f"Seed {failure.seed}", failure.reason.split("\n"))
    facts += labelled("Faults", failure.faults or ["none: it fails on the intact fabric"])
    if failure.reruns:
        facts.append(("Repeats", f"in {failure.repeats} of {failure.reruns} more runs"))
    if failure.scenario:
        facts.append(("Replay", f"emu scenario {shlex.quote(failure.scenario)}"))
        facts.append(("Evidence", failure.scenario.removesuffix(".py")))
    print_facts(facts)
    print_line()
