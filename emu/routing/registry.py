"""The engines by name, and the one way to call any of them."""

import importlib
from typing import NamedTuple

import attrs

from emu.base.errors import UsageError
from emu.base.text import counted
from emu.fabric.guards import require_loaded
from emu.fabric.lids import assign_lids
from emu.fabric.model import Fabric
from emu.fabric.tables import Tables
from emu.routing.analysis.sharing import sharing
from emu.routing.contract import Engine, Routing, RoutingOptions, TooManyLanesError
from emu.routing.validation import check_result, check_subnet


class _Entry(NamedTuple):
    module: str
    options: tuple[str, ...] = ()
    """The fields of RoutingOptions that it reads, besides `max_lanes`."""


_MESH_OPTIONS = ("mesh", "nesting", "origin")
_LAYER_OPTIONS = ("refit", "even_layers")

_ENTRIES = {
    "auto": _Entry("emu.routing.engines.auto"),
    "minhop": _Entry("emu.routing.engines.minhop", ("hop_weights",)),
    "ftree": _Entry("emu.routing.engines.ftree.engine", ("roots", "compute_nodes", "climb")),
    "lash": _Entry("emu.routing.engines.lash", _MESH_OPTIONS + _LAYER_OPTIONS),
    "updn": _Entry("emu.routing.engines.updn", ("roots",)),
    "dor": _Entry("emu.routing.engines.dor", _MESH_OPTIONS + _LAYER_OPTIONS),
    "dfsssp": _Entry("emu.routing.engines.dfsssp"),
    "file": _Entry("emu.routing.engines.file", ("tables",)),
}

ENGINES = tuple(_ENTRIES)

_DEFAULTS = RoutingOptions()


def route(
    fabric: Fabric,
    engine: str | Engine = "auto",
    options: RoutingOptions = _DEFAULTS,
    previous: Routing | None = None,
) -> Routing:
    """Route one subnet, with no emulation, by an engine's name or a function of your own.

    If a port lacks a LID, the manager's subnet is given LIDs first; `Routing.fabric` is then that copy.
    """
    require_loaded(Fabric, fabric=fabric)
    name = engine_name(engine)
    if not all(node.address(port).lid for node, port in fabric.end_ports()):
        fabric = fabric.subnet(fabric.default_manager_port())
        assign_lids(fabric)
    check_subnet(fabric)
    if not fabric.switches:
        return Routing(fabric, Tables.empty(fabric), engine=name, notes=["There is no switch, so nothing to route."])
    if isinstance(engine, str):
        with sharing():
            routing = run_engine(engine, fabric, options, previous)
        routing.warnings += _unused_options(routing.engine, options)
        return routing
    routing = check_result(name, fabric, engine(fabric, options, previous))
    return _within_lanes(attrs.evolve(routing, engine=name), options)


def engine_name(engine: str | Engine) -> str:
    """What an engine is called in results. Raises UsageError for anything that is not an engine."""
    if callable(engine):
        return getattr(engine, "__name__", type(engine).__name__)
    if not isinstance(engine, str) or engine not in _ENTRIES:
        raise UsageError(f"there is no engine {engine!r}; the engines are {', '.join(ENGINES)}")
    return engine


def run_engine(name: str, fabric: Fabric, options: RoutingOptions, previous: Routing | None) -> Routing:
    """Run one of emu's own engines on a subnet that has passed `route`'s checks."""
    engine: Engine = importlib.import_module(_ENTRIES[name].module).route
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
            option = field.name.replace("_", " ")
            warnings.append(f"{name} ignores the {option} option, which is for {' and '.join(readers)}")
    return warnings
