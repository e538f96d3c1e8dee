"""Chooses the runs of an order study: some seeds, every order, or those that a search leads to.

Each option that is swept is an *axis*: the list of its values. Every combination of them is a `Setting`.
"""

import functools
import itertools
import math
import os
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, TypeAlias, TypeVar, Unpack, cast, get_args

import attrs

from emu.base.errors import LimitError, UsageError
from emu.base.events import Progress, no_progress
from emu.base.files import PathLike, announce_outputs, guarded
from emu.base.randomness import Stream
from emu.formats.settings.lists import ListedSwitches
from emu.launch.launcher import Traits
from emu.manager.settings import SwitchOrder, WalkKind
from emu.routing.contract import ClimbRule, Engine, MeshMode
from emu.scenario.config.options import (
    FOR_ANY_MANAGER,
    OPTIONS,
    ORDER_OPTIONS,
    Options,
    Switches,
    checked_params,
    flag_of,
    param_words,
)
from emu.scenario.config.setup import FabricSource, configured, resolve
from emu.scenario.orders.forcing import connected_order, timing_or_reason
from emu.study.base import Placement, RunRows, parameters_of, require_few_enough, run_study
from emu.study.inputs import StudiedEngine, StudyInputs, by_unique_name, digest_of, prepare
from emu.study.order.measure import Measurer
from emu.study.order.results import OrderRow, OrderStudy, Runs, Setting, order_file_names
from emu.study.order.search import climbed, proposals
from emu.study.order.space import Timing, explored_orders, listed_orders

T = TypeVar("T")
_Axes: TypeAlias = dict[str, list[Any]]
"""The values of each swept option, with the options in the order of the fields of `Setting`."""

SWEPT_OPTIONS = {
    "engine": "engines", "mesh": "meshes", "max_smps": "windows", "switch_order": "switch_orders",
    "discovery": "discoveries", "jitter": "jitters", "climb": "climbs", "discovery_order": "discovery_orders",
}  # fmt: skip
"""The options of a run that a study can sweep, each with the keyword of `study_order` that lists its values."""

_DEFAULT_SEEDS = 100
_DEFAULT_ORDERS = 10_000
# The budget for listing the orders of an exhaustive study, in the units of work of `races.every_order`.
_WORK_PER_ORDER = 10_000
_LEAST_WORK = 30_000_000
# A search spreads its runs over up to 16 rounds of at least 4 runs. The first 3 rounds draw their orders at random.
_ROUNDS = 16
_ROUNDS_AT_RANDOM = 3
_SMALLEST_ROUND = 4
_SEARCH_METHOD = 2
"""Raise this whenever a change makes a search try other orders, so that no search resumes from the old rows."""
_FEWEST_SHRINKING_RUNS = 50


@guarded()
def study_order(
    fabric: FabricSource,
    *,
    seeds: int | None = None,
    seed: int = 0,
    exhaustive: bool = False,
    search: Literal["worst", "best"] | None = None,
    engines: Sequence[str | Engine] = (),
    meshes: Sequence[MeshMode] = (),
    windows: Sequence[int] = (),
    switch_orders: Sequence[Switches] = (),
    discoveries: Sequence[WalkKind] = (),
    jitters: Sequence[float] = (),
    climbs: Sequence[ClimbRule] = (),
    discovery_orders: Sequence[Switches] = (),
    jobs: int | None = None,
    scheduler: str | None = None,
    out: PathLike | None = None,
    progress: Progress = no_progress,
    **options: Unpack[Options],
) -> OrderStudy:
    """Run many orders of discovery, with every combination of the lists.

    By default it runs 100 seeds, from `seed` on.

    An option without a list keeps its one value. A value in `params` that is a list is swept too. With `exhaustive`,
    each order that some timing gives is run instead, up to `seeds` of them (10,000). With `search`, the `seeds` runs
    look for the worst or the best order.
    """
    placement = Placement(jobs, scheduler, out, progress)
    if seeds is None:
        seeds = _DEFAULT_ORDERS if exhaustive else _DEFAULT_SEEDS
    if seeds < 1:
        raise UsageError(f"seeds is from 1, not {seeds}")
    given = (engines, meshes, windows, switch_orders, discoveries, jitters, climbs, discovery_orders)
    lists: dict[str, Sequence[Any]] = dict(zip(SWEPT_OPTIONS, given, strict=True))
    options = _configured_but_for(lists, options)
    axes = {name: _axis(listed, options, name) for name, listed in lists.items()}
    axes["params"] = _combinations(checked_params(options.get("params")))
    _require_one_source_of_orders(exhaustive, search, axes)
    shared = {name: value for name, value in options.items() if name not in (*ORDER_OPTIONS, "params")}
    subject = prepare(fabric, cast(Options, shared))
    studied = _load_axes(subject, axes)
    switch_lists = _read_switch_lists(subject, axes)
    settings = list(itertools.starmap(Setting, itertools.product(*axes.values())))
    require_few_enough((1 if exhaustive else seeds) * len(settings))
    if out is not None:
        announce_outputs(*(Path(out, name) for name in order_file_names(search, exhaustive, len(settings)).values()))
    measurer = Measurer(subject, studied, switch_lists, seed, search or "worst")
    for setting in settings:
        subject.require_valid(**measurer.changes(setting))
        if setting.given_order is not None:
            require_possible = timing_or_reason if subject.traits.takes_options else connected_order
            require_possible(setting.race(subject, seed), switch_lists[setting.given_order])

    listed_in_full: dict[Setting, int] = {}
    if exhaustive:
        planned, listed_in_full = _every_order(measurer, settings, seeds, progress)
    elif search:
        planned = [OrderRow(**each._asdict(), seed=seed, step=step) for step in range(seeds) for each in settings]
    else:  # seed by seed, so that the time left is right although settings differ in cost
        planned = [OrderRow(**each._asdict(), seed=seed + at) for at in range(seeds) for each in settings]
    study = OrderStudy(
        subject=subject,
        parameters=_parameters(measurer, axes, seeds, exhaustive, search),
        engine_flags={name: engine.flag for name, engine in studied.items()},
        listed_in_full=listed_in_full,
        ignored=_ignored_by(subject.traits),
        setting_count=len(settings),
        folder=out,
    )
    searcher = functools.partial(_search, measurer, planned[: len(settings)], seeds) if search else None
    return run_study(study, planned, measurer, list(studied.values()), placement, searcher)


def _configured_but_for(lists: Mapping[str, Sequence[object]], options: Options) -> Options:
    """Apply an opensm.conf, except to the options that have lists. A list overrides the file, as any option does."""
    varied = {name: OPTIONS[name].default for name, listed in lists.items() if listed and name not in options}
    for_emu = [flag_of(name) for name in varied if name not in ("max_smps", *FOR_ANY_MANAGER)]
    merged = configured(
        cast(Options, {**options, **varied}), f"{for_emu[0]} asks for emu's manager" if for_emu else None
    )
    return cast(Options, {name: value for name, value in merged.items() if name not in varied})


def _axis(listed: Sequence[T], options: Mapping[str, Any], name: str) -> list[T]:
    """The axis of one option: its list without repeats, or else its one value."""
    if isinstance(listed, str) or not isinstance(listed, Iterable):
        raise UsageError(f"the choices of {name} are a list, even of one")
    if listed and name in options:
        raise UsageError(f"give {name} or a list of its choices, not both")
    choices = list(listed) or [options.get(name, OPTIONS[name].default)]
    return [choice for at, choice in enumerate(choices) if choice not in choices[:at]]


def _combinations(params: Mapping[str, Any]) -> list[str | None]:
    """The axis of the engine's parameters: each combination of those that are lists, as `Setting.params` has it."""
    lists = {name: value if isinstance(value, list) else [value] for name, value in sorted(params.items())}
    if empty := [name for name, values in lists.items() if not values]:
        raise UsageError(f"the parameter {empty[0]} has an empty list of values")
    require_few_enough(math.prod(map(len, lists.values())))
    chosen = (dict(zip(lists, values, strict=True)) for values in itertools.product(*lists.values()))
    return list(dict.fromkeys(shlex.join(param_words(each)) or None for each in chosen))


def _require_one_source_of_orders(exhaustive: bool, search: object, axes: _Axes) -> None:
    if search not in (None, "worst", "best"):
        raise UsageError(f"search is worst or best, not {search!r}")
    if exhaustive + (search is not None) + (axes["discovery_order"] != [None]) > 1:
        raise UsageError("give only one of exhaustive, search and discovery_order, since each chooses the orders")


def _ignored_by(traits: Traits) -> list[str]:
    """The swept options that a manager does not follow."""
    if traits.takes_options:
        return []
    ignored = ["engine", "mesh", "switch_order", "discovery", "climb", "params"]
    return ignored if traits.takes_limits else [*ignored, "max_smps"]


def _load_axes(subject: StudyInputs, axes: _Axes) -> dict[str, StudiedEngine]:
    """Refuse axes that would only repeat runs. Returns the engines by name, and leaves their names in `axes`."""
    if varied := [name for name in _ignored_by(subject.traits) if len(axes[name]) > 1]:
        raise UsageError(
            f"{subject.manager_name} does not follow {flag_of(varied[0])}, so a list of values would only repeat runs"
        )
    engines = by_unique_name((engine.name, engine) for engine in map(StudiedEngine, axes["engine"]))
    if len(axes["params"]) > 1 and not any(callable(engine.load()) for engine in engines.values()):
        raise UsageError("only an engine of your own reads --param, so a list of values would only repeat runs")
    for jitter in axes["jitter"]:
        OPTIONS["jitter"].check("jitter", jitter)
    axes["engine"] = list(engines)
    axes["jitter"] = list(map(float, axes["jitter"]))
    return engines


def _read_switch_lists(subject: StudyInputs, axes: _Axes) -> dict[str, ListedSwitches]:
    """Replace each list of switches in `axes` by its text on a command line. Returns the GUIDs for each text."""
    lists = {}
    for name in ORDER_OPTIONS:
        for at, given in enumerate(axes[name]):
            if given is None or (name == "switch_order" and given in get_args(SwitchOrder)):
                continue
            setup = resolve(subject.fabric, subject.options_with(**{name: given}))
            guids = setup.discovery_order if name == "discovery_order" else setup.settings.switch_order
            axes[name][at] = os.fspath(given) if isinstance(given, str | os.PathLike) else subject.list_of(guids)
            lists[axes[name][at]] = cast(ListedSwitches, guids)
        axes[name] = list(dict.fromkeys(axes[name]))
    return lists


def _parameters(measurer: Measurer, axes: _Axes, seeds: int, exhaustive: bool, search: str | None) -> dict[str, Any]:
    own: dict[str, Any] = {
        "seed": measurer.first_seed,
        "seeds": seeds,
        "exhaustive": exhaustive,
        "search": search,
        **axes,
    }
    own["engine"] = [engine.identity for engine in measurer.engines.values()]
    for name in ("discovery", "jitter", "climb", "discovery_order", "params"):
        if len(axes[name]) == 1:  # earlier releases could not sweep these, and saved the one value
            own[name] = axes[name][0]
    if search:
        own["search_method"] = _SEARCH_METHOD
    own["switch_lists"] = digest_of((*each, *each.last_words) for each in measurer.switch_lists.values())
    return parameters_of(OrderStudy.KIND, measurer.subject, **own)


def _every_order(
    measurer: Measurer, settings: list[Setting], most: int, progress: Progress
) -> tuple[list[OrderRow], dict[Setting, int]]:
    """Plan up to `most` orders for each setting. Also returns the count of orders of each setting listed in full."""
    seed = measurer.first_seed
    has_model = measurer.subject.traits.takes_options
    by_walk: dict[tuple[str, int, float], tuple[list[Timing], bool]] = {}
    planned: list[OrderRow] = []
    listed_in_full = {}
    for setting in settings:
        walk = setting.discovery, setting.max_smps, 0 if has_model else setting.jitter
        if walk not in by_walk:
            progress("listing the orders", 0, 0)
            race = setting.race(measurer.subject, seed)
            if has_model:
                listed, is_complete = listed_orders(race, most, max(_LEAST_WORK, _WORK_PER_ORDER * most))
                by_walk[walk] = [Timing(tuple(order), ()) for order in listed], is_complete
            else:
                rehearse = functools.partial(measurer.rehearse, setting, seed)
                by_walk[walk] = explored_orders(race, rehearse, most, progress)
        orders, is_complete = by_walk[walk]
        if not orders:
            raise LimitError("the fabric is too large for even one of its orders to be listed; use seeds or a search")
        require_few_enough(len(planned) + len(orders))
        if is_complete:
            listed_in_full[setting] = len(orders)
        planned += [
            OrderRow(**setting._asdict(), seed=seed, step=step, discovery_order=order, choices=choices)
            for step, (order, choices) in enumerate(orders, 1)
        ]
    return sorted(planned, key=lambda row: row.step), listed_in_full


def _search(measurer: Measurer, plain: list[OrderRow], runs: int, run_rows: RunRows[OrderRow]) -> list[OrderRow]:
    """Search in all settings at once. Each gets `runs` rows: the plain run, the rounds, and the shrunk result.

    A round depends only on the rows before it, so a search that resumes takes the same course.
    """
    searches = {row.setting: _Search(measurer, row) for row in plain}

    def run_round(planned: Iterable[OrderRow | None]) -> None:
        for row in run_rows(list(filter(None, planned))):
            searches[row.setting].rows.append(row)

    run_round(plain)
    size = max(_SMALLEST_ROUND, math.ceil(runs / _ROUNDS))
    for number, first in enumerate(range(1, runs - 1, size)):
        steps = range(first, min(first + size, runs - 1))
        run_round(row for search in searches.values() for row in search.next_round(number, steps))
    if runs > 1:
        run_round(search.last_row(runs) for search in searches.values())
    return sorted((row for search in searches.values() for row in search.rows), key=lambda row: row.step)


class _Search:
    """The search in one setting."""

    def __init__(self, measurer: Measurer, plain: OrderRow) -> None:
        self.rows: list[OrderRow] = []
        """The runs so far. The first is the plain one."""
        self._measurer = measurer
        self._planned = plain
        self._race = plain.setting.race(measurer.subject, plain.seed)
        self._climb: Iterator[Sequence[int]] | None = None

    def next_round(self, number: int, steps: range) -> list[OrderRow]:
        measurer = self._measurer
        planned = self._planned
        if self._climb is None and self._only_levels_change() and (lanes := measurer.first_fit(planned.setting)):
            stream = Stream(planned.seed, "climb")
            # The empty start leads to the breadth-first order, not to the plain run's.
            self._climb = climbed(self._race, lanes, (), measurer.goal, stream)
        orders = proposals(
            self._race,
            measurer.attainable,
            self._most_promising_first(),
            len(steps),
            Stream(planned.seed, f"search round {number}"),
            explore=number < _ROUNDS_AT_RANDOM,
            climb=self._climb,
        )
        return [attrs.evolve(planned, step=at, discovery_order=tuple(each)) for at, each in enumerate(orders, steps[0])]

    def last_row(self, runs: int) -> OrderRow | None:
        """The planned row that shrinks the worst (or best) order.

        None if that is a plain order that cannot be forced.
        """
        notable = getattr(Runs(self.rows), self._measurer.goal)
        order = notable.discovery_order
        if not notable.step and (order := self._measurer.attainable(self._race, order)) is None:
            return None
        budget = max(_FEWEST_SHRINKING_RUNS, runs)
        return attrs.evolve(
            self._planned, step=runs - 1, discovery_order=tuple(order), choices=notable.choices, shrinking_runs=budget
        )

    def _only_levels_change(self) -> bool:
        """Whether the order has so far moved paths to other SLs, and never to other cables."""
        rows = self.rows
        has_routes = rows[0].sound or rows[0].exceeds_lanes
        return has_routes and any(row.levels_changed for row in rows) and not any(row.entries_changed for row in rows)

    def _most_promising_first(self) -> list[Sequence[int]]:
        """Rank the orders. Bandwidth breaks ties, and then the newest wins, so the search drifts over a plateau."""
        goal = self._measurer.goal
        sign = -1 if goal == "worst" else 1
        ranked = sorted(
            self.rows, key=lambda row: (row.closeness_to(goal), sign * (row.permutation_bandwidth or 0), row.step)
        )
        return [row.discovery_order for row in reversed(ranked) if row.discovery_order]
