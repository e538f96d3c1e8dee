"""Routings of one fabric, made by engines or read from dumps, judged side by side without running the emulator."""

from collections.abc import Mapping, Sequence
from typing import Any

import attrs

from emu.base.errors import RoutingError, UsageError
from emu.base.events import Progress, no_progress
from emu.base.text import counted
from emu.fabric.lids import assign_lids
from emu.fabric.model import End, EndRef, Fabric
from emu.fabric.tables import Tables
from emu.routing.contract import Engine, RoutingOptions
from emu.routing.registry import engine_name, route
from emu.verify.changes import entries_differing
from emu.verify.checker import check
from emu.verify.load import DEFAULT_SAMPLES, permutation_bandwidth, shift_congestion
from emu.verify.verdict import Verdict

SCHEMA = 1
_DEFAULT_OPTIONS = RoutingOptions()
_VERDICT_KEYS = (
    "sound",
    "unreachable_pairs",
    "unknown_pairs",
    "unreachable_switches",
    "credit_loop",
    "lanes",
    "mean_hops",
    "max_hops",
    "detours",
    "max_channel_routes",
    "problems",
)


@attrs.frozen(eq=False, kw_only=True)
class Scored:
    """One routing's figures."""

    name: str
    engine: str | None
    """As used; None for tables that were given."""
    tables: Tables
    verdict: Verdict
    permutation_bandwidth: float
    shift_congestion: int | None
    """Where the engine gave an order of the hosts."""
    entries_differing: int
    """From the first routing."""
    warnings: list[str]

    def to_json(self) -> dict[str, Any]:
        verdict = self.verdict.to_json()
        return {
            "name": self.name,
            "engine": self.engine,
            "error": None,
            **{key: verdict[key] for key in _VERDICT_KEYS},
            "permutation_bandwidth": round(self.permutation_bandwidth, 4),
            "shift_congestion": self.shift_congestion,
            "entries_differing": self.entries_differing,
            "warnings": self.warnings,
        }


@attrs.frozen
class Refused:
    """An engine that cannot route the fabric."""

    name: str
    error: str

    def to_json(self) -> dict[str, Any]:
        return {"name": self.name, "error": self.error, "sound": False}


@attrs.frozen(eq=False)
class Comparison:
    fabric: Fabric
    """The subnet that was routed."""
    rows: list[Scored | Refused]

    @property
    def sound(self) -> bool:
        """Whether every row is a sound routing."""
        return all(isinstance(row, Scored) and row.verdict.sound for row in self.rows)

    def to_json(self) -> dict[str, Any]:
        return {"schema": SCHEMA, "sound": self.sound, "routings": [row.to_json() for row in self.rows]}


def subnet_of(fabric: Fabric, manager_at: EndRef | None = None, tables: Tables | None = None) -> Fabric:
    """The manager's subnet. If no manager is named and `tables` are for another subnet of the fabric, that one."""
    start = fabric.default_manager_port() if manager_at is None else fabric.end(manager_at)
    subnet = fabric.subnet(start)
    if tables is not None and tables.rows and tables.rows.keys().isdisjoint(subnet.nodes):
        if manager_at is not None:
            raise UsageError(f"the tables are for another subnet than that of {fabric.label(start)}")
        start = End(next(iter(tables.rows)), 0)
        subnet = fabric.subnet(start)
    if outside := len(fabric.nodes) - len(subnet.nodes):
        subnet.warnings.append(f"left out {counted(outside, 'node')} outside the subnet of {fabric.label(start)}")
    return subnet


def compare(
    fabric: Fabric,
    engines: Sequence[str | Engine] = (),
    tables: Mapping[str, Tables] | None = None,
    *,
    options: RoutingOptions = _DEFAULT_OPTIONS,
    manager_at: EndRef | None = None,
    samples: int = DEFAULT_SAMPLES,
    seed: int = 0,
    progress: Progress = no_progress,
) -> Comparison:
    """Score each of the named `tables`, then each engine's routing. All meet the same `samples` permutations."""
    given, names = tables or {}, [engine_name(engine) for engine in engines]
    subnet = subnet_of(fabric, manager_at, next(iter(given.values()), None))
    assign_lids(subnet)
    rows: list[Scored | Refused] = []

    def score(name: str, found: Tables, engine: str | None, order: Sequence[int | None], warnings: list[str]) -> Scored:
        first = next((row.tables for row in rows if isinstance(row, Scored)), found)
        verdict = check(subnet, found)
        return Scored(
            name=name,
            engine=engine,
            tables=found,
            verdict=verdict,
            permutation_bandwidth=permutation_bandwidth(subnet, found, samples=samples, seed=seed),
            shift_congestion=shift_congestion(subnet, found, order) if order else None,
            entries_differing=entries_differing(subnet, first, found),
            warnings=warnings + verdict.warnings,
        )

    for name, found in given.items():
        progress("comparing", len(rows), len(given) + len(names))
        rows.append(score(name, found, None, (), found.warnings))
    for name, engine in zip(names, engines, strict=True):
        progress("comparing", len(rows), len(given) + len(names))
        try:
            routing = route(subnet, engine, options)
        except RoutingError as error:
            rows.append(Refused(name, str(error)))
        else:
            rows.append(score(name, routing.tables, routing.engine, routing.host_order, routing.warnings))
    return Comparison(subnet, rows)
