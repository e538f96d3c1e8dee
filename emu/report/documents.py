"""The HTML report and the plots of a run or a study, as files. The page of a single run is laid out here too."""

import importlib.util
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, TypeAlias

from emu.base.errors import UsageError
from emu.base.files import PathLike, guarded, refuse_inputs, whole_file, write_file
from emu.base.text import duration, first_few
from emu.fabric.model import End
from emu.report.facts import describe_fabric, link_namer
from emu.report.graphics.charts import Measure, Series, histograms
from emu.report.graphics.drawing import discovery_drawing, drawing_note, load_drawing
from emu.report.graphics.layout import lay_out
from emu.report.graphics.picture import Picture, svg
from emu.report.graphics.scales import number
from emu.report.page import Facts, Page, Plots, Section, html_of
from emu.report.run import is_all_well, odd_cables, run_facts
from emu.report.study.failures import FailureView
from emu.report.study.order import OrderView
from emu.report.study.origin import OriginView
from emu.report.study.view import StudyView
from emu.report.terminal import Table
from emu.scenario.result import Result
from emu.study.base import Study

Finding: TypeAlias = Result | Study[Any]
"""What a report can be made of."""

_BUSIEST_LISTED = 10
_VIEWS: dict[str, type[StudyView[Any]]] = {"order": OrderView, "failures": FailureView, "origin": OriginView}


def write_report(finding: Finding, path: PathLike, *, source: str = "") -> None:
    """Write a run's result or a study as one HTML file.

    `source` names a run's fabric in the heading; a study knows its own."""
    page = page_of(finding, source)
    with guarded(finding.read_from):
        write_file(path, html_of(page))


def save_plot(finding: Finding, path: PathLike) -> None:
    """Save a report's first picture, as SVG or PNG by the file's suffix."""
    require_plot_format(Path(path).suffix)
    if (picture := page_of(finding).main_picture) is None:
        raise UsageError("there is nothing to plot")
    with guarded(finding.read_from):
        _save(picture, Path(path))


def save_plots(finding: Finding, folder: PathLike, format: Literal["svg", "png"] = "svg") -> list[Path]:
    """Save each picture of a report in a file of its own."""
    require_plot_format(format)
    pictures = {Path(folder, f"{name}.{format}"): picture for name, picture in page_of(finding).pictures.items()}
    with guarded(finding.read_from):
        refuse_inputs(pictures)
        for path, picture in pictures.items():
            _save(picture, path)
    return list(pictures)


def require_plot_format(suffix: str) -> None:
    kind = suffix.lower().removeprefix(".")
    if kind not in ("svg", "png"):
        raise UsageError(f"a plot is saved as .svg or .png, not as {suffix or 'a file with no suffix'}")
    if kind == "png" and importlib.util.find_spec("matplotlib") is None:
        raise UsageError("PNG needs matplotlib: pip install matplotlib (emu's plot extra); SVG needs nothing")


def view_of(study: Study[Any]) -> StudyView[Any]:
    return _VIEWS[study.KIND](study)


def page_of(finding: Finding, source: str = "") -> Page:
    if isinstance(finding, Result):
        return _run_page(finding, source)
    if isinstance(finding, Study):
        return view_of(finding).page()
    raise UsageError(f"a report is of a run's result or of a study, not of a {type(finding).__name__}")


def _save(picture: Picture, path: Path) -> None:
    if path.suffix.lower() == ".svg":
        write_file(path, svg(picture))
    else:
        from emu.report.graphics.raster import write_png  # noqa: PLC0415 - importing it takes 400 ms

        with whole_file(path) as stream:
            write_png(picture, stream)


def _run_page(result: Result, source: str) -> Page:
    verdict = result.verdict
    title = f"One run of {result.engine}"
    answer = [result.conclusion]
    if what_if := result.what_if:
        changes = {"drained": what_if.drained, "failed": what_if.failed, "cut": what_if.cut}
        title += ", with " + ", and ".join(f"{first_few(names)} {verb}" for verb, names in changes.items() if names)
        answer += [f"At the start, {problem}" for problem in what_if.before.problems]
    if result.routing:
        answer += verdict.problems
    tiles = [
        (number(verdict.unreachable_pairs), "host pairs unreachable"),
        (number(result.lanes_needed), "lane needed" if result.lanes_needed == 1 else "lanes needed"),
        (number(verdict.max_channel_routes), "routes on the busiest link"),
        (f"{verdict.mean_hops:.2f}", "hops on average"),
        (duration(result.statistics.time_ns), "of virtual time"),
    ]
    if result.hosts_out_of_reach:
        tiles.insert(0, (number(result.hosts_out_of_reach), "hosts lost"))
    return Page(
        title=title,
        subject=f"{describe_fabric(result.fabric, source)}; seed {result.seed}",
        answer=answer,
        good=is_all_well(result),
        tiles=tiles,
        sections=list(_run_sections(result)),
        warnings=result.warnings,
    )


def _run_sections(result: Result) -> Iterator[Section]:
    verdict = result.verdict
    fabric = result.what_if.before.fabric if result.what_if else verdict.fabric
    if layout := lay_out(fabric, result.routing):
        now = verdict.fabric.nodes
        ends = (End(switch.guid, port) for switch in fabric.switches for port in switch.links)
        broken = {end for end in ends if end.guid not in now or end.port not in now[end.guid].links}
        spread = discovery_drawing("As discovery spread", fabric, layout, result.discovery_order, result.found_from)
        pictures = {"load": load_drawing(fabric, layout, verdict, broken), "discovery-order": spread}
        note = f"A line is coloured for its busier direction. {drawing_note(layout)}"
        yield Section(f"The {layout.shape}", note, Plots(pictures))
    if verdict.max_channel_routes:
        routes = Series([verdict.load.routes.tolist()])
        picture = histograms("Links by their routes", [Measure("Routes on a link")], [routes], "link")
        note = "The count of links between switches, in each direction, by the routes between hosts that cross them."
        if verdict.adaptive_switches:
            note += " Switches adapt, so each route is spread evenly over their choices."
        yield Section("How even the load is", note, Plots({"load-histogram": picture}))
        name_link = link_namer(verdict.fabric)
        busiest = [(name_link(end), count) for end, count in verdict.load.busiest(_BUSIEST_LISTED)]
        yield Section("The busiest links", "", Table(("link", "routes"), busiest))
    yield from (Section(heading, "", table) for heading, table in odd_cables(result).items())
    yield Section("Details", "", Facts(list(run_facts(result))))
