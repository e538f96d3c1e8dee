"""The choice of what to install: the routing in force, the tables found in the switches, or a new routing."""

import attrs
import numpy as np

from emu.base.errors import RoutingError
from emu.fabric.model import Fabric
from emu.fabric.tables import Tables
from emu.manager.settings import ManagerSettings
from emu.routing.contract import Routing
from emu.routing.registry import engine_name, route


def reroute(view: Fabric, settings: ManagerSettings, previous: Routing) -> Routing:
    if view == previous.fabric:
        return previous
    options = settings.routing if settings.engine == "file" else attrs.evolve(settings.routing, tables=None)
    return route(view, settings.engine, options, previous)


def first_routing(view: Fabric, settings: ManagerSettings, held: Tables | None) -> Routing:
    """`held` is what an earlier manager left in the switches. If it is sound, it stays."""
    try:
        fresh = route(view, settings.engine if settings.routing.tables is None else "file", settings.routing)
    except RoutingError:
        if adopted := _adopted(view, settings, held):
            return adopted
        raise
    if settings.routing.tables is not None and settings.engine != "file":
        engine = engine_name(settings.engine)
        fresh.notes.append(f"The tables were installed as given; {engine} takes over when the fabric changes.")
    if held is None or _same_ports(fresh.tables, held):
        return fresh
    return _adopted(view, settings, held) or fresh


def _adopted(view: Fabric, settings: ManagerSettings, held: Tables | None) -> Routing | None:
    if held is None:
        return None
    from emu.routing.adoption import adopt

    return adopt(view, held, settings.routing)


def _same_ports(first: Tables, second: Tables) -> bool:
    return all(np.array_equal(first.ports[row], second.ports[second.rows[guid]]) for guid, row in first.rows.items())
