"""The terminal summaries of `emu check`, `emu trace` and `emu compare`."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from emu.base.text import counted, qualified
from emu.fabric.model import Fabric
from emu.jobs.compare import Comparison, Refused, Scored
from emu.report.facts import (
    cable_rate,
    cable_tables,
    describe_fabric,
    link_namer,
    print_cable_tables,
    verdict_facts,
    verdict_sentence,
    verdict_word,
)
from emu.report.terminal import Fact, labelled, print_facts, print_line, print_section, print_table, print_verdict
from emu.verify.paths import Outcome, Path
from emu.verify.verdict import Verdict

if TYPE_CHECKING:  # it loads networkx, which would double the start-up time of a check of tables
    from emu.jobs.cabling import CablingAudit, Tier

_BUSIEST_LISTED = 5
_MOST_FINDINGS_OF_A_KIND = 20
_TIER_HEADER = "Tier", "Switches", "Gbit/s down", "Gbit/s up", "Oversubscription", "At worst"
_COMPARISON_HEADER = (
    "Routing", "Result", "Lanes", "Mean hops", "Detours", "Busiest link", "Bandwidth", "Gbit/s", "Shift",
    "Entries differ", "SLs differ",
)  # fmt: skip


def print_audit(verdict: Verdict) -> None:
    fabric = verdict.fabric
    print_facts([("Subnet", describe_fabric(fabric)), *verdict_facts(verdict)])
    failed = [(*_ends(fabric, path), path.problem) for failure in verdict.failures for path in failure.examples]
    print_section(("From", "To", "Why it fails"), failed)
    detours = [(*_ends(fabric, path), path.hops, fewest) for path, fewest in verdict.detour_examples]
    print_section(("Detour from", "To", "Hops", "Fewest"), detours)
    name_link = link_namer(fabric)
    busiest = [(name_link(end), routes) for end, routes in verdict.load.busiest(_BUSIEST_LISTED) if routes]
    print_section(("Busiest links", "Routes"), busiest)
    print_cable_tables(cable_tables(fabric, verdict.slow_links, {}))
    print_line()
    print_verdict(verdict_sentence(verdict), verdict.sound)


def print_cabling(audit: "CablingAudit") -> None:
    print_facts([("Subnet", describe_fabric(audit.fabric)), *labelled("Shape", [audit.description, *audit.notes])])
    if len(audit.tiers) > 1:
        print_section(_TIER_HEADER, [_tier_cells(tier) for tier in audit.tiers])
    departures = {"missing": audit.missing_cables, "extra": audit.extra_cables}
    print_cable_tables(cable_tables(audit.fabric, audit.slow_links, departures))
    if audit.findings:
        print_line()
        print_facts(_finding_facts(audit))
    print_line()
    if faults := [counted(count, kind.replace("_", " ")) for kind, count in audit.faults.items()]:
        print_verdict(f"The cabling has faults: {', '.join(faults)}. No tables were judged.", good=False)
    else:
        print_verdict("No fault was found in the cabling. No tables were judged.", good=True)


def _tier_cells(tier: "Tier") -> list[object]:
    usual = worst = None
    if tier.oversubscription is not None:
        usual = f"{tier.oversubscription:.2f}:1"
        if tier.worst_oversubscription != tier.oversubscription:
            worst = f"{tier.worst_oversubscription:.2f}:1 on {tier.worst_switch}"
    return [tier.tier, tier.switches, round(tier.down_gbps), round(tier.up_gbps), usual, worst]


def _finding_facts(audit: "CablingAudit") -> Iterator[Fact]:
    for kind in dict.fromkeys(finding.kind for finding in audit.findings):
        lines = [finding.text for finding in audit.findings if finding.kind == kind]
        if (more := len(lines) - _MOST_FINDINGS_OF_A_KIND) > 0:
            lines[-more:] = [f"and {more:,} more; --json lists them all"]
        yield from labelled(kind.replace("_", " ").capitalize(), lines)


def print_paths(fabric: Fabric, paths: Sequence[Path], caveat: str | None) -> None:
    for path in paths:
        if path is not paths[0]:
            print_line()
        _print_path(fabric, path, caveat)


def _print_path(fabric: Fabric, path: Path, caveat: str | None) -> None:
    source, destination = _ends(fabric, path)
    print_line(f"{source} to {destination}, " + (f"LID {path.lid}, SL {path.service_level}" if path.lid else "no LID"))
    header = ["From", "To", "Link", "VL"]
    if any(path.choices):
        header.append("Choice of ports")
    cables = [
        (fabric.label(cable.a), fabric.label(cable.b), cable_rate(cable), lane, ",".join(map(str, ports)) or None)
        for cable, lane, ports in zip(path.cables, path.lanes, path.choices, strict=True)
    ]
    print_section(header, [cells[: len(header)] for cells in cables])
    print_line()
    if path.delivered:
        finding = f"Delivered after {counted(path.hops, 'hop')} between switches"
        finding += ", and by every other choice too." if any(path.choices) else "."
    else:
        finding = f"{'Unknown' if path.outcome is Outcome.UNKNOWN else 'Not delivered'}: {path.problem}."
    print_verdict(qualified(finding, caveat), path.delivered)


def _ends(fabric: Fabric, path: Path) -> tuple[str, str]:
    return fabric.label(path.source), fabric.label(path.destination)


def print_comparison(comparison: Comparison) -> None:
    print_table(_COMPARISON_HEADER, map(_routing_cells, comparison.rows))
    if reasons := [(row.name, reason) for row in comparison.rows for reason in _reasons(row)]:
        print_line()
        print_facts(reasons)
    if comparison.caveat is not None:
        print_line()
        finding = "Every row is sound." if comparison.sound else "Not every row is sound."
        print_verdict(qualified(finding, comparison.caveat), comparison.sound)


def _routing_cells(row: Scored | Refused) -> list[object]:
    if isinstance(row, Refused):
        return [row.name, "cannot route", *[None] * (len(_COMPARISON_HEADER) - 2)]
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


def _reasons(row: Scored | Refused) -> Iterator[str]:
    if isinstance(row, Refused):
        yield from row.error.split("\n")
        return
    yield from row.verdict.problems
    if row.verdict.reassurance:
        yield row.verdict.reassurance
    if row.verdict.adaptive_switches:
        yield "its switches adapt, so its loads count an even spread"
