"""Measured collectives, for the terminal."""

from emu.base.text import counted, duration
from emu.collectives.job import CollectiveReport
from emu.collectives.names import GLOBAL, INTER_NODE, INTRA_NODE
from emu.collectives.result import Measurement
from emu.report.terminal import print_facts, print_line, print_table, print_verdict


def print_collective(report: CollectiveReport) -> None:
    last = report.runs[-1]
    facts = [(report.collective, f"{counted(report.ranks, 'rank')} on {counted(report.hosts, 'host')}")]
    if len(report.runs) > 1:
        _print_runs(report.runs)
    else:
        print_table(["level", "step", "ranks", "bytes", "component", "algorithm", "chosen by"], last.choices)
        facts += _facts(last)
    print_line()
    print_facts(facts)
    claim = "no rank leaves before a late one comes" if report.collective == "barrier" else "the result equals numpy's"
    print_verdict(
        f"correct: {claim}" if report.correct else last.error or f"wrong: failed the check that {claim}", report.correct
    )


def _facts(run: Measurement) -> list[tuple[str, str]]:
    if run.time_ns is None:
        return []
    traffic = f"{counted(run.fabric_messages or 0, 'message')}, {counted(run.fabric_bytes or 0, 'byte')}"
    return [("between hosts", traffic), ("virtual time", duration(run.time_ns))]


def _print_runs(runs: tuple[Measurement, ...]) -> None:
    rows = (
        [
            run.message_bytes,
            run.components[GLOBAL],
            run.choices[0].algorithm,
            *(run.components.get(level) for level in (INTER_NODE, INTRA_NODE)),
            None if run.time_ns is None else run.time_ns / 1000,
            run.correct,
            run.choices[0].reason,
        ]
        for run in runs
    )
    print_table(["bytes", "component", "algorithm", INTER_NODE, INTRA_NODE, "time, us", "correct", "chosen by"], rows)
