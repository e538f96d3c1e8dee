"""The settings and rows of an order study, and the statistics of a set of rows."""

import collections
import math
import shlex
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import attrs

from emu.scenario.params import read_params
from emu.study.rows import Row
from emu.study.statistics import Share, Spread, distinct, tally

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
    departures: int | None = None
    """The fewest switches that must be moved to get the plain order."""
    entries_changed: int | None = None
    levels_changed: int | None = None
    """The host pairs that have another service level."""
    permutation_bandwidth: float | None = None
    """The share of a link that a flow gets in a random permutation, as in `emu compare`."""
    smps_sent: int | None = None
    shrinking_runs: int | None = None
    """In the last row of a search, whose order is shrunk: the further runs that this took."""
    discovery_order: tuple[int, ...] = ()
    """Indices into the switches of the study's fabric."""
    departing: tuple[int, ...] = ()
    """In a forced order, the switches that `departures` counts."""
    choices: tuple[int, ...] = ()
    """Which held reply landed at each turn, if the order alone does not steer the manager to it."""

    @property
    def setting(self) -> Setting:
        return Setting._make(getattr(self, name) for name in Setting._fields)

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
        """The share of runs whose order came up more than once: Good-Turing's estimate that a new seed repeats one."""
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
        return sorted(self.rows, key=lambda row: row.step and (math.inf if row.departures is None else row.departures))
