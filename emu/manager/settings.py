"""How a manager is set up. The options of a run declare the defaults and the ranges."""

from typing import TYPE_CHECKING, Literal, TypeAlias

import attrs

from emu.base.errors import UsageError
from emu.fabric.groups import DEFAULT_BROADCAST, Group
from emu.fabric.model import End, Fabric
from emu.mad.client import Limits
from emu.routing.contract import Engine, RoutingOptions
from emu.routing.registry import engine_name
from emu.wire.port_info import DEFAULT_GID_PREFIX

if TYPE_CHECKING:
    from emu.fabric.partitions import Partitions

SwitchOrder: TypeAlias = Literal["discovery", "guid", "random"]
WalkKind: TypeAlias = Literal["bfs", "dfs", "random"]


@attrs.frozen(eq=False, repr=False, kw_only=True)
class ManagerSettings:
    engine: str | Engine
    routing: RoutingOptions
    discovery: WalkKind
    switch_order: SwitchOrder | tuple[int, ...]
    """A rule, or the GUIDs of the switches that come first."""
    max_smps: int
    timeout_ns: int
    retries: int
    sweep_interval_ns: int
    priority: int
    read_back: bool
    fill_gaps: bool
    tables_made_for: Fabric
    """The fabric that the given `routing.tables` were made for."""
    partitions: "Partitions | None" = None
    seed: int = 0
    lmc: int = 0
    subnet_prefix: int = DEFAULT_GID_PREFIX
    drained: set[End] = attrs.Factory(set)
    """The drained cables, and the drained switches as their port 0. All managers of a run share this one set."""

    def __attrs_post_init__(self) -> None:
        engine_name(self.engine)
        if self.engine == "file" and self.routing.tables is None:
            raise UsageError("the file engine needs tables to install")
        if self.fill_gaps and self.routing.tables is None:
            raise UsageError("fill_gaps needs tables to start from")

    @property
    def permanent_groups(self) -> tuple[Group, ...]:
        return self.partitions.groups if self.partitions else (DEFAULT_BROADCAST,)

    @property
    def limits(self) -> Limits:
        return Limits(self.max_smps, self.timeout_ns, self.retries)
