"""Measured collectives, for the terminal."""

from emu.base.text import counted, duration, qualified
from emu.collectives.job import CollectiveReport
from emu.collectives.names import GLOBAL, INTER_NODE, INTRA_NODE
from emu.collectives.result import Measurement
from emu.report.job import bottleneck_text, change, failure_facts, print_rails, print_start
from emu.report.terminal import print_facts, print_line, print_table, print_verdict


def print_collective(report: CollectiveReport) -> None:
    what_if = report.what_if
    print_start(what_if)
    runs, earlier = report.runs, what_if.before.runs if what_if else ()
    facts = [(report.collective, f"{counted(report.ranks, 'rank')} on {counted(report.hosts, 'host')}")]
    facts += failure_facts(what_if) if what_if else ()
    if what_if and what_if.job_failure:  # only the runs before the failure have figures to show
        runs, earlier = earlier, ()
        facts.append(("Job", "FAILED; the figures are from before the loss"))
    last = runs[-1]
    before = earlier[len(runs) - 1] if len(earlier) >= len(runs) else None
    if len(runs) > 1:
        _print_runs(runs, earlier)
    else:
        print_table(["level", "step", "ranks", "bytes", "component", "algorithm", "chosen by"], last.choices)
        facts += _facts(last)
    facts += _comparison(before, last, several=len(runs) > 1) if before else []
    print_rails(last.rails, before.rails if before else None)
    print_line()
    print_facts(facts)
    is_all_well = report.sound and not (what_if and what_if.other_hosts_cut_off)
    print_verdict(qualified(_finding(report), report.caveat), is_all_well)


def _finding(report: CollectiveReport) -> str:
    what_if = report.what_if
    claim = "no rank leaves before a late one comes" if report.collective == "barrier" else "the result equals numpy's"
    if report.sound:
        others = what_if.other_hosts_cut_off if what_if else []
        return f"correct: {claim}" + f", but the loss cuts off {counted(len(others), 'other host')}" * bool(others)
    errors = [run.error for run in (*(what_if.before.runs if what_if else ()), *report.runs) if run.error]
    wrong = [] if report.correct else errors[:1] or [f"wrong: failed the check that {claim}"]
    return "; ".join(dict.fromkeys([*(what_if.problems if what_if else ()), *wrong]))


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
