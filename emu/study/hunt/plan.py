"""A mix of faults as data. `script.py` writes it out as a scenario, and a trial runs that very text."""

from collections.abc import Mapping
from typing import Any

import attrs

from emu.scenario.faults.calls import Call, Fault


@attrs.frozen
class Plan:
    seed: int
    faults: tuple[Fault, ...]
    from_power_on: bool
    """Whether the faults start during the first sweep, and not after it."""
    options: Mapping[str, Any] = attrs.Factory(dict)
    """Of the run, drawn for this seed."""
    traffic: Call | None = None
    """Made at the start, and again after each of the next few faults."""
    healing_s: float = 0.0
    """The calm that follows the last fault, and the last late packet."""
    promises: tuple[str, ...] = ()
    """For `net.require`."""

    @property
    def calm_s(self) -> float:
        keywords = (fault.begin.keywords for fault in self.faults)
        return self.healing_s + max((each.get("delay_s", 0) + each.get("jitter_s", 0) for each in keywords), default=0)
