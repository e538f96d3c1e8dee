"""Routings of one fabric, made by engines or read from dumps, judged side by side without running the emulator."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, Unpack, cast

import attrs

from emu.base.errors import RoutingError, UsageError
from emu.base.events import Progress, no_progress
from emu.base.files import PathLike
from emu.fabric.lids import assign_lids
from emu.fabric.model import EndRef, Fabric
from emu.fabric.tables import Tables
from emu.formats.tables.load import load_tables
from emu.jobs.offline import OFFLINE, SCHEMA, as_the_site_runs, subnet_of, warnings_of
from emu.routing.contract import Engine, Routing
from emu.routing.registry import engine_name, route
from emu.scenario.config.options import Options, RoutingKeywords, refuse_unknown
from emu.scenario.config.setup import (
    FabricSource,
    as_engine,
    as_fabric,
    as_seed,
    caveat_in,
    configured,
    require_lists,
    resolve_routing,
)
from emu.verify.changes import entries_differing, levels_differing
from emu.verify.checker import check
from emu.verify.permutations import DEFAULT_SAMPLES, measure_bandwidth, shift_congestion
from emu.verify.verdict import Verdict

_GENERAL_ENGINES = ("auto", "minhop", "updn", "dfsssp")
_MOST_HOSTS_FOR_SHIFTS = 16_384  # measuring every shift permutation costs the square of the number of hosts
_VERDICT_KEYS = (
    "sound",
    "unreachable_pairs",
    "unknown_pairs",
    "unreachable_switches",
    "credit_loop",
    "lanes",
    "adaptive_switches",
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
    """The engine that routed in the end, or None for tables that were given."""
    tables: Tables
    verdict: Verdict
    permutation_bandwidth: float
    bandwidth_gbps: float
    """The rate of all the flows of a permutation together, at the cables' own rates."""
    shift_congestion: int | None
    """This is measured only if the engine gave an order of the hosts, and there are at most 16,384 of them."""
    entries_differing: int
    """The LFT entries that are not as in the first routing."""
    levels_differing: int
    """The host pairs whose SL is not as in the first routing."""
    warnings: list[str]

    def to_json(self) -> dict[str, Any]:
        verdict = self.verdict.to_json()
        return {
            "name": self.name,
            "engine": self.engine,
            "error": None,
            **{key: verdict[key] for key in _VERDICT_KEYS},
            "permutation_bandwidth": round(self.permutation_bandwidth, 4),
            "bandwidth_gbps": round(self.bandwidth_gbps, 1),
            "shift_congestion": self.shift_congestion,
            "entries_differing": self.entries_differing,
            "levels_differing": self.levels_differing,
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
    warnings: list[str]
    """Warnings about the fabric and the options. Each row has its own too."""
    caveat: str | None = None

    @property
    def sound(self) -> bool:
        """Whether every row is a sound routing."""
        return all(isinstance(row, Scored) and row.verdict.sound for row in self.rows)

    def to_json(self) -> dict[str, Any]:
        rows = [row.to_json() for row in self.rows]
        return {
            "schema": SCHEMA,
            "sound": self.sound,
            "routings": rows,
            "caveat": self.caveat,
            "warnings": self.warnings,
        }


def compare(
    fabric: FabricSource,
    engines: Sequence[str | Engine] = (),
    dumps: Sequence[PathLike] | Mapping[str, PathLike | Tables] = (),
    *,
    manager_at: EndRef | None = None,
    samples: int = DEFAULT_SAMPLES,
    seed: int = 0,
    progress: Progress = no_progress,
    **options: Unpack[RoutingKeywords],
) -> Comparison:
    """Score the tables in `dumps` (files, folders, or a mapping from names), then each engine's routing.

    All meet the same `samples` permutations. With neither engines nor dumps, emu's general engines are compared.
    """
    require_lists(engines=engines, dumps=dumps)
    refuse_unknown(options, RoutingKeywords.__annotations__.keys() - {"tables"})
    # The rows are chosen here, not by an opensm.conf.
    options = configured(cast(Options, {**options, "engine": "auto"}), OFFLINE)
    whole = as_fabric(fabric, options.pop("node_name_map", None))
    named = dumps.items() if isinstance(dumps, Mapping) else [(_name_of(path), path) for path in dumps]
    given = [(name, found if isinstance(found, Tables) else load_tables(found, whole)) for name, found in named]
    given = [(name, as_the_site_runs(tables, options)) for name, tables in given]
    engines = [as_engine(engine) for engine in engines or ([] if given else _GENERAL_ENGINES)]
    subnet = subnet_of(whole, manager_at, given[0][1] if given else None)
    routing_options, warnings = resolve_routing(whole, options)
    if engines:
        assign_lids(subnet, lmc=options.get("lmc"))
    seed = as_seed(seed)
    rows: list[Scored | Refused] = []

    def add_row(name: str, routing: Routing) -> None:
        first = next((row.tables for row in rows if isinstance(row, Scored)), routing.tables)
        rows.append(_scored(name, subnet, routing, first, samples, seed))

    for name, tables in given:
        progress("comparing", len(rows), len(given) + len(engines))
        add_row(name, Routing(subnet, tables, warnings=tables.warnings))
    for engine in engines:
        progress("comparing", len(rows), len(given) + len(engines))
        try:
            add_row(engine_name(engine), route(subnet, engine, routing_options))
        except RoutingError as error:
            rows.append(Refused(engine_name(engine), str(error)))
    warnings += next((row.verdict.rate_warnings for row in rows if isinstance(row, Scored)), [])
    return Comparison(subnet, rows, subnet.warnings + warnings, caveat_in(options))


def _name_of(dump: PathLike) -> str:
    if isinstance(dump, Tables):
        raise UsageError('Tables need a name for their row, as in dumps={"mine": tables}')
    return os.fspath(dump)


def _scored(name: str, subnet: Fabric, routing: Routing, first: Tables, samples: int, seed: int) -> Scored:
    tables = routing.tables
    order = routing.host_order
    verdict = check(subnet, tables)
    bandwidth = measure_bandwidth(subnet, tables, samples=samples, seed=seed)
    return Scored(
        name=name,
        engine=routing.engine or None,
        tables=tables,
        verdict=verdict,
        permutation_bandwidth=bandwidth.share,
        bandwidth_gbps=bandwidth.total_gbps,
        shift_congestion=shift_congestion(subnet, tables, order) if 0 < len(order) <= _MOST_HOSTS_FOR_SHIFTS else None,
        entries_differing=entries_differing(subnet, first, tables),
        levels_differing=levels_differing(subnet, first, tables),
        warnings=[text for text in warnings_of(routing, verdict) if text not in verdict.rate_warnings],
    )
