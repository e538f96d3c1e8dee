"""An audit of the cabling, in the terminal."""

from emu.base.text import counted
from emu.jobs.cabling import CablingAudit, Tier
from emu.report.fabric import describe_fabric, listings_of, print_listings
from emu.report.terminal import labelled, print_facts, print_line, print_table, print_verdict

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
