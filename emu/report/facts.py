"""A fabric, its cables and a verdict in words, for the terminal, a page or a notebook.

A *fact* is a pair of a label and a line of text. An empty label continues the fact before it.
"""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from emu.base.text import counted, first_few
from emu.fabric.model import Cable, End, Fabric, distinct_labels
from emu.report.terminal import Fact, Table, labelled, print_section
from emu.routing.departures import Departure
from emu.verify.slow_links import SlowLink
from emu.verify.verdict import Verdict

if TYPE_CHECKING:
    from emu.verify.access import Access

_MOST_CABLES_PRINTED = 20
_MOST_PARTITIONS = 8


def describe_fabric(fabric: Fabric, source: str = "") -> str:
    """Such as `torus:3: 3 switches, 3 hosts, 6 cables`. It also counts the machines if any has several adapters."""
    sizes = counted(len(fabric.switches), "switch"), counted(len(fabric.hosts), "host")
    text = f"{', '.join(sizes)}, {counted(fabric.cable_count, 'cable')}"
    owners = [machine for host in fabric.hosts if " " in host.name and (machine := host.machine)]
    if (machines := len(set(owners))) < len(owners):
        text += f"; {len(owners):,} of the hosts are adapters of {counted(machines, 'machine')}"
    return f"{source}: {text}" if source else text


def cable_rate(cable: Cable) -> str:
    return f"{cable.width}x {cable.speed.name}"


def link_namer(fabric: Fabric) -> Callable[[End], str]:
    """A function that names a link, as `leaf-0:3 -> spine-1:1`, given the port that sends on it."""
    labels = distinct_labels(fabric.nodes.values())
    return lambda sender: " -> ".join(f"{labels[guid]}:{port}" for guid, port in (sender, fabric.cable(sender).b))


def cable_tables(
    fabric: Fabric, slow_links: list[SlowLink], departures: dict[str, list[Departure]]
) -> dict[str, Table]:
    """The cables that are slow, or that seem missing or extra, by heading. Empty tables are left out."""
    labels = distinct_labels(fabric.nodes.values()) if slow_links else {}
    slow = [
        (*(f"{labels[guid]}:{port}" for guid, port in (link.cable.a, link.cable.b)), link.rate, link.usual_rate)
        for link in slow_links
    ]
    tables = {"Slow cables": Table(("Slow cable from", "To", "Rate", "Its peers"), slow)}
    for kind, found in departures.items():
        header = f"{kind.capitalize()} cable from", "To", "Cables"
        tables[f"Cables that seem {kind}"] = Table(header, [(*each.labels, each.cables) for each in found])
    return {heading: table for heading, table in tables.items() if table.rows}


def print_cable_tables(tables: dict[str, Table]) -> None:
    for table in tables.values():
        print_section(*table, most=_MOST_CABLES_PRINTED)


def verdict_word(verdict: Verdict) -> str:
    """`sound`, `unsound`, or `unproven` for tables whose only fault is that some of them are damaged or missing."""
    if verdict.unreachable_pairs or verdict.unreachable_switches or verdict.credit_loop or verdict.service_problems:
        return "unsound"
    return "sound" if verdict.sound else "unproven"


def verdict_sentence(verdict: Verdict) -> str:
    return f"The tables are {verdict_word(verdict)}{f': {verdict.reassurance}' if verdict.reassurance else ''}."


def starting_facts(before: Verdict) -> list[Fact]:
    """The warning that opens the summary of a what-if whose tables were not sound to begin with."""
    if before.sound:
        return []
    harm = f": {before.reassurance}" if before.reassurance else ""
    headline = f"NOT SOUND before anything changed{harm}. Healing may hide this in the figures below."
    return labelled("Starting tables", [headline, *before.problems])


def verdict_facts(verdict: Verdict) -> Iterator[Fact]:
    """Reachability, partitions, the SA, multicast, paths, load and credit loops, with an example of each fault."""
    name_link = link_namer(verdict.fabric)
    yield from labelled(
        "Routed" if verdict.access else "Reachability", [_reachability(verdict), *verdict.path_problems]
    )
    if verdict.access is not None:
        yield from labelled("Allowed", _partition_lines(verdict.fabric, verdict.access))
    if (service := verdict.path_service) is not None and (service.state != "unasked" or service.problems):
        yield from labelled("Path service", [service.summary, *service.problems])
    if (multicast := verdict.multicast) is not None:
        members = counted(sum(len(group.members) for group in multicast.groups), "member")
        summary = f"{counted(len(multicast.groups), 'group')} with {members}"
        if not multicast.problems:
            summary += ", each reached once"
        if levels := sorted({group.service_level for group in multicast.groups} - {0}):
            summary += f", with trees on SL {', '.join(map(str, levels))}"
        yield from labelled("Multicast", [summary, *multicast.problems])
    if verdict.max_hops:
        detours = counted(verdict.detours, "detour") if verdict.detours else "all shortest"
        hops = f"{verdict.mean_hops:.2f} hops on average, {verdict.max_hops} at most"
        yield "Paths", f"{hops}, {detours}, on {counted(verdict.lanes, 'lane')}"
    if verdict.adaptive_switches:
        judged = "" if verdict.unknown_pairs else "; every choice is judged, and loads count an even spread"
        yield "Adaptive", counted(verdict.adaptive_switches, "switch adapts", "switches adapt") + judged
    if verdict.max_channel_routes:
        [(end, routes)] = verdict.load.busiest(1)
        yield "Busiest link", f"{counted(routes, 'route')} on {name_link(end)}"
    yield from labelled("Credit loop", _credit_loop_lines(verdict, name_link))


def _reachability(verdict: Verdict) -> str:
    pairs = counted(verdict.pairs, "host pair")
    if not verdict.failures:
        return f"all {pairs} and every switch" if verdict.fabric.switches else f"all {pairs}"
    others = {"unreachable": verdict.unreachable_pairs, "unknown": verdict.unknown_pairs}
    reached = verdict.pairs - sum(others.values())
    return ", ".join([f"{reached:,} of {pairs}", *(f"{count:,} {state}" for state, count in others.items() if count)])


def _partition_lines(fabric: Fabric, access: "Access") -> Iterator[str]:
    yield f"{access.allowed_pairs:,} of {counted(access.pairs, 'host pair')}"
    for p_key, members in list(access.members.items())[:_MOST_PARTITIONS]:
        lists = []
        for membership, is_full in (("full", True), ("limited", False)):
            if ports := [fabric.label(end) for end in members if members[end] == is_full]:
                lists.append(f"{len(ports):,} {membership} ({first_few(ports, 2)})")
        yield f"{p_key:#06x} {access.names.get(p_key, '')}".strip() + f": {', '.join(lists)}"
    if (more := len(access.members) - _MOST_PARTITIONS) > 0:
        yield f"and {counted(more, 'more partition')}; --json lists them"
    yield from access.problems


def _credit_loop_lines(verdict: Verdict, name_link: Callable[[End], str]) -> Iterator[str]:
    if verdict.path_service is not None and not verdict.path_service.levels_known:
        yield "not judged"
    elif verdict.credit_loop is None:
        yield "none among the known paths" if verdict.unknown_pairs else "none"
    else:
        cause = " of unicast and multicast" if verdict.multicast and verdict.multicast.closes_credit_loop else ""
        yield f"{counted(len(verdict.credit_loop), 'link')}{cause}, each waiting for the next:"
        yield from (f"{name_link(link.sender)} on VL{link.lane}" for link in verdict.credit_loop)
