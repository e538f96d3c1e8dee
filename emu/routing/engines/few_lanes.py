"""What `auto` does when shortest paths do not fit the lanes, or would take too long to fit."""

from emu.fabric.model import Fabric
from emu.routing.contract import Routing, RoutingOptions
from emu.routing.registry import run_engine


def route(fabric: Fabric, options: RoutingOptions, previous: Routing | None = None) -> Routing:
    """Never fails, and never holds a credit loop. `Routing.engine` names the engine that was chosen."""
    return run_engine("updn", fabric, options, previous)
