"""Reports and plots as files, for a run or a study."""

import importlib.util
from pathlib import Path
from typing import Any, Literal, TypeAlias

from emu.base.errors import UsageError
from emu.base.files import PathLike, whole_file, write_file
from emu.base.inputs import guarded, refuse_inputs
from emu.report.graphics.picture import Picture, svg
from emu.report.page import Page, html_of
from emu.report.run_page import run_page
from emu.report.study.failures import FailureView
from emu.report.study.order import OrderView
from emu.report.study.origin import OriginView
from emu.report.study.view import StudyView
from emu.scenario.result import Result
from emu.study.base import Study

Finding: TypeAlias = Result | Study[Any]

_VIEWS: dict[str, type[StudyView[Any]]] = {"order": OrderView, "failures": FailureView, "origin": OriginView}


def write_report(finding: Finding, path: PathLike, *, source: str = "") -> None:
    """Write a run's result or a study as one HTML file.

    `source` names a run's fabric in the heading; a study knows its own."""
    page = _page(finding, source)
    with guarded(finding.read_from):
        write_file(path, html_of(page))


def save_plot(finding: Finding, path: PathLike) -> None:
    """Save a report's first picture, as SVG or PNG by the file's suffix."""
    require_plot_format(Path(path).suffix)
    if not (pictures := _page(finding).pictures):
        raise UsageError("there is nothing to plot")
    with guarded(finding.read_from):
        _save(next(iter(pictures.values())), Path(path))


def save_plots(finding: Finding, folder: PathLike, format: Literal["svg", "png"] = "svg") -> list[Path]:
    """Save each picture of a report in a file of its own."""
    require_plot_format(format)
    pictures = {Path(folder, f"{name}.{format}"): picture for name, picture in _page(finding).pictures.items()}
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


def _page(finding: Finding, source: str = "") -> Page:
    if isinstance(finding, Result):
        return run_page(finding, source)
    if isinstance(finding, Study):
        return view_of(finding).page()
    raise UsageError(f"a report is of a run's result or of a study, not of a {type(finding).__name__}")


def _save(picture: Picture, path: Path) -> None:
    if path.suffix.lower() == ".svg":
        write_file(path, svg(picture))
    else:
        from emu.report.graphics.raster import write_png  # noqa: PLC0415 - it takes 400 ms

        with whole_file(path) as stream:
            write_png(picture, stream)
