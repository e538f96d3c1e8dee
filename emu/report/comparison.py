"""Routings side by side, in the terminal."""

from emu.base.text import qualified
from emu.jobs.compare import Comparison, Refused, Scored
from emu.report.terminal import print_facts, print_line, print_table, print_verdict
from emu.report.verdict import verdict_word

_HEADER = (
    "Routing", "Result", "Lanes", "Mean hops", "Detours", "Busiest link", "Bandwidth", "Gbit/s", "Shift",
    "Entries differ", "SLs differ",
)  # fmt: skip


def print_comparison(comparison: Comparison) -> None:
    print_table(_HEADER, map(_cells, comparison.rows))
    if reasons := [(row.name, reason) for row in comparison.rows for reason in _reasons(row)]:
        print_line()
        print_facts(reasons)
    if comparison.caveat is not None:
        print_line()
        finding = "Every row is sound." if comparison.sound else "Not every row is sound."
        print_verdict(qualified(finding, comparison.caveat), comparison.sound)


def _cells(row: Scored | Refused) -> list[object]:
    if isinstance(row, Refused):
        return [row.name, "cannot route", *[None] * (len(_HEADER) - 2)]
    verdict = row.verdict
    return [
        row.name if row.engine in (None, row.name) else f"{row.name} ({row.engine})",
        verdict_word(verdict),
        verdict.lanes,
        verdict.mean_hops,
        verdict.detours,
        verdict.max_channel_routes,
        row.permutation_bandwidth,
        row.bandwidth_gbps,
        row.shift_congestion,
        row.entries_differing,
        row.levels_differing,
    ]


def _reasons(row: Scored | Refused) -> list[str]:
    if isinstance(row, Refused):
        return row.error.split("\n")
    spread = ["its switches adapt, so its loads count an even spread"] * bool(row.verdict.adaptive_switches)
    return [*row.verdict.problems, *filter(None, [row.verdict.reassurance]), *spread]
