"""What the drains, cuts and failures of a what-if changed, as a part of its result."""

from typing import Any

import attrs

from emu.base.text import counted
from emu.fabric.model import End
from emu.fabric.tables import Tables
from emu.judge.recovery import Recovery
from emu.verify.paths import end_json
from emu.verify.verdict import Verdict


def starting_problems(before: Verdict) -> list[str]:
    """A list of one clause if a what-if starts from tables that are not sound, and otherwise an empty list."""
    if before.sound:
        return []
    if before.reassurance:
        return [f"the starting tables are unsound ({before.reassurance})"]
    dead = f", with {counted(before.unreachable_pairs, 'host pair')} unreachable" * bool(before.unreachable_pairs)
    return [f"the starting tables are unsound{dead}"]


@attrs.frozen(kw_only=True)
class WhatIf:
    """What the drains, cuts and failures given to `run` changed."""

    recovery: Recovery | None
    hosts_cut_off: list[str]
    """The hosts that still work, and that the manager no longer reaches."""
    host_ports_cut_off: list[str] = attrs.Factory(list)
    """The ports that are left cabled to a switch out of reach, of hosts that the manager reaches by another port."""
    switches_cut_off: list[str] = attrs.Factory(list)
    aggregation_nodes_cut_off: list[str] = attrs.Factory(list)
    """Only an aggregation node whose switch the manager still reaches is listed."""
    moved_pair_count: int
    moved_pairs: list[tuple[End, End]]
    """The source and the destination of the first `max_moved_pairs` paths that changed."""
    before: Verdict
    drained: list[str] = attrs.Factory(list)
    cut: list[str] = attrs.Factory(list)
    failed: list[str] = attrs.Factory(list)
    standby: str | None = None
    """The port to which the manager moved, if the failure would have killed the manager or cut it off."""
    steps: list[Tables] = attrs.Factory(list)
    """The tables that the switches held before a drain, and after each round of table updates in the drain."""
    steps_flaw: str | None = None
    """Why OpenSM must not load the steps, if it must not."""

    @property
    def cut_off(self) -> dict[str, list[str]]:
        """The nodes that are cut off, by the noun for their kind. A kind that has none is left out."""
        lost = {
            "host": self.hosts_cut_off,
            "host port": self.host_ports_cut_off,
            "switch": self.switches_cut_off,
            "aggregation node": self.aggregation_nodes_cut_off,
        }
        return {noun: names for noun, names in lost.items() if names}

    @property
    def problems(self) -> list[str]:
        """Why the what-if is not sound, however well the manager has healed the part that it still reaches."""
        found = starting_problems(self.before)
        lost = {"working host": self.hosts_cut_off, "working host port": self.host_ports_cut_off}
        if counts := [counted(len(names), noun) for noun, names in lost.items() if names]:
            found.append(f"the loss splits the fabric, and cuts off {' and '.join(counts)}")
        return found

    def to_json(self) -> dict[str, Any]:
        fabric = self.before.fabric
        return {
            "drained": self.drained,
            "cut": self.cut,
            "failed": self.failed,
            "standby": self.standby,
            "steps": len(self.steps) - 1 if self.steps else None,
            "steps_flaw": self.steps_flaw,
            "recovery": self.recovery and self.recovery.to_json(),
            "hosts_cut_off": self.hosts_cut_off,
            "host_ports_cut_off": self.host_ports_cut_off,
            "switches_cut_off": self.switches_cut_off,
            "aggregation_nodes_cut_off": self.aggregation_nodes_cut_off,
            "moved_pair_count": self.moved_pair_count,
            "moved_pairs": [[end_json(fabric, end) for end in pair] for pair in self.moved_pairs],
            "problems": self.problems,
            "sound_before": self.before.sound,
            "problems_before": self.before.problems,
            "max_channel_routes_before": self.before.max_channel_routes,
        }
