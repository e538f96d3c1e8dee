"""The report of one run."""

from collections.abc import Iterator

from emu.base.text import counted, duration
from emu.emulation.result import Result
from emu.fabric.model import End, Fabric
from emu.report.graphics.charts import Measure, Series, histograms
from emu.report.graphics.drawing import Colouring, draw_fabric
from emu.report.graphics.layout import Layout, lay_out
from emu.report.graphics.picture import Picture
from emu.report.graphics.scales import TIDE, Scale, number
from emu.report.page import Facts, Page, Plots, Section, Table
from emu.report.run import conclusion, run_facts
from emu.report.verdict import link_namer

_BUSIEST_LISTED = 10


def run_page(result: Result, source: str = "") -> Page:
    verdict = result.verdict
    return Page(
        title=f"One run of {result.engine}",
        subject=f"{describe_fabric(source, result.fabric)}; seed {result.seed}",
        answer=[conclusion(result), *(verdict.problems if result.routing else ())],
        good=result.sound,
        tiles=[
            (number(verdict.unreachable_pairs), "host pairs unreachable"),
            (number(result.lanes_needed), "lane needed" if result.lanes_needed == 1 else "lanes needed"),
            (number(verdict.max_channel_routes), "routes on the busiest link"),
            (f"{verdict.mean_hops:.2f}", "hops on average"),
            (duration(result.statistics.time_ns), "of virtual time"),
        ],
        sections=[*_drawings(result), *_load(result), Section("Details", "", Facts(list(run_facts(result))))],
        warnings=result.warnings,
    )


def describe_fabric(source: str, fabric: Fabric) -> str:
    sizes = counted(len(fabric.switches), "switch"), counted(len(fabric.hosts), "host")
    return f"{source}{': ' * bool(source)}{', '.join(sizes)}, {counted(fabric.cable_count, 'cable')}"


def drawing_note(layout: Layout) -> str:
    note = "Hosts are not drawn, and parallel cables are one line."
    if mesh := layout.mesh:
        note += " A stub at an edge wraps round." * any(mesh.wrapped[:2])
        note += " A slanted stub leads to the next slice." * (len(mesh.dims) > 2)
    return note


def discovery_drawing(title: str, fabric: Fabric, layout: Layout, order: list[int]) -> Picture:
    places = {guid: place for place, guid in enumerate(order, 1)}
    scale = Scale.over("Place in the order of discovery", places.values(), TIDE)
    return draw_fabric(title, fabric, layout, switches=Colouring(places, scale))


def _drawings(result: Result) -> Iterator[Section]:
    verdict = result.verdict
    fabric = result.what_if.before.fabric if result.what_if else verdict.fabric
    if (layout := lay_out(fabric, result.routing)) is None:
        return
    now = verdict.fabric.nodes
    ends = (End(switch.guid, port) for switch in fabric.switches for port in switch.links)
    broken = {end for end in ends if end.guid not in now or end.port not in now[end.guid].links}
    load = Colouring[End](verdict.channel_routes, Scale.over("Routes on a link", verdict.channel_routes.values()))
    loop = [channel.sender for channel in verdict.credit_loop or ()]
    pictures = {
        "load": draw_fabric("By load", fabric, layout, cables=load, broken=broken, loop=loop),
        "discovery-order": discovery_drawing("By discovery order", fabric, layout, result.discovery_order),
    }
    note = f"A line is coloured for its busier direction. {drawing_note(layout)}"
    yield Section(f"The {layout.shape}", note, Plots(pictures))


def _load(result: Result) -> Iterator[Section]:
    verdict = result.verdict
    if verdict.max_channel_routes:
        routes = Series([verdict.load.routes.tolist()])
        picture = histograms("Links by their routes", [Measure("Routes on a link")], [routes], "link")
        note = "The count of links between switches, in each direction, by the routes between hosts that cross them."
        yield Section("How even the load is", note, Plots({"load-histogram": picture}))
        name_link = link_namer(verdict.fabric)
        busiest = [(name_link(end), count) for end, count in verdict.load.busiest(_BUSIEST_LISTED)]
        yield Section("The busiest links", "", Table(("link", "routes"), busiest))
