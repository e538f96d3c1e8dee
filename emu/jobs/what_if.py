"""What becomes of a running subnet if some parts are drained, and others fail."""

import functools
from collections.abc import Sequence

import attrs

from emu.base.errors import UsageError
from emu.base.events import Event
from emu.fabric.model import Cable, End, EndRef, Fabric, NodeRef
from emu.fabric.parts import Part, are_joined, cabled_ports, part_label, part_of, without_cables
from emu.fabric.tables import Tables
from emu.judge.recovery import Recovery
from emu.scenario import lowlevel
from emu.scenario.result import Result
from emu.scenario.subnet import Subnet
from emu.scenario.what_if import WhatIf
from emu.verify.changes import moved_pairs
from emu.verify.checker import check


# JOINED failing.py
# JOINED Failing parts of a running subnet, as a what-if and a failure study both do.
async def hand_over(net: Subnet, standby: End | None) -> None:
    """Call this before the failure, so that its recovery shows what the parts cost, and not what a new manager does."""
    if standby is not None:
        await net.restart_manager(standby)
        await net.settle()


async def fail_and_heal(net: Subnet, failed: Sequence[Part]) -> None:
    for part in sorted(failed, key=lambda part: not part.port):
        await (net.cut(part) if part.port else net.crash(part.guid))
    await net.settle()


def standby_port(fabric: Fabric, manager: End, failed: Sequence[Part]) -> End | None:
    """Where to manage the piece of a subnet with the most hosts from. None if the manager is in such a piece."""
    ends = cabled_ports(fabric, failed)
    gone = {guid for guid, port in failed if not port}
    scarred = {guid for guid, _ in ends if guid not in gone and fabric.nodes[guid].is_switch}
    stays = manager.guid in fabric.nodes and manager.guid not in gone and manager not in ends
    if stays and scarred and are_joined(fabric, scarred, ends):
        return None
    left = without_cables(fabric, ends)
    for guid in gone:
        left.nodes.pop(guid, None)
    places = [End(node.guid, port) for node, port in left.end_ports() if not node.is_aggregation_node]
    places.sort(key=lambda end: (end != manager, not end.port))
    best, best_size = None, (-1, -1)
    covered: set[int] = set()
    for place in places:
        if (left.nodes[place.guid].links[place.port].peer_guid if place.port else place.guid) not in covered:
            covered.update(guid for guid in left.hops_from(place) if left.nodes[guid].is_switch)
            if (size := _size(left, place)) > best_size:
                best, best_size = place, size
    if best is None and manager.guid not in left.nodes and left.nodes:
        return left.end(next(iter(left.nodes)))
    return None if best == manager else best


def _size(fabric: Fabric, place: End) -> tuple[int, int]:
    """The hosts and the switches that a port reaches."""
    piece = [fabric.nodes[guid] for guid in fabric.hops_from(place)]
    others = [node for node in piece if not node.is_switch]
    return sum(not node.is_aggregation_node for node in others), len(piece) - len(others)


# JOINED what_if.py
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
