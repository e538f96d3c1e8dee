"""What an origin study found, in words, tables and pictures."""

from collections.abc import Iterator, Sequence

from emu.base.text import counted
from emu.report.graphics.charts import Measure, Series, bubbles, histograms
from emu.report.graphics.drawing import heat_map
from emu.report.graphics.layout import mesh_layout
from emu.report.graphics.scales import TIDE, Colouring, number
from emu.report.page import Facts, Plots, Section
from emu.report.study.view import StudyView, span, with_figures
from emu.report.terminal import Fact, Table
from emu.study.origin import OriginRow, OriginStudy
from emu.study.statistics import Spread, distinct

_CLEAR_CORRELATION = 0.3
_TITLES = {"lanes": "Lanes needed", "max_channel_routes": "Routes on the busiest link"}


class OriginView(StudyView[OriginStudy]):
    TITLE = "Does the origin of the mesh matter?"

    def answer(self) -> Iterator[str]:
        study = self.study
        lanes, load = _spreads(study.rows)
        if lanes is None or load is None:
            yield "No run gave a routing, so there is nothing to compare."
            return
        if lanes.least < lanes.most:
            needed = counted(int(lanes.least), "lane")
            yield f"Yes: the origin decides whether the routes need {needed} or as many as {lanes.most}."
        elif any(row.failed for row in study.rows):
            yield f"Some origins gave no routing. Each of the others needs {counted(int(lanes.most), 'lane')}."
        elif load.least < load.most:
            yield f"For the load, but not for the lanes: every origin needs {counted(int(lanes.most), 'lane')}."
        else:
            yield f"No: every origin needs {counted(int(lanes.most), 'lane')}, and loads the busiest link alike."
        if study.has_fabric and study.mesh.is_intact:
            yield f"The {study.mesh.shape} is intact, so there is no defect to measure a distance from."
        elif study.has_fabric:
            yield f"The {study.mesh.shape} has {study.mesh.damage}."
        if study.best.badness() < study.worst.badness():
            fewest = f"{sum(row.lanes == lanes.least for row in study.rows):,} of {counted(len(study.rows), 'origin')}"
            yield f"The fewest lanes are enough from {fewest}; the best is {_place(study.best)}."
        if exceeding := sum(row.exceeds_lanes for row in study.rows):
            limit = counted(study.subject.max_lanes, "lane")
            yield f"The limit of {limit} is exceeded from {counted(exceeding, 'origin')}."
        for name, subject in (("lanes", "The lanes needed"), ("max_channel_routes", "The routes on the busiest link")):
            if (r := study.correlation(name)) is not None:
                trend = "hardly follow" if abs(r) < _CLEAR_CORRELATION else "fall with" if r < 0 else "rise with"
                yield f"{subject} {trend} the origin's distance from the defects (correlation {r:.2f})."

    def table(self) -> Table:
        rows = []
        for hops, group in self.study.by_distance.items() or [(None, self.study.rows)]:
            lanes, load = _spreads(group)
            mean = round(lanes.mean, 2) if lanes else None
            rows.append((hops, len(group), span(lanes), mean, span(load), sum(not r.sound for r in group)))
        return Table(("hops from a defect", "origins", "lanes", "mean lanes", "busiest link", "unsound"), rows)

    def replays(self) -> list[Fact]:
        best, worst = self.study.best, self.study.worst
        rows = {"Any origin": best} if best is worst else {"Best": best, "Worst": worst}
        return [(with_figures(word, row), self.study.replay(row)) for word, row in rows.items()]

    def tiles(self) -> list[tuple[str, str]]:
        rows = self.study.rows
        lanes, load = _spreads(rows)
        return [
            (number(len(rows)), "origins tried"),
            (number(distinct(row.routes_digest for row in rows)), "distinct routings"),
            (span(lanes), "lanes needed"),
            (span(load), "routes on the busiest link"),
            (number(sum(not row.sound for row in rows)), "unsound or past the lanes"),
        ]

    def sections(self) -> Iterator[Section]:
        study = self.study
        rows = [row for row in study.rows if not row.failed]
        note = "Each tile is a switch, and shows the result of taking it as the origin."
        if study.has_fabric:
            yield Section(f"The {study.mesh.shape}, origin by origin", note, self._maps())
        limits = {"lanes": study.subject.max_lanes}
        measures = {name: Measure(title, limit=limits.get(name)) for name, title in _TITLES.items()}
        if rows and study.by_distance:
            panels = {
                measure: [(row.defect_distance or 0, getattr(row, name)) for row in rows]
                for name, measure in measures.items()
            }
            picture = bubbles("Against distance", "hops from the origin to the nearest defect", panels, "origin")
            note = "A dot's area counts origins, and the line joins the means."
            yield Section("Against distance from the defects", note, Plots({"distance": picture}))
        series = Series([[getattr(row, name) for row in rows] for name in measures])
        picture = histograms("Origins by their routing", list(measures.values()), [series], "origin")
        yield Section("All the origins", "Each bar counts origins.", Plots({"origins": picture}))
        yield Section("By distance", "", self.table())
        yield Section(
            "Best and worst origins", "Each command repeats its run exactly.", Facts(self.replays(), are_commands=True)
        )

    def _maps(self) -> Plots:
        mesh = self.study.mesh
        colourings = {}
        for name, title in _TITLES.items():
            values = {int(row.guid, 16): getattr(row, name) for row in self.study.rows if not row.failed}
            colourings[f"{name.replace('_', '-')}-map"] = Colouring(title, values)
        if mesh.defect_distances:
            colourings["defect-map"] = Colouring("Hops from a defect", mesh.defect_distances, TIDE)
        layout = mesh_layout(mesh, as_grid=True)
        return Plots({name: heat_map(self.study.subject.subnet, layout, each) for name, each in colourings.items()})


def _spreads(rows: Sequence[OriginRow]) -> tuple[Spread | None, Spread | None]:
    """The spread of the lanes needed, and that of the routes on the busiest link."""
    return Spread.of(row.lanes for row in rows), Spread.of(row.max_channel_routes for row in rows)


def _place(row: OriginRow) -> str:
    hops = row.defect_distance
    return row.origin if hops is None else f"{row.origin}, {counted(hops, 'hop')} from a defect"
