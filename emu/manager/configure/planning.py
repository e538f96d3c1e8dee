"""The choice of what to install: the routing in force, given tables, those in the switches, or a new routing."""

import attrs
import numpy as np

from emu.base.errors import RoutingError
from emu.fabric.model import End, Fabric
from emu.fabric.tables import Tables
from emu.manager.batches import Batch, Steps
from emu.manager.configure import lane_maps
from emu.manager.database import SubnetDatabase
from emu.manager.rare import RarePath
from emu.manager.settings import ManagerSettings
from emu.routing.contract import Routing, RoutingOptions
from emu.routing.registry import ADAPTIVE_ENGINES, engine_name, route, route_subnet


def choose_routing(db: SubnetDatabase, settings: ManagerSettings, whole: bool) -> Steps[None]:
    """For the view, which is `whole` if every node answered. If there is none, the old one stays."""
    view = db.discovered.view
    assert view is not None
    usable, detour = view, None
    if avoided := _avoided(view, db, settings):
        from emu.routing.detours import Detour  # noqa: PLC0415 - it takes 2 ms

        detour = Detour(view, avoided, db.routes.from_engine.fabric if db.routes.from_engine else None)
        usable = detour.usable
    if usable == db.routes.unroutable:
        return
    try:
        if db.routes.from_engine is None:
            db.routes.from_engine = yield from _first_routing(usable, settings, db)
            db.routes.provisional = True
        elif usable != db.routes.from_engine.fabric:
            # What was lost on the way up must leave no trace in the routes.
            db.routes.from_engine = (
                _fresh(usable, settings) if db.routes.provisional else _reroute(usable, settings, db.routes.from_engine)
            )
    except RoutingError as error:
        db.routes.error = error
        db.routes.unroutable = usable
        return
    db.routes.error = db.routes.unroutable = None
    db.routes.provisional &= not whole
    routing = detour.restored(db.routes.from_engine) if detour else db.routes.from_engine
    if not (detour and db.routes.routing and _says_the_same(db.routes.routing, routing)):  # hosts are told of a new one
        db.routes.routing = routing


def _avoided(view: Fabric, db: SubnetDatabase, settings: ManagerSettings) -> list[End]:
    """The drained parts that are there, and the liars that paths can go around."""
    nodes = view.nodes
    avoided = {end for end in settings.drained if end.guid in nodes and end.port in (0, *nodes[end.guid].links)}
    if settings.engine != "file" and (liars := db.liars):
        from emu.routing.detours import worth_avoiding  # noqa: PLC0415 - it takes 2 ms

        avoided.update(End(guid, 0) for guid in liars if worth_avoiding(view, guid))
    return sorted(avoided)


def _says_the_same(one: Routing, other: Routing) -> bool:
    same_words = (one.notes, one.warnings) == (other.notes, other.warnings)
    return one.tables is other.tables and same_words and one.fabric == other.fabric


def _reroute(view: Fabric, settings: ManagerSettings, previous: Routing | None) -> Routing:
    if settings.engine == "file" and settings.fill_gaps:
        return _with_gaps_filled(view, settings)
    options = settings.routing if settings.engine == "file" else attrs.evolve(settings.routing, tables=None)
    return route_subnet(view, settings.engine, options, previous)


def _fresh(view: Fabric, settings: ManagerSettings) -> Routing:
    if settings.fill_gaps:
        return _with_gaps_filled(view, settings)
    if settings.routing.tables is None or settings.engine == "file":
        return route(view, settings.engine, settings.routing)
    engine = engine_name(settings.engine)
    given = _given(view, settings)
    lacks_groups = _adapts(settings) and given.tables.groups is None
    # Tables with a flaw stay as they are, since the engine would mend it in silence.
    if lacks_groups and _adopt(view, given.tables, attrs.evolve(settings.routing, max_lanes=1)):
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


def _adapts(settings: ManagerSettings) -> bool:
    return bool(settings.routing.ar_mode) and engine_name(settings.engine).split(",")[0] in ADAPTIVE_ENGINES


def _given(view: Fabric, settings: ManagerSettings) -> Routing:
    """An adaptive engine makes its own groups in place of those that a dump lacks."""
    options = settings.routing
    if options.tables and options.tables.groups and options.tables.groups.unknown and _adapts(settings):
        options = attrs.evolve(options, tables=attrs.evolve(options.tables, groups=None))
    return route(view, "file", options)


def _with_gaps_filled(view: Fabric, settings: ManagerSettings) -> Routing:
    from emu.routing.gaps import fill_gaps  # noqa: PLC0415 - it takes 7 ms

    given = _given(view, settings)
    filler = settings
    if settings.engine == "file":
        filler = attrs.evolve(settings, engine="ar_updn" if given.tables.groups else "auto")
    return fill_gaps(given, _reroute(view, filler, given), settings.routing)


def _first_routing(view: Fabric, settings: ManagerSettings, db: SubnetDatabase) -> Steps[Routing]:
    """What an earlier manager left in the switches stays, if it is sound."""
    held = db.installed.programmer.held_tables(view)
    db.routes.took_over = held is not None
    if held is None:
        return _fresh(view, settings)
    try:
        fresh = _fresh(view, settings)
    except RoutingError:
        if adopted := (yield from _adopted(view, settings, db, held, read_lanes=True)):
            return adopted
        raise
    if _same_ports(fresh.tables, held) or fresh.tables.groups:  # others' static ports may not be safe beside groups
        return fresh
    # Reading the lane maps takes an SMP for each pair of ports, so it is left out where one lane will do.
    return (yield from _adopted(view, settings, db, held, read_lanes=fresh.lanes > 1)) or fresh


def _adopted(
    view: Fabric, settings: ManagerSettings, db: SubnetDatabase, held: Tables, read_lanes: bool
) -> Steps[Routing | None]:
    assert db.discovered.discovery is not None
    if read_lanes:
        switches = [db.discovered.discovery.nodes[guid] for guid in held.rows]
        yield Batch(request for switch in switches for request in lane_maps.read_requests(switch, held.sl_to_vl))
    if routing := _adopt(view, held, settings.routing):
        db.rare_paths.add(RarePath.ADOPTION)
    return routing


def _adopt(view: Fabric, tables: Tables, options: RoutingOptions) -> Routing | None:
    from emu.routing.adoption import adopt  # noqa: PLC0415 - it takes 6 ms

    return adopt(view, tables, options)


def _has_cabling_of(view: Fabric, whole: Fabric) -> bool:
    if view.origin is None or view.origin.guid not in whole.nodes:
        return False
    views = (view, whole.subnet(view.origin))
    seen, expected = ({(cable.a, cable.b) for cable in each.cables()} for each in views)
    return seen == expected


def _same_ports(first: Tables, second: Tables) -> bool:
    return all(np.array_equal(first.ports[row], second.ports[second.rows[guid]]) for guid, row in first.rows.items())
