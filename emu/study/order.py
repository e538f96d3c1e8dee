"""Does the order of replies change the routing, and by how much?"""

import functools
import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, TypeVar, Unpack

import attrs
import numpy as np
from numpy.typing import NDArray

from emu.base.errors import UsageError
from emu.base.events import Progress, no_progress
from emu.base.files import PathLike
from emu.fabric.model import Fabric
from emu.fabric.tables import Tables
from emu.jobs.run import run
from emu.manager.settings import SwitchOrder
from emu.routing.contract import Engine, MeshMode
from emu.scenario.options import OPTIONS, Options
from emu.scenario.result import Result
from emu.scenario.setup import FabricSource
from emu.study.base import Placement, Study, parameters_of, require_few_enough, run_rows
from emu.study.inputs import StudiedEngine, StudyInputs, digest_of, prepare
from emu.study.rows import Row, figures_of, intended_tables
from emu.study.statistics import Share, Spread, distinct, pairs_swapped, tally
from emu.verify.changes import entries_differing

T = TypeVar("T")

SPREADS = ("lanes", "max_channel_routes", "entries_changed", "levels_changed", "pairs_swapped", "switches_moved")


class Setting(NamedTuple):
    engine: str
    mesh: str
    max_smps: int
    switch_order: str


@attrs.frozen(kw_only=True)
class OrderRow(Row):
    """Differences are from the first seed's run with the same setting."""

    KEY: ClassVar[tuple[str, ...]] = (*Setting._fields, "seed")

    engine: str
    mesh: str
    max_smps: int
    switch_order: str
    seed: int
    order_digest: str | None = None
    pairs_swapped: float | None = None
    """The share of pairs of switches that were found the other way round."""
    switches_moved: int | None = None
    entries_changed: int | None = None
    levels_changed: int | None = None
    """The host pairs that have another service level."""
    smps_sent: int | None = None
    trace_digest: str | None = None
    discovery_order: tuple[int, ...] = ()
    """Indices into the switches of the study's fabric."""

    @property
    def setting(self) -> Setting:
        return Setting(self.engine, self.mesh, self.max_smps, self.switch_order)


@attrs.frozen(eq=False, repr=False)
class Runs:
    """Some rows, summed up."""

    rows: Sequence[OrderRow]

    @property
    def distinct_discovery_orders(self) -> int:
        return distinct(row.order_digest for row in self.rows)

    @property
    def distinct_routings(self) -> int:
        return distinct(row.routes_digest for row in self.rows)

    @property
    def lanes(self) -> dict[int, int]:
        """The count of runs by lanes needed."""
        return tally(row.lanes for row in self.rows)

    @property
    def unsound(self) -> Share:
        """Includes the runs that exceed the lanes or fail, since they install nothing."""
        return Share(sum(not row.sound for row in self.rows), len(self.rows))

    @property
    def exceeding_lanes(self) -> Share:
        return Share(sum(row.exceeds_lanes for row in self.rows), len(self.rows))

    @property
    def best(self) -> OrderRow:
        return min(self.rows, key=Row.badness)

    @property
    def worst(self) -> OrderRow:
        return max(self.rows, key=Row.badness)

    def values(self, name: str) -> list[float]:
        """Of one of SPREADS. The first seed is left out of the differences from itself."""
        first_seed = self.rows[0].seed if name in SPREADS[2:] else None
        return [value for row in self.rows if row.seed != first_seed and (value := getattr(row, name)) is not None]

    def spread(self, name: str) -> Spread | None:
        return Spread.of(self.values(name))


@attrs.frozen(kw_only=True, eq=False, repr=False)
class OrderStudy(Study[OrderRow]):
    KIND: ClassVar[str] = "order"

    _engines: Mapping[str, StudiedEngine]

    @classmethod
    def restored(cls, common: dict[str, Any], engines: Sequence[StudiedEngine]) -> "OrderStudy":
        study = cls(**common, engines=_by_name(engines))
        if strangers := {row.engine for row in study.rows} - study._engines.keys():
            raise KeyError(min(strangers))
        return study

    @property
    def overall(self) -> Runs:
        return Runs(self.rows)

    @functools.cached_property
    def settings(self) -> dict[Setting, Runs]:
        groups: dict[Setting, list[OrderRow]] = {}
        for row in self.rows:
            groups.setdefault(row.setting, []).append(row)
        return {setting: Runs(rows) for setting, rows in groups.items()}

    def replay(self, row: OrderRow) -> str:
        changes = row.setting._asdict() | {"engine": self._engines[row.engine].flag}
        return self.subject.command(**changes, seed=row.seed)

    def summary(self) -> dict[str, Any]:
        settings = [setting._asdict() | self._summary_of(runs) for setting, runs in self.settings.items()]
        return self._summary_of(self.overall) | {"settings": settings}

    def _summary_of(self, runs: Runs) -> dict[str, Any]:
        return {
            "runs": len(runs.rows),
            "distinct_discovery_orders": runs.distinct_discovery_orders,
            "distinct_routings": runs.distinct_routings,
            "lanes": {str(lanes): count for lanes, count in runs.lanes.items()},
            "spread": {name: (spread := runs.spread(name)) and attrs.asdict(spread) for name in SPREADS},
            "unsound": runs.unsound.to_json(),
            "exceeding_lanes": runs.exceeding_lanes.to_json(),
            "best": self._with_replay(runs.best),
            "worst": self._with_replay(runs.worst),
        }


def study_order(
    fabric: FabricSource,
    *,
    seeds: int = 100,
    seed: int = 0,
    engines: Sequence[str | Engine] = (),
    meshes: Sequence[MeshMode] = (),
    windows: Sequence[int] = (),
    switch_orders: Sequence[SwitchOrder] = (),
    jobs: int | None = None,
    scheduler: str | None = None,
    out: PathLike | None = None,
    progress: Progress = no_progress,
    **options: Unpack[Options],
) -> OrderStudy:
    """Run `seeds` seeds, from `seed` on, with every combination of the four lists.

    A list that is not given holds the one value of `engine`, `mesh`, `max_smps` or `switch_order`.
    """
    placement = Placement(jobs, scheduler, out, progress)
    if seeds < 1:
        raise UsageError(f"seeds is from 1, not {seeds}")
    named = _by_name(map(StudiedEngine, _choices(engines, options, "engine")))
    axes: dict[str, list[Any]] = {
        "engine": list(named),
        "mesh": _choices(meshes, options, "mesh"),
        "max_smps": _choices(windows, options, "max_smps"),
        "switch_order": _choices(switch_orders, options, "switch_order"),
    }
    settings = list(itertools.starmap(Setting, itertools.product(*axes.values())))
    require_few_enough(seeds * len(settings))
    subject = prepare(fabric, options)
    measure = _Measure(subject, named, seed)
    for setting in settings:
        subject.require_valid(**measure.changes(setting))
    axes["engine"] = [engine.identity for engine in named.values()]
    parameters = parameters_of(OrderStudy.KIND, subject, seed=seed, seeds=seeds, **axes)
    # Seed by seed, so that the time left is right although settings differ in cost.
    planned = [OrderRow(**setting._asdict(), seed=seed + at) for at in range(seeds) for setting in settings]
    rows, resumed = run_rows(measure, planned, subject, list(named.values()), parameters, placement)
    study = OrderStudy(subject=subject, parameters=parameters, rows=rows, resumed=resumed, engines=named)
    return placement.written(study)


def _choices(listed: Sequence[T], options: Mapping[str, Any], name: str) -> list[T]:
    if isinstance(listed, str) or not isinstance(listed, Iterable):
        raise UsageError(f"the choices of {name} are a list, even of one")
    if listed and name in options:
        raise UsageError(f"give {name} or a list of its choices, not both")
    choices = list(listed) or [options.get(name, OPTIONS[name].default)]
    return [choice for at, choice in enumerate(choices) if choice not in choices[:at]]


def _by_name(engines: Iterable[StudiedEngine]) -> dict[str, StudiedEngine]:
    named: dict[str, StudiedEngine] = {}
    for number, engine in enumerate(engines, 1):
        named[f"{engine.name}#{number}" if engine.name in named else engine.name] = engine
    return named


def _levels_differing(fabric: Fabric, first: Tables, second: Tables) -> int:
    if first.service_levels is None and second.service_levels is None:
        return 0
    guids = [node.address(port).guid for node, port in fabric.end_ports() if not node.is_switch]
    guids = [guid for guid in guids if guid in first.lids and guid in second.lids]
    lids = [np.array([tables.lids[guid] for guid in guids], np.intp) for tables in (first, second)]
    differing = 0
    for source, guid in enumerate(guids):
        differs = _levels_from(first, guid, lids[0]) != _levels_from(second, guid, lids[1])
        differing += int(np.count_nonzero(differs)) - int(differs[source])
    return differing


def _levels_from(tables: Tables, source_guid: int, lids: NDArray[np.intp]) -> NDArray[np.uint8]:
    service = tables.service_levels
    if service is None or source_guid not in service.rows:
        return np.zeros(len(lids), np.uint8)
    levels: NDArray[np.uint8] = service.levels[service.rows[source_guid], lids]
    return levels


class _Reference(NamedTuple):
    discovery_order: list[int]
    tables: Tables | None


class _Measure:
    """Each worker makes the first seed's runs for itself, which is no slower than waiting for another to."""

    def __init__(self, subject: StudyInputs, engines: Mapping[str, StudiedEngine], first_seed: int) -> None:
        self._subject, self._engines, self._first_seed = subject, engines, first_seed
        self._numbers = {switch.guid: at for at, switch in enumerate(subject.fabric.switches)}
        self._references: dict[Setting, _Reference | None] = {}

    def changes(self, setting: Setting) -> dict[str, Any]:
        return setting._asdict() | {"engine": self._engines[setting.engine].load()}

    def __call__(self, planned: OrderRow) -> OrderRow:
        result = self._run(planned.setting, planned.seed)
        order, tables = result.discovery_order, intended_tables(result)
        if planned.seed == self._first_seed:
            self._references[planned.setting] = _Reference(order, tables)
        row = attrs.evolve(
            planned,
            **figures_of(result),
            order_digest=digest_of(order),
            smps_sent=result.statistics.smps_sent,
            trace_digest=result.statistics.trace_digest,
            discovery_order=tuple(self._numbers[guid] for guid in order if guid in self._numbers),
        )
        if (first := self._reference(planned.setting)) is None:
            return row
        if first.tables and tables:
            entries = entries_differing(result.fabric, first.tables, tables)
            levels = _levels_differing(result.fabric, first.tables, tables)
            row = attrs.evolve(row, entries_changed=entries, levels_changed=levels)
        return attrs.evolve(
            row,
            pairs_swapped=pairs_swapped(first.discovery_order, order),
            switches_moved=sum(a != b for a, b in itertools.zip_longest(first.discovery_order, order)),
        )

    def _run(self, setting: Setting, seed: int) -> Result:
        return run(self._subject.fabric, seed=seed, **self._subject.options_with(**self.changes(setting)))

    def _reference(self, setting: Setting) -> _Reference | None:
        if setting not in self._references:
            try:
                result = self._run(setting, self._first_seed)
                self._references[setting] = _Reference(result.discovery_order, intended_tables(result))
            except (Exception, SystemExit):  # its own row says why
                self._references[setting] = None
        return self._references[setting]
