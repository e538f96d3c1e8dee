"""The origin study: does it matter which switch of a damaged mesh is the origin of its coordinates?"""

import functools
from typing import Any, ClassVar, Unpack

import attrs

from emu.base.errors import UsageError
from emu.base.events import Progress, no_progress
from emu.base.files import PathLike, guarded
from emu.jobs.run import run
from emu.routing.registry import ENGINES
from emu.routing.shapes.mesh import Mesh, find_mesh
from emu.scenario.config.options import Options
from emu.scenario.config.setup import FabricSource, configured
from emu.study.base import Placement, Study, parameters_of, run_study
from emu.study.inputs import StudiedEngine, StudyInputs, prepare
from emu.study.rows import Row, figures_of
from emu.study.statistics import Spread, correlation, tally

_ENGINES_WITH_AN_ORIGIN = ("auto", "lash", "dor")


@attrs.frozen(kw_only=True)
class OriginRow(Row):
    KEY: ClassVar[tuple[str, ...]] = ("guid",)

    guid: str
    origin: str
    coordinates: str
    defect_distance: int | None
    """The hops from the origin to the nearest defect, or None in a mesh that is intact."""


@attrs.frozen(kw_only=True, eq=False, repr=False)
class OriginStudy(Study[OriginRow]):
    """The result of `study_origin`."""

    KIND: ClassVar[str] = "origin"

    _mesh: Mesh | None

    @property
    def mesh(self) -> Mesh:
        if self._mesh is None:
            raise UsageError("the fabric of this stored study was not found, so its mesh is not known")
        return self._mesh

    @property
    def best(self) -> OriginRow:
        return min(self.rows, key=Row.badness)

    @property
    def worst(self) -> OriginRow:
        return max(self.rows, key=Row.badness)

    @property
    def by_distance(self) -> dict[int, list[OriginRow]]:
        distances = tally(row.defect_distance for row in self.rows)
        return {hops: [row for row in self.rows if row.defect_distance == hops] for hops in distances}

    def correlation(self, name: str) -> float | None:
        """The correlation between one figure of the rows and the origin's distance from the defects."""
        known = [row for row in self.rows if row.defect_distance is not None and not row.failed]
        return correlation([row.defect_distance or 0 for row in known], [getattr(row, name) for row in known])

    def replay(self, row: OriginRow) -> str:
        return self._command(origin=self.subject.name_of(int(row.guid, 16)))

    def summary(self) -> dict[str, Any]:
        return {
            "mesh_dims": self._mesh and list(self._mesh.dims),
            "damage": (self._mesh and self._mesh.damage) or None,
            "lanes": {str(lanes): count for lanes, count in tally(row.lanes for row in self.rows).items()},
            "by_distance": [
                {"defect_distance": hops, "origins": len(rows)}
                | {name: _spread(rows, name) for name in ("lanes", "max_channel_routes")}
                for hops, rows in self.by_distance.items()
            ],
            "lanes_distance_correlation": self.correlation("lanes"),
            "best": self._with_replay(self.best),
            "worst": self._with_replay(self.worst),
        }


def _spread(rows: list[OriginRow], name: str) -> dict[str, Any] | None:
    spread = Spread.of(getattr(row, name) for row in rows)
    return attrs.asdict(spread) if spread else None


@guarded()
def study_origin(
    fabric: FabricSource,
    *,
    seed: int = 0,
    jobs: int | None = None,
    scheduler: str | None = None,
    out: PathLike | None = None,
    progress: Progress = no_progress,
    **options: Unpack[Options],
) -> OriginStudy:
    """Run once with each switch of a mesh or torus as the origin. The engine is lash unless another is given."""
    options = configured(options, "only emu's engines have an origin")
    placement = Placement(jobs, scheduler, out, progress)
    if options.get("origin", "search") != "search":
        raise UsageError("this study tries every origin, so none can be given")
    if options.get("mesh") == "off":
        raise UsageError("with mesh analysis off there is no origin to study")
    given = options.get("engine", "lash")
    first = str(given).partition(",")[0]
    if first in ENGINES and first not in _ENGINES_WITH_AN_ORIGIN:
        raise UsageError(f"{first} has no origin; use lash, dor or an engine of your own")
    subject = prepare(fabric, options)
    engine = StudiedEngine(given)
    if not subject.traits.takes_options:
        raise UsageError(f"only emu's own manager can be given an origin, and not {subject.manager_name}")
    if (mesh := find_mesh(subject.subnet)) is None:
        raise UsageError("the switches form no mesh or torus, so there is no origin to study")
    planned = [
        OriginRow(
            guid=f"{guid:#018x}",
            origin=subject.fabric.nodes[guid].label,
            coordinates=f"({' '.join(map(str, cell))})",
            defect_distance=mesh.defect_distances.get(guid),
        )
        for guid, cell in sorted(mesh.coordinates.items(), key=lambda item: item[1])
    ]
    parameters = parameters_of(OriginStudy.KIND, subject, seed=seed, engine=engine.identity)
    study = OriginStudy(subject=subject, parameters=parameters, engine_flags={engine.name: engine.flag}, mesh=mesh)
    return run_study(study, planned, functools.partial(_measure, subject, engine, seed), [engine], placement)


def _measure(subject: StudyInputs, engine: StudiedEngine, seed: int, planned: OriginRow) -> OriginRow:
    options = subject.begin_run(engine, origin=int(planned.guid, 16))
    return attrs.evolve(planned, **figures_of(run(subject.fabric, seed=seed, history=False, **options)))
