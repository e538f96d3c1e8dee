"""A fabric and its cables, in words."""

from collections.abc import Callable
from typing import NamedTuple

from emu.base.text import counted
from emu.fabric.labels import distinct_labels
from emu.fabric.model import Cable, End, Fabric
from emu.report.terminal import print_line, print_table
from emu.routing.cabling import Departure, departures
from emu.routing.contract import Routing
from emu.verify.slow_links import SlowLink
from emu.verify.verdict import Verdict

_MOST_PRINTED = 20


def describe_fabric(fabric: Fabric, source: str = "") -> str:
    """`torus:3: 3 switches, 3 hosts, 6 cables`, and the machines if some have several adapters."""
    sizes = counted(len(fabric.switches), "switch"), counted(len(fabric.hosts), "host")
    text = f"{source}{': ' * bool(source)}{', '.join(sizes)}, {counted(fabric.cable_count, 'cable')}"
    homes = [machine for host in fabric.hosts if " " in host.name and (machine := host.machine)]
    if (machines := len(set(homes))) < len(homes):
        text += f"; {len(homes):,} of the hosts are adapters of {counted(machines, 'machine')}"
    return text


def cable_rate(cable: Cable) -> str:
    return f"{cable.width}x {cable.speed.name}"


def link_namer(fabric: Fabric) -> Callable[[End], str]:
    """Names a link by the port that sends on it."""
    labels = distinct_labels(fabric.nodes.values())
    return lambda sender: " -> ".join(f"{labels[guid]}:{port}" for guid, port in (sender, fabric.cable(sender).b))


class Listing(NamedTuple):
    """A table of cables, for the terminal or a page."""

    heading: str
    header: tuple[str, ...]
    rows: list[tuple[object, ...]]


def cable_listings(verdict: Verdict, routing: Routing | None = None) -> list[Listing]:
    return listings_of(verdict.fabric, verdict.slow_links, departures(routing))


def listings_of(fabric: Fabric, slow_links: list[SlowLink], by_kind: dict[str, list[Departure]]) -> list[Listing]:
    """The cables that are slow, or that seem missing or misplaced. Empty tables are left out."""
    labels = distinct_labels(fabric.nodes.values()) if slow_links else {}
    slow: list[tuple[object, ...]] = [
        (*(f"{labels[guid]}:{port}" for guid, port in (link.cable.a, link.cable.b)), link.rate, link.usual_rate)
        for link in slow_links
    ]
    listings = [Listing("Slow cables", ("Slow cable from", "To", "Rate", "Its peers"), slow)]
    for kind, found in by_kind.items():
        header = f"{kind.capitalize()} cable from", "To", "Cables"
        listings.append(Listing(f"Cables that seem {kind}", header, [(*each.labels, each.cables) for each in found]))
    return [listing for listing in listings if listing.rows]


def print_listings(listings: list[Listing]) -> None:
    for listing in listings:
        print_line()
        print_table(listing.header, listing.rows[:_MOST_PRINTED])
        if len(listing.rows) > _MOST_PRINTED:
            print_line(f"and {len(listing.rows) - _MOST_PRINTED:,} more; --json lists them all")
