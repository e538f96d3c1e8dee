"""`emu serve`, with the flags of ibsim that it accepts, and what it prints."""

import contextlib
import io
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, cast

import click

from emu.base.files import GrowingFile, announce_outputs
from emu.base.limits import MAX_UNICAST_LID
from emu.base.text import counted, first_few, printable
from emu.base.version import VERSION
from emu.cli.options import capture_options, combined, count_option, events_option, run_options, seed_option
from emu.cli.output import event_stream, json_option, output_file, print_json, print_warnings
from emu.fabric.model import Fabric
from emu.formats.folder import paths_of_run, warnings_about
from emu.report.facts import verdict_facts
from emu.report.terminal import Fact, print_facts, print_verdict
from emu.scenario.config.options import Options

if TYPE_CHECKING:
    from emu.serve.session import Outcome

_MOST_LISTED = 8
_EXIT_INTERRUPTED = 130
_MAX_MULTICAST_LIDS = 0x4000


class _CInteger(click.IntRange):
    """A whole number that may be hexadecimal, as ibsim's are."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        with contextlib.suppress(ValueError, TypeError):
            value = int(value, 0)
        return super().convert(value, param, ctx)


def _refuse_remote(ctx: click.Context, param: click.Parameter, given: bool) -> None:
    if given:
        raise click.UsageError("there is no remote mode: emu serves Unix sockets only")


def _ignored(*names: str, **keywords: Any) -> Any:
    return click.option(*names, hidden=True, expose_value=False, **keywords)


_ibsim_options = combined(
    click.option("-n", "--no-console", is_flag=True, help="Do not read commands from standard input."),
    click.option("-f", "--file", "out_file", metavar="FILE", help="Print to this file."),
    click.option("-v", "--verbose", "-d", "--debug", "verbosity", count=True, help="Print events as they happen."),
    click.option(
        "-L", "--Linearcap", "linear_capacity", type=_CInteger(1, MAX_UNICAST_LID + 1, clamp=True), metavar="N",
        help="Entries in each LFT.  [default: 49152]",
    ),
    click.option(
        "-M", "--Mcastcap", "multicast_capacity", type=_CInteger(0, _MAX_MULTICAST_LIDS, clamp=True), metavar="N",
        help="Entries in each MFT.  [default: 1024]",
    ),
    _ignored("-s", "--start", "-p", "--parsedebug", "-I", "--Ignoredups", count=True),
    _ignored("-N", "--Nodes", "-S", "--Switches", "--Ports", "-l", "--listen", type=_CInteger(0), multiple=True),
    _ignored("-r", "--remote", is_flag=True, callback=_refuse_remote),
    click.version_option(VERSION, "-V", "--Version", prog_name="emu", hidden=True),
)  # fmt: skip


@click.command("serve")
@click.argument("fabric")
@click.argument("words", nargs=-1, metavar="[-- COMMAND...]")
@click.option("--manager", is_flag=True, help="Run emu's own manager too.")
@click.option("--script", metavar="FILE", help="Run these console commands first, or beside COMMAND.")
@count_option("--retries", "Resends of a request.  [default: each program's own]", least=0, most=1000)
@click.option(
    "--timeout", "timeout_s", type=click.FloatRange(0, min_open=True), default=0.2, metavar="SECONDS",
    help="How long a request waits for its response.  [default: 0.2]",
)  # fmt: skip
@click.option("--full-timeouts", is_flag=True, help="Wait that long even for a packet known to be lost.")
@click.option("--out", type=click.Path(file_okay=False), metavar="DIR", help="Write OpenSM's dumps at the end.")
@click.option("--report", type=click.Path(dir_okay=False), metavar="FILE", help="Write an HTML report at the end.")
@_ibsim_options
@run_options("manager")
@seed_option
@capture_options
@events_option
@json_option
def serve_command(
    fabric: str, words: tuple[str, ...], no_console: bool, out_file: str | None, seed: int, pcap: str | None,
    timeline: str | None, events: str | None, out: str | None, report: str | None, as_json: bool, **options: Any,
) -> int:  # fmt: skip
    """Serve FABRIC to OpenSM and its tools, as ibsim does, on the socket named by IBSIM_SOCKNAME.

    Start the tools with `ibsim-run`. Standard input is a console; Help lists its commands. With COMMAND, emu runs that
    against the fabric, judges the tables that the switches then hold, and stops.

    ibsim's other flags (-s, -N, -S, -P NUMBER, -I, -p) are accepted.
    """
    from emu.serve.session import Plan, serve  # noqa: PLC0415 - importing it takes 20 ms

    if re.fullmatch(r"[0-9]+|0[xX][0-9a-fA-F]+", options.get("partitions") or ""):  # ibsim's -P, a port limit
        del options["partitions"]
    announce_outputs(*paths_of_run(out), out_file, pcap, timeline, output_file(events), report)
    for name, unset in (("engine", "auto"), ("lmc", None), ("config", None)):
        if options.get(name, unset) != unset and not options["manager"]:
            effect = "gives only names and partitions" if name == "config" else "has no effect"
            print_warnings([f"--{name} {effect} without --manager; OpenSM's own options go after --"])
    own = ("script", "verbosity", "retries", "timeout_s", "full_timeouts", "linear_capacity", "multicast_capacity")
    settings = {name: options.pop(name) for name in own}
    plan = Plan(
        command=words,
        command_prints_to_stderr=as_json,
        console=not no_console,
        judged=bool(words or as_json or out or report),
        wants_result=bool(out or report),
        **settings,
    )
    with (
        event_stream(events, as_json) as on_event,
        _Terminal(out_file, announce=not words, on_ready=on_event.begin if on_event else None) as screen,
    ):
        outcome = serve(
            fabric, plan, screen, cast(Options, options), seed=seed, pcap=pcap, timeline=timeline, on_event=on_event
        )
        if outcome is None:
            return 0
        print_warnings(outcome.warnings)
        if not as_json:
            screen.conclude(outcome)
    if as_json:
        print_json(outcome.to_json())
    if (out or report) and outcome.result is None:
        print_warnings(["no manager has run, so there are no tables to write or to report on"])
    if out and outcome.result:
        outcome.write(out)
        print_warnings(warnings_about(out))
    if report and outcome.result:
        from emu.report.documents import write_report  # noqa: PLC0415 - importing it takes 70 ms

        write_report(outcome.result, report, source=fabric)
    if not words:
        return 0
    if outcome.interrupted:
        return _EXIT_INTERRUPTED
    return 1 if outcome.command_status or outcome.judgement.sound is False else 0


class _Terminal(contextlib.ExitStack):
    """Where the console prints: standard output, or a file, which is not touched until the server is ready."""

    def __init__(self, file: str | None, *, announce: bool, on_ready: Callable[[], object] | None = None) -> None:
        super().__init__()
        self._file = file
        self._announce = announce
        self._on_ready = on_ready
        self._add_line: Callable[[str], None] = click.echo

    def ready(self, fabric: Fabric, name: str, warnings: Sequence[str]) -> None:
        if self._on_ready is not None:
            self._on_ready()
        if self._file is not None:
            file = self.enter_context(GrowingFile(self._file))
            file.begin()
            self._add_line = file.add_line
        print_warnings(warnings)
        if self._announce:
            sizes = f"{counted(len(fabric.switches), 'switch')} and {counted(len(fabric.hosts), 'host')}"
            self.write(f"Network simulator ready: {sizes} on IBSIM_SOCKNAME={name}")

    def write(self, line: str) -> None:
        self._add_line(printable(line))

    def prompt(self) -> None:
        if self._file is None and all(stream is not None and stream.isatty() for stream in (sys.stdin, sys.stdout)):
            click.echo("sim> ", nl=False)

    def conclude(self, outcome: "Outcome") -> None:
        if self._file is None:
            _print_outcome(outcome)
            return
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            _print_outcome(outcome)
        self._add_line(printed.getvalue().removesuffix("\n"))


def _print_outcome(outcome: "Outcome") -> None:
    print_facts(_facts(outcome))
    print_verdict(outcome.judgement.conclusion, outcome.judgement.sound is not False)


def _facts(outcome: "Outcome") -> Iterator[Fact]:
    judgement = outcome.judgement
    counts = outcome.counts
    if (status := outcome.command_status) is not None:
        yield "Command", f"ended with status {status}" if status >= 0 else f"was killed by signal {-status}"
    work = f"{counted(counts.smps_sent, 'SMP')} ({counts.resent:,} resent, {counts.timed_out:,} timed out)"
    yield "Served", f"{counted(counts.clients, 'program')}, {work}, seed {outcome.seed}"
    if counts.malformed or counts.refused or counts.overflowed:
        yield "", f"{counts.malformed:,} malformed, {counts.refused:,} refused, {counts.overflowed:,} never read"
    if judgement.engine:
        failed = " or ".join(judgement.engines_failed)
        yield "Engine", judgement.engine + (f", because {failed} could not route this fabric" if failed else "")
    yield "Not Active", _listed(judgement.ports_not_active, "port")
    yield "Not reached", _listed(judgement.hosts_not_reached, "host")
    yield from verdict_facts(judgement.verdict)


def _listed(names: Sequence[str], noun: str) -> str:
    return f"{counted(len(names), noun)}: {first_few(names, _MOST_LISTED)}" if names else f"no {noun}"
