"""An audit of someone's tables, and one traced path, in the terminal."""

from collections.abc import Sequence

from emu.base.text import counted, qualified
from emu.fabric.model import Fabric
from emu.jobs.cabling import CablingAudit, Tier
from emu.jobs.compare import Comparison, Refused, Scored
from emu.report.fabric import cable_listings, cable_rate, describe_fabric, link_namer, listings_of, print_listings
from emu.report.terminal import labelled, print_facts, print_line, print_table, print_verdict
from emu.report.verdict import verdict_facts, verdict_sentence, verdict_word
from emu.verify.outcome import Outcome
from emu.verify.paths import Path
from emu.verify.verdict import Verdict

# JOINED audit.py
_BUSIEST = 5


def print_audit(fabric: Fabric, verdict: Verdict) -> None:
    print_facts([("Subnet", describe_fabric(fabric)), *verdict_facts(fabric, verdict)])
    failed = [path for failure in verdict.failures for path in failure.examples]
    _print_section(("From", "To", "Why it fails"), [(*_ends(fabric, path), path.problem) for path in failed])
    detours = [(*_ends(fabric, path), path.hops, fewest) for path, fewest in verdict.detour_examples]
    _print_section(("Detour from", "To", "Hops", "Fewest"), detours)
    name_link = link_namer(fabric)
    busiest = [(name_link(end), routes) for end, routes in verdict.load.busiest(_BUSIEST) if routes]
    _print_section(("Busiest links", "Routes"), busiest)
    print_listings(cable_listings(verdict))
    print_line()
    print_verdict(verdict_sentence(verdict), verdict.sound)


def print_paths(fabric: Fabric, paths: Sequence[Path], caveat: str | None) -> None:
    for path in paths:
        if path is not paths[0]:
            print_line()
        _print_path(fabric, path, caveat)


def _print_path(fabric: Fabric, path: Path, caveat: str | None) -> None:
    source, destination = _ends(fabric, path)
    print_line(f"{source} to {destination}, " + (f"LID {path.lid}, SL {path.service_level}" if path.lid else "no LID"))
    header = ["From", "To", "Link", "VL"] + ["Choice of ports"] * any(path.choices)
    cables = [
        (fabric.label(cable.a), fabric.label(cable.b), cable_rate(cable), lane, ",".join(map(str, ports)) or None)
        for cable, lane, ports in zip(path.cables, path.lanes, path.choices, strict=True)
    ]
    _print_section(header, [cells[: len(header)] for cells in cables])
    print_line()
    if path.delivered:
        finding = f"Delivered after {counted(path.hops, 'hop')} between switches"
        finding += ", and by every other choice too." if any(path.choices) else "."
    else:
        finding = f"{'Unknown' if path.outcome is Outcome.UNKNOWN else 'Not delivered'}: {path.problem}."
    print_verdict(qualified(finding, caveat), path.delivered)


def _ends(fabric: Fabric, path: Path) -> tuple[str, str]:
    return fabric.label(path.source), fabric.label(path.destination)


def _print_section(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    if rows:
        print_line()
        print_table(header, rows)


# JOINED cabling.py
# JOINED An audit of the cabling, in the terminal.
_MOST_OF_A_KIND = 20
_TIER_HEADER = "Tier", "Switches", "Gbit/s down", "Gbit/s up", "Oversubscription", "At worst"


def print_cabling(audit: CablingAudit) -> None:
    facts = [("Subnet", describe_fabric(audit.fabric)), ("Shape", audit.description)]
    print_facts([*facts, *(("", note) for note in audit.notes)])
    if len(audit.tiers) > 1:
        print_line()
        print_table(_TIER_HEADER, map(_tier_cells, audit.tiers))
    departures = {"missing": audit.missing_cables, "extra": audit.extra_cables}
    print_listings(listings_of(audit.fabric, audit.slow_links, departures))
    if audit.findings:
        print_line()
        print_facts(_finding_facts(audit))
    print_line()
    if faults := [counted(count, kind.replace("_", " ")) for kind, count in audit.faults.items()]:
        print_verdict(f"The cabling has faults: {', '.join(faults)}. No tables were judged.", good=False)
    else:
        print_verdict("No fault was found in the cabling. No tables were judged.", good=True)


def _tier_cells(tier: Tier) -> list[object]:
    sizes: list[object] = [tier.tier, tier.switches, round(tier.down_gbps), round(tier.up_gbps)]
    if tier.oversubscription is None:
        return [*sizes, None, None]
    worst = f"{tier.worst_oversubscription:.2f}:1 on {tier.worst_switch}"
    return [
        *sizes,
        f"{tier.oversubscription:.2f}:1",
        worst if tier.worst_oversubscription != tier.oversubscription else None,
    ]


def _finding_facts(audit: CablingAudit) -> list[tuple[str, str]]:
    facts = []
    for kind in dict.fromkeys(finding.kind for finding in audit.findings):
        lines = [finding.text for finding in audit.findings if finding.kind == kind]
        if len(lines) > _MOST_OF_A_KIND:
            lines[_MOST_OF_A_KIND:] = [f"and {len(lines) - _MOST_OF_A_KIND:,} more; --json lists them all"]
        facts += labelled(kind.replace("_", " ").capitalize(), lines)
    return facts


# JOINED comparison.py
# JOINED Routings side by side, in the terminal.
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
