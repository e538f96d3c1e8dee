"""What an engine is given, and what it gives back."""

import re
from collections.abc import Callable, Mapping
from typing import Any, Literal, TypeAlias, get_args

import attrs
import numpy as np
from numpy.typing import NDArray

from emu.base.errors import RoutingError, UsageError
from emu.base.limits import MAX_DATA_LANES
from emu.fabric.model import End, Fabric
from emu.fabric.tables import Tables

MeshMode: TypeAlias = Literal["off", "links", "odometer"]
Nesting: TypeAlias = Literal["best", "longest-fastest", "longest-slowest"]
ClimbRule: TypeAlias = Literal["group", "port"]


def _one_of(choices: Any) -> Callable[[object, "attrs.Attribute[Any]", object], None]:
    def validate(_: object, field: "attrs.Attribute[Any]", value: object) -> None:
        if value not in get_args(choices):
            raise UsageError(f"{field.name} is one of {', '.join(get_args(choices))}, not {value!r}")

    return validate


def _lane_count(_: object, field: "attrs.Attribute[int]", value: int) -> None:
    if not 1 <= value <= MAX_DATA_LANES:
        raise UsageError(f"{field.name} is from 1 to {MAX_DATA_LANES}, not {value}")


def _lane_list(_: object, field: "attrs.Attribute[str | None]", value: object) -> None:
    lane = "(?:1[0-5]|[0-9])"
    if value is not None and not (isinstance(value, str) and re.fullmatch(f"{lane}(?:,{lane}){{0,15}}", value)):
        raise UsageError(f"{field.name} is up to 16 lanes from 0 to 15, such as 0,1,2,3, not {value!r}")


@attrs.frozen(kw_only=True)
class RoutingOptions:
    """The options of all engines.

    Each engine reads those that concern it.
    """

    max_lanes: int = attrs.field(default=8, validator=_lane_count)
    mesh: MeshMode = attrs.field(default="odometer", validator=_one_of(MeshMode))
    nesting: Nesting = attrs.field(default="best", validator=_one_of(Nesting))
    origin: str | int = "search"
    """The switch from which lash orders a mesh: `search`, `first`, `farthest`, or a switch's name or GUID."""
    refit: bool = True
    even_layers: bool = True
    hop_weights: Mapping[End, int] = attrs.Factory(dict)
    """The cost of leaving a switch by a port; 1 where none is given."""
    roots: tuple[int, ...] = ()
    """Switch GUIDs; empty means that the engine finds them."""
    compute_nodes: tuple[int, ...] = ()
    """Port or node GUIDs; empty means that the engine finds them."""
    io_nodes: tuple[int, ...] = ()
    """Port or node GUIDs of hosts that do not compute, and to which dfsssp spreads the routes first."""
    climb: ClimbRule = attrs.field(default="group", validator=_one_of(ClimbRule))
    ar_mode: int = 3
    """As in NVIDIA's opensm.conf: 0 keeps the adaptive engines on fixed paths."""
    ar_sl_mask: int = 0xFFFF
    """A bit for each SL whose packets adapt."""
    tables: Tables | None = None
    """What the `file` engine installs."""
    sl2vl: str | None = attrs.field(default=None, validator=_lane_list)
    """The VL of each SL, separated by commas. It replaces the SL-to-VL tables of any engine."""
    params: Mapping[str, Any] = attrs.Factory(dict)
    """For an engine of your own: what `--param` gave."""


@attrs.define(eq=False, repr=False)
class Routing:
    """An engine's result: the `fabric`, its `tables`, and optionally `lanes`, `notes` and more."""

    fabric: Fabric
    """The fabric that was routed. Nobody changes it afterwards."""
    tables: Tables
    engine: str = attrs.field(default="", kw_only=True)
    lanes: int = attrs.field(default=1, kw_only=True)
    host_order: list[int | None] = attrs.field(factory=list, kw_only=True)
    """Port GUIDs in the order that suits the shift pattern; None pads a leaf that is not full."""
    notes: list[str] = attrs.field(factory=list, kw_only=True)
    """Why the engine did what it did, in sentences."""
    warnings: list[str] = attrs.field(factory=list, kw_only=True)
    mesh_dims: tuple[int, ...] | None = attrs.field(default=None, kw_only=True)
    coordinates: dict[int, tuple[int, ...]] = attrs.field(factory=dict, kw_only=True)
    """Switch GUID to its place in a mesh, each from 0, in the order of `mesh_dims`."""
    levels: dict[int, int] = attrs.field(factory=dict, kw_only=True)
    """Switch GUID to its height in a tree, leaves at 0, listed from left to right."""
    roots: list[int] = attrs.field(factory=list, kw_only=True)
    compute_nodes: list[int] = attrs.field(factory=list, kw_only=True)
    """The port GUIDs of the hosts that the engine took for compute nodes."""
    missing_cables: list[tuple[int, int]] = attrs.field(factory=list, kw_only=True)
    """Pairs of switch GUIDs between which the shape suggests a cable, or one more."""
    extra_cables: list[tuple[int, int]] = attrs.field(factory=list, kw_only=True)
    """Pairs of switch GUIDs between which there is a cable, or one more, that the shape does not call for."""
    costs: NDArray[np.int32] | None = attrs.field(default=None, kw_only=True)
    """Under minhop, the cheapest cost by [row, destination switch's row], with the rows of `tables`."""
    _is_uniform: bool = attrs.field(default=False, init=False)
    """Whether the fabric is known to have one rate between its switches, and one LID for each port."""
    _fullest: "Routing | None" = attrs.field(default=None, init=False)
    """With an LMC above 0, the routing from before any loss. A repair restores its paths to the non-base LIDs."""

    def __repr__(self) -> str:
        return f"<Routing by {self.engine or 'an unnamed engine'} on {self.lanes} lanes>"


Engine: TypeAlias = Callable[[Fabric, RoutingOptions, Routing | None], Routing]
"""An engine takes one connected subnet with its LIDs, the options, and the routing now installed, if any."""


class TooManyLanesError(RoutingError):
    """The routes need more lanes than there are. `routing` is what would have been installed."""

    def __init__(self, message: str, routing: Routing) -> None:
        super().__init__(message)
        self.routing = routing

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (str(self), self.routing)
