"""`emu scenario`."""

import shlex

import attrs
import click

from emu.base.files import announce_outputs
from emu.base.text import duration, first_few
from emu.base.version import VERSION
from emu.cli.options import capture_options, count_option, events_option, seed_option
from emu.cli.output import event_stream, json_option, output_file, print_json, print_warnings
from emu.report.terminal import print_line, print_verdict

_TIME_LIMIT_S = 3600.0


@click.command("scenario")
@click.argument("file")
@seed_option
@count_option("--seeds", "Seeds to try, from --seed on, until one fails.", default=1)
@click.option("--twice", is_flag=True, help="Run each seed twice, and fail if the traces differ.")
@click.option(
    "--time-limit", type=click.FloatRange(0, min_open=True), default=_TIME_LIMIT_S, metavar="SECONDS",
    help="Fail after this much virtual time.  [default: 3600]",
)  # fmt: skip
@capture_options
@events_option
@json_option
def scenario_command(
    file: str,
    seed: int,
    seeds: int,
    twice: bool,
    time_limit: float,
    pcap: str | None,
    timeline: str | None,
    events: str | None,
    as_json: bool,
) -> int:
    """Run `async def scenario(emulator)` from FILE in virtual time. FILE::NAME picks another function."""
    from emu.scenario.emulator import Emulator  # noqa: PLC0415 - --help is quicker without it
    from emu.scenario.script import run_script  # noqa: PLC0415 - --help is quicker without it

    announce_outputs(output_file(events), pcap, timeline)
    with event_stream(events, as_json) as on_event:
        for each in range(seed, seed + seeds):
            emulator = Emulator(each, time_limit_s=time_limit, on_event=on_event, pcap=pcap, timeline=timeline)
            outcome = run_script(file, emulator)
            if twice and run_script(file, Emulator(each, time_limit_s=time_limit)) != outcome:
                outcome = attrs.evolve(outcome, failure="two runs of one seed differed; see docs/scenarios.md")
            if outcome.failure is not None:
                break
    if outcome.own_seeds and (seeds > 1 or seed not in (0, *outcome.own_seeds)):
        own = first_few([*map(str, dict.fromkeys(outcome.own_seeds))])
        print_warnings([f"the script gives `run` its own seed ({own}), so --seed does not reach the fabric"])
    passed = outcome.failure is None
    replay = f"emu scenario {shlex.quote(file)} --seed {outcome.seed}"
    if time_limit != _TIME_LIMIT_S:
        replay += f" --time-limit {time_limit!r}"
    if twice:
        replay += " --twice"
    if as_json:
        runs = each - seed + 1
        print_json({"schema": 1, "passed": passed, "runs": runs, **attrs.asdict(outcome), "replay": replay})
    elif passed:
        one_seed = outcome.own_seeds[0] if outcome.own_seeds else seed
        which = f"seed {one_seed}" if seeds == 1 else f"seeds {seed} to {outcome.seed}, the last"
        print_verdict(f"Passed: {which} in {duration(outcome.time_ns)}, trace {outcome.trace_digest[:16]}", True)
    else:
        if outcome.last_packets:
            print_line("The last packets:")
        for packet in outcome.last_packets:
            print_line(f"  {packet}")
        for line in (*str(outcome.failure).split("\n"), *outcome.causes):
            print_line(line)
        print_verdict(f"FAILED with seed {outcome.seed} (emu {VERSION}). Replay: {replay}", False)
    return 0 if passed else 1
