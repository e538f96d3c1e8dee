"""The engines by name, and the one way to call any of them."""

import functools
import importlib
from typing import NamedTuple

import attrs
import numpy as np

from emu.base.crashes import blaming
from emu.base.errors import RoutingError, UsageError, require_loaded
from emu.base.limits import MAX_DATA_LANES, SERVICE_LEVELS
from emu.base.text import counted
from emu.fabric.lids import assign_lids, lmcs_of
from emu.fabric.model import Fabric
from emu.fabric.tables import Tables
from emu.routing.contract import Engine, Routing, RoutingOptions, TooManyLanesError
from emu.routing.departures import cabling_notes
from emu.routing.topology import ports_lost, sharing, trunk_rates
from emu.routing.validation import check_result, check_subnet


class _Entry(NamedTuple):
    """An engine, whose module in `engines` is imported on first use."""

    module: str
    options: tuple[str, ...] = ()
    """The fields of RoutingOptions that it reads, besides `max_lanes`."""
    heeds_rates: bool = True
    """Whether slow cables are hidden from it (see `detours.py`)."""
    is_deadlock_free: bool = True
    """Whether its routes never hold a credit loop."""
    function: str = "route"


_MESH_OPTIONS = ("mesh", "nesting", "origin")
_LAYER_OPTIONS = ("refit", "even_layers")
_TREE_OPTIONS = ("roots", "compute_nodes", "io_nodes", "climb")
_ADAPTIVE_OPTIONS = ("ar_mode", "ar_sl_mask")

_ENTRIES = {
    "auto": _Entry("auto"),
    "minhop": _Entry("minhop", ("hop_weights",), heeds_rates=False, is_deadlock_free=False),
    "ftree": _Entry("ftree.engine", _TREE_OPTIONS),
    "lash": _Entry("lash", _MESH_OPTIONS + _LAYER_OPTIONS),
    "updn": _Entry("updn", ("roots",)),
    "dor": _Entry("lash", _MESH_OPTIONS + _LAYER_OPTIONS, heeds_rates=False, function="route_dor"),
    "dfsssp": _Entry("dfsssp", ("compute_nodes", "io_nodes")),
    "nue": _Entry("nue.engine"),
    "dateline": _Entry("dateline"),
    "ar_updn": _Entry("adaptive", ("roots", *_ADAPTIVE_OPTIONS), heeds_rates=False, function="route_updn"),
    "ar_ftree": _Entry("adaptive", _TREE_OPTIONS + _ADAPTIVE_OPTIONS, heeds_rates=False, function="route_ftree"),
    "file": _Entry("file", ("tables", *_ADAPTIVE_OPTIONS), heeds_rates=False, is_deadlock_free=False),
}

ENGINES = tuple(_ENTRIES)
DEADLOCK_FREE_ENGINES = frozenset(name for name, entry in _ENTRIES.items() if entry.is_deadlock_free) - {"auto"}
ADAPTIVE_ENGINES = ("ar_updn", "ar_ftree")

_OPTION_WORDS = {"io_nodes": "--io-nodes and any --compute-nodes"}
_DEFAULTS = RoutingOptions()


def route(
    fabric: Fabric,
    engine: str | Engine = "auto",
    options: RoutingOptions = _DEFAULTS,
    previous: Routing | None = None,
) -> Routing:
    """Route one subnet, with no emulation, by an engine's name or a function of your own.

    Several names, as in `"ftree,updn"`, are tried in turn.
    If a port lacks a LID, the manager's subnet is given LIDs first; `Routing.fabric` is then that copy.
    With an LMC above 0, the LIDs that the engine leaves out get paths of their own.
    """
    require_loaded(Fabric, fabric=fabric)
    engine_name(engine)
    addresses = (node.address(port) for node, port in fabric.end_ports())
    if not all(lid and not lid % (1 << lmc) for _, lid, lmc in addresses):
        fabric = fabric.subnet(fabric.default_manager_port())
        assign_lids(fabric)
    check_subnet(fabric)
    return route_subnet(fabric, engine, options, previous)


def route_subnet(fabric: Fabric, engine: str | Engine, options: RoutingOptions, previous: Routing | None) -> Routing:
    """Route as `route` does, for a subnet that is known to be connected and to have its LIDs."""
    routing = _route_with_own_lanes(fabric, engine, options, previous)
    if options.sl2vl is not None:
        _impose_lanes(routing, [int(lane) for lane in options.sl2vl.split(",")], options.max_lanes)
    return routing


def _impose_lanes(routing: Routing, listed: list[int], lane_count: int) -> None:
    """Apply the `sl2vl` option.

    Lanes that the ports lack wrap around, as under OpenSM. VL15 stays, and drops its SL.
    """
    tables = routing.tables
    lanes = np.zeros(SERVICE_LEVELS, np.uint8)
    lanes[: len(listed)] = [lane if lane == MAX_DATA_LANES else lane % lane_count for lane in listed]
    in_use = np.unique(tables.service_levels.levels) if tables.service_levels else np.zeros(1, np.uint8)
    if tables.sl_to_vl or (lanes[in_use] != in_use).any():
        sides = {switch.guid: switch.port_count + 1 for switch in routing.fabric.switches}
        tables.sl_to_vl = {guid: np.tile(lanes, (side, side, 1)) for guid, side in sides.items()}
        if len(set(lanes[in_use].tolist())) < routing.lanes:
            routing.warnings.append(
                f"{routing.engine} counts on {counted(routing.lanes, 'lane')}, and the lane maps merge them;"
                " OpenSM keeps SLs apart only with qos TRUE, and as qos_sl2vl says"
            )


def _route_with_own_lanes(
    fabric: Fabric, engine: str | Engine, options: RoutingOptions, previous: Routing | None
) -> Routing:
    name = engine_name(engine)
    if not fabric.switches:
        return Routing(fabric, Tables.empty(fabric), engine=name, notes=["There is no switch, so nothing to route."])
    if isinstance(engine, str):
        with sharing():
            routing = _first_that_routes(_listed(engine), fabric, options, previous)
        if routing.mesh_dims is None:  # The note on a mesh tells of its damage already.
            routing.notes += cabling_notes(routing)
        routing.warnings += _unused_options(routing.engine, options)
        return routing
    with blaming("the engine"):
        routing = engine(fabric, options, previous)
    routing = check_result(name, fabric, routing)
    routing = _within_lanes(attrs.evolve(routing, engine=name), options)
    if lmcs_of(fabric):
        from emu.routing.multipath.ranges import delivered_lids, with_other_lids  # noqa: PLC0415 - it takes 8 ms

        routing = attrs.evolve(routing, fabric=fabric)
        return with_other_lids(routing, options, previous, delivered_lids(routing))
    return routing


def engine_name(engine: str | Engine) -> str:
    """The name that an engine has in results. Anything that is not an engine raises UsageError."""
    if callable(engine):
        return getattr(engine, "__name__", type(engine).__name__)
    return ",".join(_listed(engine))


def _listed(engine: object) -> list[str]:
    """Split a list of engines.

    OpenSM's `no_fallback` may be among them, and changes nothing: an engine that is not listed is never tried.
    """
    words = engine.replace(",", " ").split() if isinstance(engine, str) else []
    names = [word for word in dict.fromkeys(words) if word != "no_fallback"]
    unknown = [name for name in names if name not in _ENTRIES]
    if unknown or not names:
        raise UsageError(f"there is no engine {next(iter(unknown), engine)!r}; the engines are {', '.join(ENGINES)}")
    return names


def _first_that_routes(names: list[str], fabric: Fabric, options: RoutingOptions, previous: Routing | None) -> Routing:
    failures: list[str] = []
    for name in names:
        try:
            routing = _run_for_every_lid(name, options, fabric, previous)
            break
        except RoutingError as error:
            failures.append(str(error) if str(error).startswith(name) else f"{name}: {error}")
            if name == names[-1]:
                if len(names) > 1:
                    error.args = (f"none of {', '.join(names)} can route this fabric: {'; '.join(failures)}",)
                raise
    if len(names) > 1:
        routing.notes.insert(0, f"Of {', '.join(names)}, the first that can route this fabric is {name}.")
    if failures:
        routing.warnings.insert(0, f"{name} routed the fabric, not {names[0]}: {'; '.join(failures)}")
    return routing


def _run_for_every_lid(name: str, options: RoutingOptions, fabric: Fabric, previous: Routing | None) -> Routing:
    """Run an engine, with what it needs around it for slow cables and for an LMC above 0."""
    if name in ADAPTIVE_ENGINES:  # They see to every LID themselves, and a slow cable is one more choice.
        return run_engine(name, fabric, options, previous)
    run = functools.partial(_run_by_rate, name, options)
    if previous and previous._is_uniform and ports_lost(previous.fabric, fabric) is not None:
        routing = run_engine(name, fabric, options, previous)
        routing._is_uniform = True
        return routing
    if not lmcs_of(fabric):
        routing = run(fabric, previous)
        routing._is_uniform = _ENTRIES[name].heeds_rates and len(trunk_rates(routing.fabric)) < 2
        return routing
    from emu.routing.multipath.ranges import given_lids, route_by_base_lids, with_other_lids  # noqa: PLC0415 - it takes 8 ms

    if name != "file" or options.tables is None:
        return route_by_base_lids(run, fabric, options, previous)
    routing = run(fabric, previous)
    return with_other_lids(routing, options, previous, given_lids(routing.tables, options.tables))


def _run_by_rate(name: str, options: RoutingOptions, fabric: Fabric, previous: Routing | None) -> Routing:
    heeds_rates = _ENTRIES[name].heeds_rates and not (name == "auto" and options.hop_weights)
    if not heeds_rates or len(trunk_rates(fabric) | (trunk_rates(previous.fabric) if previous else set())) < 2:
        return run_engine(name, fabric, options, previous)
    from emu.routing.detours import route_by_rate  # noqa: PLC0415 - importing it takes 2 ms

    return route_by_rate(lambda usable, before: run_engine(name, usable, options, before), fabric, previous)


def run_engine(name: str, fabric: Fabric, options: RoutingOptions, previous: Routing | None) -> Routing:
    """Run one of emu's own engines on a subnet that has passed `route`'s checks."""
    entry = _ENTRIES[name]
    engine: Engine = getattr(importlib.import_module(f"emu.routing.engines.{entry.module}"), entry.function)
    try:
        routing = engine(fabric, options, previous)
    except TooManyLanesError as error:
        error.routing.engine = error.routing.engine or name
        raise
    routing.engine = routing.engine or name
    return _within_lanes(routing, options)


def _within_lanes(routing: Routing, options: RoutingOptions) -> Routing:
    if routing.lanes > options.max_lanes:
        needs = f"{routing.engine} needs {counted(routing.lanes, 'lane')} here"
        raise TooManyLanesError(f"{needs}, and the limit is {options.max_lanes}", routing)
    return routing


def _unused_options(name: str, options: RoutingOptions) -> list[str]:
    warnings = []
    for field in attrs.fields(RoutingOptions):
        readers = [other for other, entry in _ENTRIES.items() if field.name in entry.options]
        if readers and name not in readers and getattr(options, field.name) != getattr(_DEFAULTS, field.name):
            if field.name == "compute_nodes" and options.io_nodes:  # The I/O nodes imply a list of compute nodes.
                continue
            option = _OPTION_WORDS.get(field.name, field.name.replace("_", " "))
            listed = " and ".join(filter(None, (", ".join(readers[:-1]), readers[-1])))
            warnings.append(f"{name} ignores the {option} option, which is for {listed}")
    return warnings
