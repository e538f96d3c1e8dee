"""A job's bandwidth by rail, its bottleneck, and what a failure did to both."""

from collections.abc import Iterator, Sequence
from typing import Any

from emu.base.text import counted, first_few
from emu.jobs.allocation import JobWhatIf
from emu.report.terminal import labelled, print_facts, print_line, print_table
from emu.report.verdict import starting_facts
from emu.scenario.traffic.loads import Bottleneck, RailLoad

_MOST_RAILS = 16


def bottleneck_text(bottleneck: Bottleneck | None) -> str:
    if bottleneck is None:
        return "none, as nothing crossed the fabric"
    link = f"{bottleneck.link}, {bottleneck.utilization:.0%} busy"
    return link if bottleneck.between_switches else f"none between switches; the busiest link of a host is {link}"


def failure_facts(what_if: JobWhatIf[Any]) -> Iterator[tuple[str, str]]:
    for label, names in (("Failed", what_if.failed), ("Cut", what_if.cut)):
        if names:
            yield label, first_few(names)
    cut_off = {"of the job": what_if.hosts_cut_off, "outside the job": what_if.other_hosts_cut_off}
    lists = (f"{counted(len(lost), 'host')} {whose}: {first_few(lost)}" for whose, lost in cut_off.items() if lost)
    yield from labelled("Cut off", lists)


def print_start(what_if: JobWhatIf[Any] | None) -> None:
    """Nothing, unless the starting tables are unsound."""
    if what_if and (facts := starting_facts(what_if.starting_verdict)):
        print_facts(facts)
        print_line()


def change(before: float, after: float) -> str:
    return f"{round(after / before - 1, 3) + 0.0:+.1%}" if before else "-"


def print_rails(rails: Sequence[RailLoad], before: Sequence[RailLoad] | None = None) -> None:
    """Nothing, unless there are several."""
    shown = rails if before is None else before
    if len(shown) < 2:
        return
    print_line()
    now = {load.rail: load.throughput_gbps for load in rails}
    rows: list[list[object]] = [[load.rail or "others", load.hosts, load.throughput_gbps] for load in shown]
    for row, load in zip(rows, before or (), strict=False):
        row += [now.get(load.rail, 0.0), change(load.throughput_gbps, now.get(load.rail, 0.0))]
    figures = ["Gbit/s"] if before is None else ["Gbit/s before", "Gbit/s after", "Change"]
    print_table(["Rail", "Hosts", *figures], rows[:_MOST_RAILS])
    if len(rows) > _MOST_RAILS:
        print_line(f"and {len(rows) - _MOST_RAILS:,} more; --json lists them all")
