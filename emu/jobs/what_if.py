"""What becomes of a running subnet if some parts are drained, and others fail."""

import functools
from collections.abc import Sequence

import attrs

from emu.base.errors import UsageError
from emu.base.events import Event
from emu.fabric.model import Cable, End, EndRef, Fabric, NodeRef
from emu.fabric.parts import part_label, part_of
from emu.fabric.tables import Tables
from emu.jobs.failing import fail_and_heal, hand_over, standby_port
from emu.judge.recovery import Recovery
from emu.scenario import lowlevel
from emu.scenario.result import Result
from emu.scenario.subnet import Subnet
from emu.scenario.what_if import WhatIf
from emu.verify.changes import moved_pairs
from emu.verify.checker import check


class Question:
    def __init__(
        self, net: Subnet, drain: Sequence[EndRef | Cable], cut: Sequence[EndRef | Cable], fail: Sequence[NodeRef]
    ) -> None:
        self._net, fabric = net, net.fabric
        self._drained = list(dict.fromkeys(part_of(fabric, ref) for ref in drain))
        self._cut = list(dict.fromkeys(fabric.cable(ref).a for ref in cut))
        self._failed = list(dict.fromkeys(End(fabric.node(ref).guid, 0) for ref in fail))
        manager, lost = lowlevel.manager_port(net), self._cut + self._failed
        self._standby = standby_port(fabric.subnet(manager), manager, lost) if lost else None
        if self._standby is None and End(manager.guid, 0) in self._failed:
            raise UsageError("nothing would be left of the subnet for a manager to run on")

    async def answer(self, max_moved_pairs: int) -> Result:
        net = self._net
        lowlevel.expect_faults(net)
        before = net.result()
        await hand_over(net, self._standby)
        earlier = len(net.recoveries)
        steps = await self._drain() if self._drained else []
        await fail_and_heal(net, self._cut + self._failed)
        after, recoveries = net.result(), net.recoveries[earlier:]
        old, new = before.verdict.fabric, after.verdict.fabric
        moved = moved_pairs(old, before.tables, new, after.tables, max_moved_pairs)
        accounted_for = new.nodes.keys() | {part.guid for part in self._failed}
        gone = [node for node in old.nodes.values() if node.guid not in accounted_for]
        unplugged = [node for node in gone if any(link.peer_guid in new.nodes for link in node.links.values())]
        drained, cut, failed = (
            [part_label(net.fabric, part) for part in parts] for parts in (self._drained, self._cut, self._failed)
        )
        what_if = WhatIf(
            recovery=functools.reduce(_as_one, recoveries) if recoveries else None,
            hosts_cut_off=[node.label for node in gone if not node.is_switch and not node.is_aggregation_node],
            aggregation_nodes_cut_off=[node.label for node in unplugged if node.is_aggregation_node],
            switches_cut_off=[node.label for node in gone if node.is_switch],
            moved_pair_count=moved.count,
            moved_pairs=moved.pairs,
            before=before.verdict,
            drained=drained,
            cut=cut,
            failed=failed,
            standby=self._standby and net.fabric.label(self._standby),
            steps=steps,
            steps_flaw=_flaw_of_steps(old, steps),
        )
        warnings = [f"OpenSM cannot load these steps safely: {what_if.steps_flaw}"] * bool(what_if.steps_flaw)
        if any(step.groups for step in steps):
            warnings.append(
                "the steps hold only static ports, so they drain a site only while its adaptive routing is off"
            )
        return attrs.evolve(after, what_if=what_if, warnings=after.warnings + warnings)

    async def _drain(self) -> list[Tables]:
        net = self._net
        steps = [net.tables()]

        def keep_step(event: Event) -> None:
            if event.kind == "update_round":
                steps.append(net.tables())

        lowlevel.observe_events(net, keep_step)
        await net.drain(*self._drained)
        return steps.copy()  # the rounds of a later failure are no steps


def _flaw_of_steps(fabric: Fabric, steps: Sequence[Tables]) -> str | None:
    """OpenSM's file engine loads output ports only, and then tells every host to use SL 0."""
    for number, step in enumerate(steps):
        uses_levels = step.service_levels is not None and step.service_levels.levels.any()
        if uses_levels and check(fabric, attrs.evolve(step, service_levels=None, sl_to_vl={}, groups=None)).credit_loop:
            return f"its file engine puts every path on SL 0, where step {number:02} has a credit loop"
    return None


def _as_one(earlier: Recovery, later: Recovery) -> Recovery:
    counts = ("sweeps", "smps", "blocks_sent", "entries_changed", "loops", "rounds")
    flags = ("forwarding_loop", "credit_loop", "routes_cleared")
    both = {name: getattr(earlier, name) + getattr(later, name) for name in counts}
    both |= {name: getattr(earlier, name) or getattr(later, name) for name in flags}
    return attrs.evolve(later, started_ns=earlier.started_ns, noticed_ns=earlier.noticed_ns, **both)
