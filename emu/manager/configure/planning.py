"""The routing phase: choosing the unicast routing to install.

The routing in force stays as long as the view is unchanged. After a change the engine routes again, and is shown the
old routing so that it can keep what still works. A manager's first routing may instead be tables that the user gave, or
those that an earlier manager left in the switches. Drained parts and liars (see `database.py`) are hidden from the
engine by a `Detour`.
"""

import attrs
import numpy as np

from emu.base.errors import RoutingError
from emu.fabric.model import End, Fabric
from emu.fabric.tables import Tables
from emu.manager.batches import Batch, Steps
from emu.manager.configure.programming import sl_to_vl_read_requests
from emu.manager.database import RarePath, SubnetDatabase
from emu.manager.settings import ManagerSettings
from emu.routing.contract import Routing, RoutingOptions
from emu.routing.registry import ADAPTIVE_ENGINES, engine_name, route, route_subnet


def choose_routing(db: SubnetDatabase, *, all_answered: bool) -> Steps[None]:
    """Bring `db.routes` up to date with the view. If the engine cannot route the view, the old routing stays."""
    routes = db.routes
    usable = db.discovered.view
    assert usable is not None
    detour = None
    if avoided := _parts_to_avoid(usable, db):
        from emu.routing.detours import Detour  # noqa: PLC0415 - importing it takes 2 ms

        detour = Detour(usable, avoided, routes.from_engine.fabric if routes.from_engine else None)
        usable = detour.usable
    if usable == routes.unroutable:
        return
    try:
        if routes.from_engine is None:
            routes.from_engine = yield from _first_routing(usable, db)
            routes.provisional = True
        elif usable != routes.from_engine.fabric:
            if routes.provisional:  # replies that were lost during the bring-up must leave no trace in the routes
                routes.from_engine = _route_afresh(usable, db.settings)
            else:
                routes.from_engine = _reroute(usable, db.settings, routes.from_engine)
    except RoutingError as error:
        routes.error = error
        routes.unroutable = usable
        return
    routes.error = routes.unroutable = None
    routes.provisional &= not all_answered
    routing = detour.restored(routes.from_engine) if detour else routes.from_engine
    # The SA reports each new Routing object to the hosts, so an equal one must not replace the old.
    if not (detour and routes.routing and _are_alike(routes.routing, routing)):
        routes.routing = routing


def _parts_to_avoid(view: Fabric, db: SubnetDatabase) -> list[End]:
    """The drained parts that are in the view, and the liars that paths can go around."""
    nodes = view.nodes
    avoided = {end for end in db.settings.drained if end.guid in nodes and end.port in (0, *nodes[end.guid].links)}
    if db.settings.engine != "file" and (liars := db.liars):
        from emu.routing.detours import worth_avoiding  # noqa: PLC0415 - importing it takes 2 ms

        avoided.update(End(guid, 0) for guid in liars if worth_avoiding(view, guid))
    return sorted(avoided)


def _are_alike(one: Routing, other: Routing) -> bool:
    has_same_messages = (one.notes, one.warnings) == (other.notes, other.warnings)
    return one.tables is other.tables and has_same_messages and one.fabric == other.fabric


def _first_routing(view: Fabric, db: SubnetDatabase) -> Steps[Routing]:
    """Keep what an earlier manager left in the switches if it is sound, and otherwise route afresh."""
    held = db.programmer.held_tables(view)
    db.routes.took_over = held is not None
    if held is None:
        return _route_afresh(view, db.settings)
    try:
        fresh = _route_afresh(view, db.settings)
    except RoutingError:
        if adopted := (yield from _adopt_held(view, db, held, read_sl_to_vl=True)):
            return adopted
        raise
    tables = fresh.tables
    is_held = all(np.array_equal(tables.ports[row], held.ports[held.rows[guid]]) for guid, row in tables.rows.items())
    if is_held or tables.groups:  # another manager's LFTs may not be safe with this engine's port groups
        return fresh
    # Reading the SL-to-VL tables takes an SMP for each pair of ports, so it is left out where one lane will do.
    return (yield from _adopt_held(view, db, held, read_sl_to_vl=fresh.lanes > 1)) or fresh


def _adopt_held(view: Fabric, db: SubnetDatabase, held: Tables, *, read_sl_to_vl: bool) -> Steps[Routing | None]:
    assert db.discovered.discovery is not None
    if read_sl_to_vl:
        switches = [db.discovered.discovery.nodes[guid] for guid in held.rows]
        yield Batch(request for switch in switches for request in sl_to_vl_read_requests(switch, held.sl_to_vl))
    if routing := _if_sound(view, held, db.settings.routing):
        db.rare_paths.add(RarePath.ADOPTION)
    return routing


def _if_sound(view: Fabric, tables: Tables, options: RoutingOptions) -> Routing | None:
    from emu.routing.adoption import adopt  # noqa: PLC0415 - importing it takes 6 ms

    return adopt(view, tables, options)


def _reroute(view: Fabric, settings: ManagerSettings, previous: Routing) -> Routing:
    if settings.engine == "file" and settings.fill_gaps:
        return _with_gaps_filled(view, settings)
    options = settings.routing if settings.engine == "file" else attrs.evolve(settings.routing, tables=None)
    return route_subnet(view, settings.engine, options, previous)


def _route_afresh(view: Fabric, settings: ManagerSettings) -> Routing:
    """Route with no regard to what the switches hold. Tables that the user gave are used as far as they fit."""
    if settings.fill_gaps:
        return _with_gaps_filled(view, settings)
    if settings.routing.tables is None or settings.engine == "file":
        return route(view, settings.engine, settings.routing)
    engine = engine_name(settings.engine)
    given = _given_routing(view, settings)
    lacks_groups = _is_adaptive(settings) and given.tables.groups is None
    # Tables with a flaw stay as they are, since the engine would mend it in silence.
    if lacks_groups and _if_sound(view, given.tables, attrs.evolve(settings.routing, max_lanes=1)):
        routing = _reroute(view, settings, given)
        routing.notes.append(f"The given tables have only static ports, so {routing.engine} added its groups to them.")
        return routing
    if _has_cabling_of(view, settings.tables_made_for):
        given.notes.append(f"The tables were installed as given; {engine} takes over when the fabric changes.")
        if lacks_groups:
            given.warnings.append(f"the given tables are not sound on one lane, so {engine} added no groups to them")
        return given
    routing = _reroute(view, settings, given)
    routing.notes.append(f"The fabric is no longer the one that the given tables were for, so {engine} routed it.")
    return routing


def _given_routing(view: Fabric, settings: ManagerSettings) -> Routing:
    """The user's tables as a routing. If some port groups are unknown, an adaptive engine is left to make them all."""
    options = settings.routing
    if options.tables and options.tables.groups and options.tables.groups.unknown and _is_adaptive(settings):
        options = attrs.evolve(options, tables=attrs.evolve(options.tables, groups=None))
    return route(view, "file", options)


def _with_gaps_filled(view: Fabric, settings: ManagerSettings) -> Routing:
    from emu.routing.adoption import fill_gaps  # noqa: PLC0415 - importing it takes 7 ms

    given = _given_routing(view, settings)
    if settings.engine == "file":
        settings = attrs.evolve(settings, engine="ar_updn" if given.tables.groups else "auto")
    return fill_gaps(given, _reroute(view, settings, given), settings.routing)


def _is_adaptive(settings: ManagerSettings) -> bool:
    return bool(settings.routing.ar_mode) and engine_name(settings.engine).split(",")[0] in ADAPTIVE_ENGINES


def _has_cabling_of(view: Fabric, whole: Fabric) -> bool:
    if view.origin is None or view.origin.guid not in whole.nodes:
        return False
    seen, expected = ({(cable.a, cable.b) for cable in each.cables()} for each in (view, whole.subnet(view.origin)))
    return seen == expected
