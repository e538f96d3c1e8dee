"""How a manager is set up."""

from typing import get_args

import attrs

from emu.base.errors import UsageError
from emu.manager.view import SwitchOrder
from emu.routing.contract import Engine, RoutingOptions
from emu.routing.registry import engine_name


@attrs.frozen(kw_only=True)
class ManagerSettings:
    """The times and counts default to OpenSM's."""

    engine: str | Engine = "auto"
    routing: RoutingOptions = attrs.Factory(RoutingOptions)
    switch_order: SwitchOrder = "discovery"
    max_smps: int = 4
    timeout_ns: int = 200_000_000
    retries: int = 3
    sweep_interval_ns: int = 10_000_000_000

    def __attrs_post_init__(self) -> None:
        engine_name(self.engine)
        if self.engine == "file" and self.routing.tables is None:
            raise UsageError("the file engine needs tables to install")
        if self.switch_order not in get_args(SwitchOrder):
            raise UsageError(f"switch_order is discovery or guid, not {self.switch_order!r}")
        if min(self.max_smps, self.timeout_ns, self.sweep_interval_ns) < 1 or self.retries < 0:
            raise UsageError("the SMP window, the timeout and the sweep interval must be above 0, and retries from 0")
