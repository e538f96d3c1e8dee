"""Makes one run of an order study, in a worker, and compares it with the plain run of its setting."""

import contextlib
import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import attrs

from emu.base.errors import EmuError
from emu.formats.settings.lists import ListedSwitches
from emu.jobs.explain import intended_routing
from emu.jobs.run import run
from emu.launch.launcher import NotStartedError
from emu.routing.contract import Routing
from emu.routing.lanes.blame import FirstFit
from emu.scenario.config.options import Options
from emu.scenario.orders.choosers import Guided, Steering
from emu.scenario.orders.races import Race
from emu.scenario.result import Result
from emu.study.inputs import StudiedEngine, StudyInputs, digest_of
from emu.study.order.results import OrderRow, Setting
from emu.study.order.search import attainable, connected, departures, distance, shrunk
from emu.study.order.space import Timing, rehearse
from emu.study.rows import failure_text, figures_of
from emu.study.statistics import pairs_swapped
from emu.verify.changes import entries_differing, levels_differing
from emu.verify.permutations import permutation_bandwidth


class _Plain(NamedTuple):
    """What is kept of a plain run."""

    order: tuple[int, ...]
    routing: Routing | None


@attrs.define(slots=False)
class Measurer:
    """Call it to fill in a planned row. Each worker makes its own plain runs: waiting for another's is no quicker."""

    subject: StudyInputs
    engines: Mapping[str, StudiedEngine]
    switch_lists: Mapping[str, ListedSwitches]
    """The GUIDs in the lists that settings name, since a worker may lack the files."""
    first_seed: int
    goal: str = "worst"
    _plain: dict[Setting, _Plain | None] = attrs.Factory(dict)
    _bandwidths: dict[str, float] = attrs.Factory(dict)
    """The permutation bandwidth for each digest of routes."""

    def changes(self, setting: Setting) -> dict[str, Any]:
        """The options of a run that a setting decides, with its engine and its lists of switches loaded."""
        changes: dict[str, Any] = setting.options() | {"engine": self.engines[setting.engine].load()}
        changes["switch_order"] = self.switch_lists.get(setting.switch_order, setting.switch_order)
        changes["discovery_order"] = self.switch_lists.get(changes["discovery_order"])
        return changes

    def attainable(self, race: Race, wish: Sequence[int]) -> list[int] | None:
        """An order near `wish` that is worth a run. For a manager other than emu's, only the cabling is checked."""
        return attainable(race, wish) if self.subject.traits.takes_options else connected(race, wish)

    def first_fit(self, setting: Setting) -> FirstFit | None:
        """An estimator of lanes over the paths of the plain run. None if that run gave no routes, or too many."""
        plain = self._plain_run(setting)
        with contextlib.suppress(EmuError):
            return FirstFit(plain.routing) if plain and plain.routing else None
        return None

    def __call__(self, planned: OrderRow) -> OrderRow:
        """If the planned row has `shrinking_runs`, up to that many more runs are spent on shrinking its order."""
        return self._measured(planned) if planned.shrinking_runs is None else self._shrunk(planned)

    def _measured(self, planned: OrderRow) -> OrderRow:
        if planned.step and not self.subject.traits.takes_options:
            planned = self._steerable(planned)
        forced = planned.discovery_order if planned.step else None
        try:
            result = self._run(planned.setting, planned.seed, forced, planned.choices)
        except NotStartedError:
            raise
        except (Exception, SystemExit) as error:  # the row keeps the order on which an engine or a manager crashes
            digest = digest_of(self._guids[at] for at in forced) if forced else None
            return attrs.evolve(planned, error=failure_text(error), order_digest=digest)
        order = self._order_of(result)
        routing = intended_routing(result)
        if forced is not None and order[: len(forced)] != forced:
            raise EmuError("the switches were not found in the order that was forced")
        if planned.seed == self.first_seed and forced is None:
            self._plain[planned.setting] = _Plain(order, routing)
        row = attrs.evolve(
            planned,
            **figures_of(result),
            order_digest=digest_of(result.discovery_order),
            smps_sent=result.statistics.smps_sent,
            discovery_order=forced or order,
        )
        if routing and (digest := row.routes_digest):
            if digest not in self._bandwidths:
                self._bandwidths[digest] = permutation_bandwidth(result.verdict.fabric, routing.tables)
            row = attrs.evolve(row, permutation_bandwidth=self._bandwidths[digest])
        if (plain := self._plain_run(planned.setting)) is None:
            return row
        if plain.routing and routing:
            entries = entries_differing(result.fabric, plain.routing.tables, routing.tables)
            levels = levels_differing(result.fabric, plain.routing.tables, routing.tables)
            row = attrs.evolve(row, entries_changed=entries, levels_changed=levels)
        departing = departures(plain.order, order)
        return attrs.evolve(
            row,
            pairs_swapped=pairs_swapped(plain.order, order),
            switches_moved=sum(a != b for a, b in itertools.zip_longest(plain.order, order)),
            departures=len(departing),
            departing=tuple(departing) if forced else (),
        )

    def _steerable(self, planned: OrderRow) -> OrderRow:
        """Try a row's order on a manager other than emu's, and return the row with an order that the manager does give.

        The row lists `choices` of replies only if naming the order is not enough to make the manager follow it.
        """
        wish = planned.discovery_order
        race = planned.setting.race(self.subject, planned.seed)
        chooser = Guided(race, wish, may_stray=True)
        self.rehearse(planned.setting, planned.seed, chooser)
        timing = Timing.of(chooser)
        if timing.order == wish and len(wish) == len(race.reachable):
            return attrs.evolve(planned, choices=())
        if planned.choices:
            return planned
        return attrs.evolve(planned, discovery_order=timing.order, choices=timing.choices)

    def rehearse(self, setting: Setting, seed: int, chooser: Steering) -> None:
        rehearse(self.subject.fabric, seed, self._options(setting), chooser)

    def _shrunk(self, planned: OrderRow) -> OrderRow:
        """Bring the planned order nearer to the plain one, keeping it as bad (or as good).

        Returns the last row kept.
        """
        if (plain := self._plain_run(planned.setting)) is None:
            return attrs.evolve(self._measured(planned), shrinking_runs=0)
        race = planned.setting.race(self.subject, planned.seed)
        tried: set[tuple[int, ...]] = set()

        def outcome_of(order: Sequence[int], choices: tuple[int, ...] = ()) -> OrderRow:
            """The row of an order. It has departures even if the engine crashed, which is worth shrinking too."""
            row = attrs.evolve(planned, discovery_order=tuple(order), choices=choices)
            try:
                row = self._measured(row)
            except EmuError as error:
                row = attrs.evolve(row, error=str(error))
            moved = departures(plain.order, row.discovery_order)
            return attrs.evolve(row, departures=len(moved), departing=tuple(moved))

        def is_nearer(order: Sequence[int]) -> bool:
            return distance(plain.order, order) < distance(plain.order, kept.discovery_order)

        kept = outcome_of(planned.discovery_order, planned.choices)

        def attempt(wish: list[int]) -> list[int] | None:
            nonlocal kept
            if len(tried) == planned.shrinking_runs or not (order := self.attainable(race, wish)):
                return None
            if tuple(order) in tried or not is_nearer(order):
                return None
            tried.add(tuple(order))
            row = outcome_of(order)
            if row.closeness_to(self.goal) < kept.closeness_to(self.goal) or not is_nearer(row.discovery_order):
                return None
            kept = row
            return list(row.discovery_order)

        shrunk(plain.order, list(planned.discovery_order), attempt)
        return attrs.evolve(kept, shrinking_runs=len(tried))

    def _run(
        self, setting: Setting, seed: int, forced: Sequence[int] | None = None, choices: Sequence[int] = ()
    ) -> Result:
        options = self._options(setting)
        if forced:
            options["discovery_order"] = ListedSwitches((self._guids[at] for at in forced), choices)
        return run(self.subject.fabric, seed=seed, history=False, **options)

    def _options(self, setting: Setting) -> Options:
        changes = self.changes(setting)
        changes.pop("engine")
        return self.subject.begin_run(self.engines[setting.engine], **changes)

    def _plain_run(self, setting: Setting) -> _Plain | None:
        if setting not in self._plain:
            try:
                result = self._run(setting, self.first_seed)
                self._plain[setting] = _Plain(self._order_of(result), intended_routing(result))
            except (Exception, SystemExit):  # the plain run's own row reports the error
                self._plain[setting] = None
        return self._plain[setting]

    def _order_of(self, result: Result) -> tuple[int, ...]:
        numbers = {guid: at for at, guid in enumerate(self._guids)}
        return tuple(numbers[guid] for guid in result.discovery_order if guid in numbers)

    @functools.cached_property
    def _guids(self) -> list[int]:
        return [switch.guid for switch in self.subject.fabric.switches]
