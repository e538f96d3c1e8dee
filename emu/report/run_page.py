"""The report of one run."""

from collections.abc import Iterator

from emu.base.text import duration
from emu.fabric.model import End
from emu.report.fabric import cable_listings, describe_fabric, link_namer
from emu.report.graphics.charts import Measure, Series, histograms
from emu.report.graphics.drawing import Colouring, discovery_drawing, draw_fabric, drawing_note
from emu.report.graphics.layout import lay_out
from emu.report.graphics.scales import Scale, number
from emu.report.page import Facts, Page, Plots, Section, Table
from emu.report.run import is_all_well, run_facts, what_changed
from emu.scenario.result import Result

_BUSIEST_LISTED = 10


def run_page(result: Result, source: str = "") -> Page:
    verdict = result.verdict
    cables = [
        Section(each.heading, "", Table(each.header, each.rows)) for each in cable_listings(verdict, result.routing)
    ]
    earlier = [f"At the start, {each}" for each in result.what_if.before.problems] if result.what_if else []
    lost = [(number(result.hosts_out_of_reach), "hosts lost")] * bool(result.hosts_out_of_reach)
    return Page(
        title=f"One run of {result.engine}" + (f", with {what_changed(result.what_if)}" if result.what_if else ""),
        subject=f"{describe_fabric(result.fabric, source)}; seed {result.seed}",
        answer=[result.conclusion, *earlier, *(verdict.problems if result.routing else ())],
        good=is_all_well(result),
        tiles=[
            *lost,
            (number(verdict.unreachable_pairs), "host pairs unreachable"),
            (number(result.lanes_needed), "lane needed" if result.lanes_needed == 1 else "lanes needed"),
            (number(verdict.max_channel_routes), "routes on the busiest link"),
            (f"{verdict.mean_hops:.2f}", "hops on average"),
            (duration(result.statistics.time_ns), "of virtual time"),
        ],
        sections=[*_drawings(result), *_load(result), *cables, Section("Details", "", Facts(list(run_facts(result))))],
        warnings=result.warnings,
    )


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
        "discovery-order": discovery_drawing(
            "As discovery spread", fabric, layout, result.discovery_order, result.found_from
        ),
    }
    note = f"A line is coloured for its busier direction. {drawing_note(layout)}"
    yield Section(f"The {layout.shape}", note, Plots(pictures))


def _load(result: Result) -> Iterator[Section]:
    verdict = result.verdict
    if verdict.max_channel_routes:
        routes = Series([verdict.load.routes.tolist()])
        picture = histograms("Links by their routes", [Measure("Routes on a link")], [routes], "link")
        note = "The count of links between switches, in each direction, by the routes between hosts that cross them."
        note += " Switches adapt, so each route is spread evenly over their choices." * bool(verdict.adaptive_switches)
        yield Section("How even the load is", note, Plots({"load-histogram": picture}))
        name_link = link_namer(verdict.fabric)
        busiest = [(name_link(end), count) for end, count in verdict.load.busiest(_BUSIEST_LISTED)]
        yield Section("The busiest links", "", Table(("link", "routes"), busiest))
