"""What `emu serve` prints."""

import contextlib
import io
import sys
from collections.abc import Callable, Iterator, Sequence

import click

from emu.base.files import GrowingFile
from emu.base.text import counted, first_few, printable
from emu.fabric.model import Fabric
from emu.report.facts import verdict_facts
from emu.report.terminal import Fact, print_facts, print_verdict
from emu.serve.session import Outcome

_MOST_LISTED = 8


class Terminal(contextlib.ExitStack):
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
        for warning in warnings:
            click.echo(f"warning: {printable(warning)}", err=True)
        if self._announce:
            sizes = f"{counted(len(fabric.switches), 'switch')} and {counted(len(fabric.hosts), 'host')}"
            self.write(f"Network simulator ready: {sizes} on IBSIM_SOCKNAME={name}")

    def write(self, line: str) -> None:
        self._add_line(printable(line))

    def prompt(self) -> None:
        if self._file is None and all(stream is not None and stream.isatty() for stream in (sys.stdin, sys.stdout)):
            click.echo("sim> ", nl=False)

    def conclude(self, outcome: Outcome) -> None:
        if self._file is None:
            _print_outcome(outcome)
            return
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            _print_outcome(outcome)
        self._add_line(printed.getvalue().removesuffix("\n"))


def _print_outcome(outcome: Outcome) -> None:
    print_facts(_facts(outcome))
    print_verdict(outcome.judgement.conclusion, outcome.judgement.sound is not False)


def _facts(outcome: Outcome) -> Iterator[Fact]:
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
