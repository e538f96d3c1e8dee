"""An audit of someone's tables, and one traced path, in the terminal."""

from collections.abc import Sequence

from emu.base.text import counted, qualified
from emu.fabric.model import Fabric
from emu.report.fabric import cable_listings, cable_rate, describe_fabric, link_namer, print_listings
from emu.report.terminal import print_facts, print_line, print_table, print_verdict
from emu.report.verdict import verdict_facts, verdict_sentence
from emu.verify.outcome import Outcome
from emu.verify.paths import Path
from emu.verify.verdict import Verdict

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
