"""The settings and rows of an order study, their statistics, and the study with its replay commands and files."""

import collections
import functools
import math
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import attrs

from emu.base.files import Chunks, PathLike
from emu.base.text import counted
from emu.formats.settings import lists
from emu.manager.discovery.walks import Walk
from emu.scenario.config.options import read_params
from emu.scenario.orders.races import Race, race_of
from emu.study.base import Study
from emu.study.inputs import StudyInputs
from emu.study.order.space import Count, listed_orders, orders_of_the_cabling
from emu.study.rows import Row
from emu.study.statistics import Share, Spread, distinct, tally

_MOST_ORDERS_COUNTED = 10_000
_WORK_FOR_COUNTING = 3_000_000
"""The budget for counting the orders of a coverage figure, in the units of work of `races.every_order`."""
_DIFFERENCES = ("entries_changed", "levels_changed", "pairs_swapped", "switches_moved")
SPREADS = ("lanes", "max_channel_routes", "permutation_bandwidth", *_DIFFERENCES)


class Setting(NamedTuple):
    """One combination of the options that a study sweeps. A list of switches is kept as a command line gives it."""

    engine: str
    mesh: str
    max_smps: int
    switch_order: str
    discovery: str = "bfs"
    jitter: float = 0.0
    climb: str = "group"
    given_order: str | None = None
    """The option `discovery_order`."""
    params: str | None = None
    """The engine's parameters, as NAME=VALUE words for a shell."""

    def options(self) -> dict[str, Any]:
        """The setting as options of a run."""
        options = self._asdict()
        options["discovery_order"] = options.pop("given_order")
        return options | {"params": read_params(shlex.split(self.params or "")) or None}

    def race(self, subject: StudyInputs, seed: int) -> Race:
        """The model of which replies can overtake which, under this setting's walk and window."""
        return race_of(subject.fabric, subject.manager_at, Walk(self.discovery, self.max_smps, seed))


@attrs.frozen(kw_only=True)
class OrderRow(Row):
    """One run of an order study. Differences are from the plain run: the first seed's, with the same setting."""

    KEY: ClassVar[tuple[str, ...]] = (*Setting._fields, "seed", "step")

    engine: str
    mesh: str
    max_smps: int
    switch_order: str
    discovery: str = "bfs"
    jitter: float = 0.0
    climb: str = "group"
    given_order: str | None = None
    params: str | None = None
    seed: int
    step: int = 0
    """The number of the order, from 1, if the study forced it. It is 0 if the seed gave the order."""
    order_digest: str | None = None
    pairs_swapped: float | None = None
    """The share of pairs of switches that were found the other way round."""
    switches_moved: int | None = None
    """The positions in the order that hold another switch."""
    departures: int | None = None
    """The fewest switches that must be moved to get the plain order."""
    entries_changed: int | None = None
    levels_changed: int | None = None
    """The host pairs that have another service level."""
    permutation_bandwidth: float | None = None
    """The share of a link that a flow gets in a random permutation, as in `emu compare`."""
    smps_sent: int | None = None
    shrinking_runs: int | None = None
    """Set only in the last row of a search: the runs that shrinking its order took (while planned, may take)."""
    discovery_order: tuple[int, ...] = ()
    """Indices into the switches of the study's fabric."""
    departing: tuple[int, ...] = ()
    """In a forced order, the switches that `departures` counts."""
    choices: tuple[int, ...] = ()
    """The index of the held reply that was released each time. Empty if the order alone steers the manager."""

    @property
    def setting(self) -> Setting:
        return Setting._make(getattr(self, name) for name in Setting._fields)

    def closeness_to(self, goal: str) -> tuple[int, ...]:
        """A sort key that is higher for a row that is nearer to the goal of a search, `worst` or `best`."""
        return self.badness() if goal == "worst" else tuple(-figure for figure in self.badness())

    def to_json(self) -> dict[str, Any]:
        """The columns, with one more for each parameter of the engine."""
        params = self.setting.options()["params"] or {}
        return super().to_json() | {f"param_{name}": value for name, value in params.items()}


@attrs.frozen(eq=False, repr=False)
class Runs:
    """The statistics of some rows."""

    rows: Sequence[OrderRow]

    @property
    def distinct_discovery_orders(self) -> int:
        return distinct(row.order_digest for row in self.rows)

    @property
    def distinct_routings(self) -> int:
        return distinct(row.routes_digest for row in self.rows)

    @property
    def one_order_has_several_routings(self) -> bool:
        pairs = {(row.order_digest, row.routes_digest) for row in self.rows if not row.failed}
        return len(pairs) > distinct(order for order, _ in pairs)

    @property
    def repeated_share(self) -> float:
        """The share of runs whose order came up more than once.

        This is the Good-Turing estimate of the chance that one more seed gives an order that has been seen.
        """
        counts = collections.Counter(row.order_digest for row in self.rows if row.order_digest)
        return round(sum(count for count in counts.values() if count > 1) / max(1, counts.total()), 6)

    @property
    def lanes(self) -> dict[int, int]:
        """The count of runs by lanes needed."""
        return tally(row.lanes for row in self.rows)

    @property
    def unsound(self) -> Share:
        """The unsound runs, including those that exceed the lanes or fail, since they install nothing."""
        return Share(sum(not row.sound for row in self.rows), len(self.rows))

    @property
    def exceeding_lanes(self) -> Share:
        return Share(sum(row.exceeds_lanes for row in self.rows), len(self.rows))

    @property
    def best(self) -> OrderRow:
        """The best run. Of equal ones it is the first seed, or the order that departs least from the plain one."""
        return min(self._plainest_first(), key=Row.badness)

    @property
    def worst(self) -> OrderRow:
        return max(self._plainest_first(), key=Row.badness)

    def values(self, name: str) -> list[float]:
        """The known values of one figure in SPREADS. The plain run is left out of the differences from itself."""
        plain = (self.rows[0].seed, 0) if name in _DIFFERENCES else None
        values = (getattr(row, name) for row in self.rows if (row.seed, row.step) != plain)
        return [value for value in values if value is not None]

    def spread(self, name: str) -> Spread | None:
        return Spread.of(self.values(name))

    def _plainest_first(self) -> list[OrderRow]:
        """The rows whose order a seed gave, and then the forced orders by their number of departures."""
        return sorted(self.rows, key=lambda row: row.step and (math.inf if row.departures is None else row.departures))


class Coverage(NamedTuple):
    """How many orders a setting's runs have seen, and how many there are. What is not known is None."""

    seen: int
    of_timings: int | None
    """The orders that some timing gives under this walk and window."""
    of_cabling: Count | None
    """The orders in which each switch is a neighbour of an earlier one."""

    def to_json(self) -> dict[str, Any]:
        count = self.of_cabling
        return {
            "orders_seen": self.seen,
            "orders_of_timings": self.of_timings,
            "orders_of_cabling": count.value if count and count.exact else None,
            "orders_of_cabling_log10": count and round(count.log10, 2),
        }


@attrs.frozen(kw_only=True, eq=False, repr=False)
class OrderStudy(Study[OrderRow]):
    """The result of `study_order`."""

    KIND: ClassVar[str] = "order"

    _listed_in_full: Mapping[Setting, int] = attrs.Factory(dict)
    """In an exhaustive study, the settings whose orders were all listed, each with their number."""
    _ignored: Sequence[str] = ()
    """The fields of a setting that the manager does not follow."""
    _setting_count: int = 0
    """How many settings were planned, which a stored search needs to tell whether it finished."""
    _folder: PathLike | None = None
    _orders_by_walk: dict[tuple[str, int], int | None] = attrs.Factory(dict)
    """The cache of `_orders_of_timings`."""

    @property
    def exhaustive(self) -> bool:
        return bool(self.parameters.get("exhaustive"))

    @property
    def search(self) -> str | None:
        return self.parameters.get("search")

    @property
    def overall(self) -> Runs:
        return Runs(self.rows)

    @functools.cached_property
    def settings(self) -> dict[Setting, Runs]:
        groups: dict[Setting, list[OrderRow]] = {}
        for row in self.rows:
            groups.setdefault(row.setting, []).append(row)
        return {setting: Runs(rows) for setting, rows in groups.items()}

    @property
    def complete(self) -> bool:
        """Whether it was exhaustive, and every order that some timing gives was run, in every setting."""
        return self.finished and all(map(self.is_complete, self.settings))

    def is_complete(self, setting: Setting) -> bool:
        return self._listed_in_full.get(setting) == self.settings[setting].distinct_discovery_orders

    def coverage(self, setting: Setting) -> Coverage:
        seen = self.settings[setting].distinct_discovery_orders
        count = self._orders_of_the_cabling
        of_timings = self._listed_in_full.get(setting)
        if of_timings is None and count and count.value <= _MOST_ORDERS_COUNTED and self._is_one_race(setting):
            of_timings = self._orders_of_timings(setting)
        return Coverage(seen, of_timings if of_timings and of_timings >= seen else None, count)

    def replay(self, row: OrderRow) -> str:
        return self._replay(row, self._order_flag(row))

    def short_replay(self, row: OrderRow) -> str:
        """Like `replay`, but it names the order's file in place of its switches, if that file was saved."""
        return self._replay(row, self._file_or_flag(row))

    def why(self, first: OrderRow, second: OrderRow) -> str:
        """The command that explains the difference between two runs of one setting."""
        runs = [self._file_or_flag(row) if row.step else str(row.seed) for row in (first, second)]
        seed = max(first, second, key=lambda row: row.step).seed if first.step or second.step else None
        changes = self._changes(first) | {"seed": seed or None}
        words = [*self.subject.flag_words(**changes), *self.subject.last_words]
        if any(run.startswith("-") for run in runs):  # such as a negative seed
            if "--" not in words:
                words.append("--")
            at = words.index("--") + 1
            words[at:at] = runs
        else:
            words[:0] = runs
        return shlex.join(["emu", "study", "why", self.subject.source, *words])

    def own_notes(self) -> dict[str, Any]:
        listed = [[list(setting), count] for setting, count in self._listed_in_full.items()]
        return {"settings": self._setting_count, "ignored": self._ignored, "listed_in_full": listed}

    def records(self) -> list[dict[str, Any]]:
        return [row.to_json() | self._not_set for row in self.rows]

    def _with_replay(self, row: OrderRow) -> dict[str, Any]:
        return super()._with_replay(row) | self._not_set

    @property
    def _not_set(self) -> dict[str, None]:
        """Empty columns for the options that the manager ignores, where emu's defaults would mislead."""
        return dict.fromkeys(self._ignored)

    @functools.cached_property
    def _order_files(self) -> dict[str, OrderRow]:
        """The best and worst orders of an exhaustive study or a search, by the names of their files."""
        runs = list(self.settings.values())
        names = order_file_names(self.search, self.exhaustive, len(runs))
        rows = {name: getattr(runs[at], word) for (at, word), name in names.items()} if self.has_fabric else {}
        return {name: row for name, row in rows.items() if row.discovery_order}

    def _files(self) -> dict[str, Callable[[], Chunks]]:
        orders = {name: functools.partial(self._order_text, row) for name, row in self._order_files.items()}
        return {**super()._files(), **orders}

    def summary(self) -> dict[str, Any]:
        settings = [
            setting._asdict()
            | self._not_set
            | self._summary_of(runs)
            | {"complete": self.is_complete(setting)}
            | {"coverage": self.coverage(setting).to_json() | {"repeated_share": runs.repeated_share}}
            for setting, runs in self.settings.items()
        ]
        own = {"complete": self.complete, "order_files": list(self._order_files), "settings": settings}
        return self._summary_of(self.overall) | own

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

    def _changes(self, row: OrderRow) -> dict[str, Any]:
        return row.setting.options() | {"engine": self.engine_flags[row.engine]}

    def _replay(self, row: OrderRow, order: str) -> str:
        forced = {"discovery_order": order} if row.step and row.discovery_order else {}
        return self.subject.command(**self._changes(row) | forced, seed=row.seed)

    def _order_flag(self, row: OrderRow) -> str:
        """A forced order as the value of `--discovery-order`."""
        return self.subject.list_of(self._listed(row)) if row.step and self.has_fabric else "FILE"

    def _file_or_flag(self, row: OrderRow) -> str:
        name = next((name for name, notable in self._order_files.items() if notable is row), None)
        return str(Path(self._folder, name)) if self._folder is not None and name else self._order_flag(row)

    def _order_text(self, row: OrderRow) -> Iterator[str]:
        figures = "no routing" if row.failed else f"{counted(row.lanes or 0, 'lane')}, load {row.max_channel_routes:,}"
        command = self.subject.command(**self._changes(row) | {"discovery_order": "THIS_FILE"}, seed=row.seed)
        listed = self._listed(row)
        names = dict(zip(row.discovery_order, map(self._name_on_a_line, listed), strict=True))
        remarks = {names[at]: "moved" for at in row.departing if at in names}
        return lists.write_switches(
            [*names.values(), *listed.last_words],
            [f"{figures}; {len(remarks)} moved from the plain order", command],
            remarks,
        )

    def _name_on_a_line(self, guid: int) -> str:
        """What to call a switch in an order's file, where `#` starts a remark."""
        return f"{guid:#018x}" if "#" in (name := self.subject.name_of(guid)) else name

    def _listed(self, row: OrderRow) -> lists.ListedSwitches:
        switches = self.subject.fabric.switches
        return lists.ListedSwitches((switches[at].guid for at in row.discovery_order), row.choices)

    def _is_one_race(self, setting: Setting) -> bool:
        """Whether one `Race` models all the runs of a setting, so that their orders differ only by timing.

        That is not so if each seed has its own random walk, if replies can be lost, or if the manager is not emu's.
        """
        seeds_differ = setting.discovery == "random" and not (self.exhaustive or self.search)
        return not (seeds_differ or any(map(self.parameters.get, ("loss", "corrupt", "manager"))))

    @functools.cached_property
    def _orders_of_the_cabling(self) -> Count | None:
        if not self.has_fabric:
            return None
        return orders_of_the_cabling(self.rows[0].setting.race(self.subject, 0))

    def _orders_of_timings(self, setting: Setting) -> int | None:
        walk = setting.discovery, setting.max_smps
        if walk not in self._orders_by_walk:
            race = setting.race(self.subject, self.parameters["seed"])
            orders, whole = listed_orders(race, _MOST_ORDERS_COUNTED, _WORK_FOR_COUNTING)
            self._orders_by_walk[walk] = len(orders) if whole else None
        return self._orders_by_walk[walk]


def order_file_names(search: str | None, exhaustive: bool, settings: int) -> dict[tuple[int, str], str]:
    """The name of the file of each order that a study saves, by the index of its setting and by `best` or `worst`."""
    goals = [search] if search else ["best", "worst"] if exhaustive else []
    suffixes = [f"-{number}" for number in range(1, settings + 1)] if settings > 1 else [""]
    return {(at, goal): f"{goal}-order{suffix}.txt" for at, suffix in enumerate(suffixes) for goal in goals}
