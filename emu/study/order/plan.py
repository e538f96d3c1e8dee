"""Which runs an order study makes: some seeds, every order, or those that a search leads to."""

import functools
import itertools
import math
import os
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, TypeVar, Unpack, cast, get_args

import attrs

from emu.base.errors import LimitError, UsageError
from emu.base.events import Progress, no_progress
from emu.base.files import PathLike
from emu.base.inputs import announce_outputs, guarded
from emu.base.randomness import Stream
from emu.formats.settings.switch_list import ListedSwitches
from emu.launch.launcher import Traits
from emu.manager.settings import SwitchOrder, WalkKind
from emu.routing.contract import ClimbRule, Engine, MeshMode
from emu.scenario.options import FOR_ANY_MANAGER, OPTIONS, ORDER_OPTIONS, Options, Switches, flag_of
from emu.scenario.orders.forcing import connected_order, timing_or_reason
from emu.scenario.params import checked_params, param_words
from emu.scenario.setup import FabricSource, configured, resolve
from emu.study.base import Placement, RowRunner, parameters_of, require_few_enough, row_runner
from emu.study.inputs import StudiedEngine, StudyInputs, digest_of, prepare
from emu.study.order.exploring import Timing, explored_orders
from emu.study.order.measure import Measure, promise, race_in
from emu.study.order.results import OrderStudy, by_name, order_file_names
from emu.study.order.runs import OrderRow, Runs, Setting
from emu.study.order.search import climbed, proposals
from emu.study.order.space import listed_orders

T = TypeVar("T")

SWEPT_OPTIONS = {
    "engine": "engines", "mesh": "meshes", "max_smps": "windows", "switch_order": "switch_orders",
    "discovery": "discoveries", "jitter": "jitters", "climb": "climbs", "discovery_order": "discovery_orders",
}  # fmt: skip
"""The options of a run that a study can sweep, each with the keyword of `study_order` that lists its values."""

USUAL_SEEDS, USUAL_BUDGET = 100, 10_000
_WORK_PER_ORDER, _LEAST_WORK = 10_000, 30_000_000
_ROUNDS = 16
_ROUNDS_AT_RANDOM = 3
_SMALLEST_ROUND = 4
_SEARCH_METHOD = 2
"""It rises when a search would take another course, so that none resumes from the rows of an earlier method."""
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

    A list that is not given holds the one value of its option, and a list in `params` is swept. With `exhaustive`, each
    order that some timing gives is run instead, up to `seeds` of them (10,000). With `search`, the `seeds` runs look
    for the worst or the best order.
    """
    placement = Placement(jobs, scheduler, out, progress)
    seeds = (USUAL_BUDGET if exhaustive else USUAL_SEEDS) if seeds is None else seeds
    if seeds < 1:
        raise UsageError(f"seeds is from 1, not {seeds}")
    lists: dict[str, Sequence[Any]] = {
        "engine": engines, "mesh": meshes, "max_smps": windows, "switch_order": switch_orders, "discovery": discoveries,
        "jitter": jitters, "climb": climbs, "discovery_order": discovery_orders,
    }  # fmt: skip
    options = _configured_but_for(lists, options)
    axes = {name: _choices(listed, options, name) for name, listed in lists.items()}
    axes["params"] = _combinations(checked_params(options.get("params")))
    _require_one_way(exhaustive, search, axes)
    subject = prepare(
        fabric,
        cast(Options, {name: value for name, value in options.items() if name not in (*ORDER_OPTIONS, "params")}),
    )
    ignored = _ignored_by(subject.traits)
    if varied := [name for name in ignored if axes[name][1:]]:
        raise UsageError(
            f"{subject.manager_name} does not follow {flag_of(varied[0])}, so a list of values would only repeat runs"
        )
    named = by_name(map(StudiedEngine, axes["engine"]))
    if axes["params"][1:] and not any(callable(engine.load()) for engine in named.values()):
        raise UsageError("only an engine of your own reads --param, so a list of values would only repeat runs")
    switch_lists = _read_lists(subject, axes)
    for jitter in axes["jitter"]:
        OPTIONS["jitter"].check("jitter", jitter)
    axes |= {"engine": list(named), "jitter": list(map(float, axes["jitter"]))}
    settings = list(itertools.starmap(Setting, itertools.product(*axes.values())))
    require_few_enough((1 if exhaustive else seeds) * len(settings))
    if out is not None:
        announce_outputs(*(Path(out, name) for name in order_file_names(search, exhaustive, len(settings)).values()))
    measure = Measure(subject, named, switch_lists, seed, search or "worst")
    for setting in settings:
        subject.require_valid(**measure.changes(setting))
        if setting.given_order is not None:
            require_possible = timing_or_reason if subject.traits.takes_options else connected_order
            require_possible(race_in(subject, setting, seed), switch_lists[setting.given_order])
    axes["engine"] = [engine.identity for engine in named.values()]
    newer_axes = ("discovery", "jitter", "climb", "discovery_order", "params")  # earlier releases saved one value
    single = {name: axes[name][0] for name in newer_axes if not axes[name][1:]}
    own = {"seed": seed, "seeds": seeds, "exhaustive": exhaustive, "search": search, **axes, **single}
    own |= {"search_method": _SEARCH_METHOD} if search else {}
    parameters = parameters_of(
        OrderStudy.KIND,
        subject,
        **own,
        switch_lists=digest_of((*each, *each.last_words) for each in switch_lists.values()),
    )
    listed_in_full: dict[Setting, int] = {}
    if exhaustive:
        planned = _every_order(measure, settings, seed, seeds, listed_in_full, progress)
    else:  # seed by seed, so that the time left is right although settings differ in cost
        numbers = [(seed, at) if search else (seed + at, 0) for at in range(seeds)]
        planned = [OrderRow(**each._asdict(), seed=own, step=step) for own, step in numbers for each in settings]
    notes = {
        "settings": len(settings),
        "ignored": ignored,
        "listed_in_full": [[list(each), count] for each, count in listed_in_full.items()],
    }
    with row_runner(measure, planned, subject, list(named.values()), parameters, placement, **notes) as runner:
        rows = _searched(runner, measure, planned[: len(settings)], seeds) if search else runner.run(planned)
    common: dict[str, Any] = {"subject": subject, "parameters": parameters, "rows": rows, "resumed": runner.resumed}
    study = OrderStudy(**common, engines=named, listed_in_full=listed_in_full, ignored=ignored, folder=out)
    return placement.written(study)


def _combinations(params: Mapping[str, Any]) -> list[str | None]:
    """Each as a `Setting` has it. A value that is a list is swept."""
    lists = {name: value if isinstance(value, list) else [value] for name, value in sorted(params.items())}
    if empty := [name for name, values in lists.items() if not values]:
        raise UsageError(f"the parameter {empty[0]} has an empty list of values")
    require_few_enough(math.prod(map(len, lists.values())))
    chosen = (dict(zip(lists, values, strict=True)) for values in itertools.product(*lists.values()))
    return list(dict.fromkeys(shlex.join(param_words(each)) or None for each in chosen))


def _ignored_by(traits: Traits) -> list[str]:
    """Those of the options that take lists which a manager does not follow."""
    if traits.takes_options:
        return []
    return ["engine", "mesh", "switch_order", "discovery", "climb", "params", *["max_smps"] * (not traits.takes_limits)]


def _configured_but_for(lists: Mapping[str, Sequence[object]], options: Options) -> Options:
    """A list overrides what an opensm.conf says, as any option does."""
    varied = {name: OPTIONS[name].default for name, listed in lists.items() if listed and name not in options}
    for_emu = [flag_of(name) for name in varied if name not in ("max_smps", *FOR_ANY_MANAGER)]
    merged = configured(
        cast(Options, {**options, **varied}), f"{for_emu[0]} asks for emu's manager" if for_emu else None
    )
    return cast(Options, {name: value for name, value in merged.items() if name not in varied})


def _choices(listed: Sequence[T], options: Mapping[str, Any], name: str) -> list[T]:
    if isinstance(listed, str) or not isinstance(listed, Iterable):
        raise UsageError(f"the choices of {name} are a list, even of one")
    if listed and name in options:
        raise UsageError(f"give {name} or a list of its choices, not both")
    choices = list(listed) or [options.get(name, OPTIONS[name].default)]
    return [choice for at, choice in enumerate(choices) if choice not in choices[:at]]


def _require_one_way(exhaustive: bool, search: object, axes: Mapping[str, list[Any]]) -> None:
    if search not in (None, "worst", "best"):
        raise UsageError(f"search is worst or best, not {search!r}")
    if exhaustive + (search is not None) + (axes["discovery_order"] != [None]) > 1:
        raise UsageError("give only one of exhaustive, search and discovery_order, since each chooses the orders")


def _read_lists(subject: StudyInputs, axes: dict[str, list[Any]]) -> dict[str, ListedSwitches]:
    """Puts each list of switches in `axes` as a command line gives it. Returns their GUIDs by that text."""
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


def _every_order(
    measure: Measure, settings: list[Setting], seed: int, most: int, in_full: dict[Setting, int], progress: Progress
) -> list[OrderRow]:
    """`in_full` is told of each setting whose orders are all there."""
    by_walk: dict[tuple[str, int, float], tuple[list[Timing], bool]] = {}
    is_foreseen = measure.subject.traits.takes_options
    planned: list[OrderRow] = []
    for setting in settings:
        if (walk := (setting.discovery, setting.max_smps, 0 if is_foreseen else setting.jitter)) not in by_walk:
            progress("listing the orders", 0, 0)
            race = race_in(measure.subject, setting, seed)
            if is_foreseen:
                listed, whole = listed_orders(race, most, max(_LEAST_WORK, _WORK_PER_ORDER * most))
                by_walk[walk] = [Timing(tuple(order), ()) for order in listed], whole
            else:
                by_walk[walk] = explored_orders(
                    race, functools.partial(measure.rehearse, setting, seed), most, progress
                )
        orders, whole = by_walk[walk]
        if not orders:
            raise LimitError("the fabric is too large for even one of its orders to be listed; use seeds or a search")
        require_few_enough(len(planned) + len(orders))
        in_full |= {setting: len(orders)} if whole else {}
        planned += [
            OrderRow(**setting._asdict(), seed=seed, step=step, discovery_order=order, choices=choices)
            for step, (order, choices) in enumerate(orders, 1)
        ]
    return sorted(planned, key=lambda row: row.step)


def _searched(runner: RowRunner[OrderRow], measure: Measure, plain: list[OrderRow], runs: int) -> list[OrderRow]:
    """Each setting's first run is plain, and its last is the notable order, shrunk.

    A round depends only on the rows before it, so a search that resumes takes the same course.
    """
    rows = {row.setting: [row] for row in runner.run(plain)}
    races = {row.setting: race_in(measure.subject, row.setting, row.seed) for row in plain}
    size = max(_SMALLEST_ROUND, -(-runs // _ROUNDS))
    climbs: dict[Setting, Iterator[Sequence[int]]] = {}
    for number, first in enumerate(range(1, runs - 1, size)):
        planned = []
        for row in plain:
            setting = row.setting
            if setting not in climbs and _only_levels_change(rows[setting]) and (lanes := measure.first_fit(setting)):
                stream = Stream(row.seed, "climb")
                climbs[setting] = climbed(races[setting], lanes, row.discovery_order, measure.goal, stream)
            orders = proposals(
                races[setting],
                measure.attainable,
                _most_promising_first(rows[setting], measure.goal),
                min(size, runs - 1 - first),
                Stream(row.seed, f"search round {number}"),
                explore=number < _ROUNDS_AT_RANDOM,
                climb=climbs.get(setting),
            )
            planned += [
                attrs.evolve(row, step=at, discovery_order=tuple(each)) for at, each in enumerate(orders, first)
            ]
        for row in runner.run(planned):
            rows[row.setting].append(row)
    last = []
    for row in plain if runs > 1 else ():
        notable = getattr(Runs(rows[row.setting]), measure.goal)
        order = (
            notable.discovery_order if notable.step else measure.attainable(races[row.setting], notable.discovery_order)
        )
        if order is not None:
            budget = max(_FEWEST_SHRINKING_RUNS, runs)
            last.append(
                attrs.evolve(
                    row, step=runs - 1, discovery_order=tuple(order), choices=notable.choices, shrinking_runs=budget
                )
            )
    return sorted([*itertools.chain(*rows.values()), *runner.run(last)], key=lambda row: row.step)


def _only_levels_change(rows: Sequence[OrderRow]) -> bool:
    """Whether the order has so far moved paths between lanes, and never to other cables. The first row is plain."""
    has_routes = rows[0].sound or rows[0].exceeds_lanes
    return has_routes and any(row.levels_changed for row in rows) and not any(row.entries_changed for row in rows)


def _most_promising_first(rows: Sequence[OrderRow], goal: str) -> list[Sequence[int]]:
    """Bandwidth tells equals apart. After that the newest wins, so that the search drifts across a plateau."""
    sign = -1 if goal == "worst" else 1
    ranked = sorted(rows, key=lambda row: (promise(row, goal), sign * (row.permutation_bandwidth or 0), row.step))
    return [row.discovery_order for row in reversed(ranked) if row.discovery_order]
