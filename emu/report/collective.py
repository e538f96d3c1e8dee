"""Measured collectives, for the terminal."""

from emu.base.text import counted, duration, qualified
from emu.collectives.job import CollectiveReport
from emu.collectives.names import GLOBAL, INTER_NODE, INTRA_NODE
from emu.collectives.result import Measurement
from emu.report.job import bottleneck_text, change, failure_facts, print_rails
from emu.report.terminal import print_facts, print_line, print_table, print_verdict


def print_collective(report: CollectiveReport) -> None:
    last = report.runs[-1]
    facts = [(report.collective, f"{counted(report.ranks, 'rank')} on {counted(report.hosts, 'host')}")]
    earlier = report.what_if.before.runs if report.what_if else ()
    before = earlier[len(report.runs) - 1] if len(earlier) >= len(report.runs) else None
    facts += failure_facts(report.what_if) if report.what_if else ()
    if len(report.runs) > 1:
        _print_runs(report.runs, earlier)
    else:
        print_table(["level", "step", "ranks", "bytes", "component", "algorithm", "chosen by"], last.choices)
        facts += _facts(last)
    facts += _comparison(before, last, several=len(report.runs) > 1) if before else []
    print_rails(last.rails, before.rails if before else None)
    print_line()
    print_facts(facts)
    error = next((run.error for run in (*earlier, last) if run.error), None)
    claim = "no rank leaves before a late one comes" if report.collective == "barrier" else "the result equals numpy's"
    finding = f"correct: {claim}" if report.correct else error or f"wrong: failed the check that {claim}"
    print_verdict(qualified(finding, report.caveat), report.correct)


def _facts(run: Measurement) -> list[tuple[str, str]]:
    if run.time_ns is None:
        return []
    traffic = f"{counted(run.fabric_messages or 0, 'message')}, {counted(run.fabric_bytes or 0, 'byte')}"
    return [("between hosts", traffic), ("virtual time", duration(run.time_ns))]


def _comparison(before: Measurement, after: Measurement, *, several: bool) -> list[tuple[str, str]]:
    if not (before.time_ns and after.time_ns):
        return []
    old, new = (
        f"{run.throughput_gbps:,.1f} Gbit/s in all, for {duration(run.time_ns or 0)}" for run in (before, after)
    )
    return [
        ("last run's bandwidth" if several else "bandwidth", f"before: {old}"),
        ("", f"after:  {new} ({change(before.throughput_gbps or 0, after.throughput_gbps or 0)})"),
        ("bottleneck", f"before: {bottleneck_text(before.bottleneck)}"),
        ("", f"after:  {bottleneck_text(after.bottleneck)}"),
    ]


def _print_runs(runs: tuple[Measurement, ...], earlier: tuple[Measurement, ...]) -> None:
    rows = (
        [
            run.message_bytes,
            run.components[GLOBAL],
            run.choices[0].algorithm,
            *(run.components.get(level) for level in (INTER_NODE, INTRA_NODE)),
            *([_microseconds(earlier[at]) if at < len(earlier) else None] if earlier else []),
            _microseconds(run),
            run.correct,
            run.choices[0].reason,
        ]
        for at, run in enumerate(runs)
    )
    times = ["before, us", "after, us"] if earlier else ["time, us"]
    print_table(["bytes", "component", "algorithm", INTER_NODE, INTRA_NODE, *times, "correct", "chosen by"], rows)


def _microseconds(run: Measurement) -> float | None:
    return None if run.time_ns is None else run.time_ns / 1000
