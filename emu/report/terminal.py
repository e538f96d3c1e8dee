"""Lines, tables and a progress bar for the terminal. Users' text passes through as text, never as markup."""

import contextlib
import sys
import threading
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import click

from emu.base.events import Progress, no_progress
from emu.base.text import printable

if TYPE_CHECKING:
    import rich.progress

_QUIET_START_S = 0.7
"""A run that ends sooner than this shows no progress bar."""

Fact: TypeAlias = tuple[str, str]
"""A label and a line of text. An empty label continues the fact before it."""


class Table(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Sequence[object]]


def print_line(text: str = "") -> None:
    click.echo(printable(text))


def print_facts(facts: Iterable[Fact]) -> None:
    rows = list(facts)
    width = max((len(label) for label, _ in rows), default=0)
    for label, text in rows:
        click.echo(f"{click.style(printable(label).ljust(width), bold=True)}  {printable(text)}")


def labelled(label: str, lines: Iterable[str]) -> list[Fact]:
    """Facts that share one label."""
    return [("" if at else label, line) for at, line in enumerate(lines)]


def print_verdict(text: str, good: bool) -> None:
    click.secho(printable(text), fg="green" if good else "red", bold=True)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Columns that hold numbers are aligned to the right. Nothing is cut to fit the terminal."""
    from rich.cells import cell_len  # noqa: PLC0415 - importing it takes 5 ms

    body = [list(row) for row in rows]
    numeric = [any(isinstance(row[at], int | float) for row in body) for at in range(len(header))]
    lines = [[cell_text(value) for value in row] for row in (header, *body)]
    widths = [max(cell_len(line[at]) for line in lines) for at in range(len(header))]
    for number, line in enumerate(lines):
        gaps = [" " * (width - cell_len(text)) for text, width in zip(line, widths, strict=True)]
        cells = [gap + text if right else text + gap for text, gap, right in zip(line, gaps, numeric, strict=True)]
        click.secho("  ".join(cells).rstrip(), bold=number == 0 or None)


def print_section(header: Sequence[str], rows: Sequence[Sequence[object]], most: int | None = None) -> None:
    """Print a blank line and the first `most` rows of a table, or nothing if it is empty."""
    if rows:
        print_line()
        print_table(header, rows[:most])
    if most is not None and len(rows) > most:
        print_line(f"and {len(rows) - most:,} more; --json lists them all")


def cell_text(value: object) -> str:
    """A value as a table shows it, in the terminal or on a page."""
    if value is None:
        return "-"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int):
        return f"{value:,}"
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
    return printable(str(value))


@contextlib.contextmanager
def progress_bar() -> Iterator[Progress]:
    """A bar with the time left, on standard error. It shows only on a terminal, and only once a run is long."""
    if sys.stderr is None or not sys.stderr.isatty():
        yield no_progress
        return
    bar = _LateBar()
    timer = threading.Timer(_QUIET_START_S, bar.show)
    timer.start()
    try:
        yield bar.advance
    finally:
        timer.cancel()
        timer.join()
        bar.hide()


class _LateBar:
    """Remembers the progress until a timer's thread shows the bar."""

    def __init__(self) -> None:
        self._bar: rich.progress.Progress | None = None
        self._latest = ("starting", 0, 0)
        self._shown_step = ""
        self._lock = threading.Lock()

    def show(self) -> None:
        from rich import console, progress  # noqa: PLC0415 - importing it takes 3 ms

        self._bar = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            progress.TimeRemainingColumn(),
            console=console.Console(stderr=True),
            transient=True,
            redirect_stdout=False,
            refresh_per_second=4,
        )
        self._bar.start()
        self.advance(*self._latest)

    def hide(self) -> None:
        if self._bar is not None:
            self._bar.stop()

    def advance(self, step: str, done: int, total: int) -> None:
        self._latest = (step, done, total)
        if (bar := self._bar) is None:
            return
        with self._lock:
            if step != self._shown_step:
                self._shown_step = step
                for task in bar.task_ids:
                    bar.remove_task(task)
                bar.add_task(printable(step), total=None, completed=done)
            bar.update(bar.task_ids[0], completed=done, total=total or None)
