"""What becomes of a running subnet if some parts are drained, and others fail. A *part* is a cable or a node.

`WhatIfRun` answers that for the whole subnet. `Failure` answers it for the hosts that a job of traffic or a collective
runs on. Both keep the parts that fail in an `Outage`.

The question is about the fabric, not about the manager's place in it. So if the failure would cut the manager off from
the largest connected piece, the manager is moved beforehand to a *standby port* in that piece.
"""

import functools
from collections.abc import Sequence
from typing import Any, Generic, Protocol, TypeVar

import attrs

from emu.base.errors import UsageError
from emu.base.events import Event
from emu.base.text import counted, first_few
from emu.fabric.machines import hosts_in
from emu.fabric.model import Cable, End, EndRef, Fabric, NodeRef
from emu.fabric.parts import Part, are_joined, cabled_ports, part_label, part_of, without_cables
from emu.fabric.tables import Tables
from emu.judge.recovery import Recovery
from emu.scenario import lowlevel
from emu.scenario.config.setup import require_lists
from emu.scenario.result import Result
from emu.scenario.subnet import Subnet
from emu.scenario.what_if import WhatIf, starting_problems
from emu.verify.changes import moved_pairs
from emu.verify.checker import check
from emu.verify.verdict import Verdict


class _HasJson(Protocol):
    def to_json(self) -> dict[str, Any]: ...


T = TypeVar("T", bound=_HasJson)


class Outage:
    """The cables and nodes that are to fail together. An empty outage is false.

    The constructor raises an error for a name that the fabric lacks.
    """

    def __init__(self, net: Subnet, cut: Sequence[EndRef | Cable], fail: Sequence[NodeRef]) -> None:
        fabric = net.fabric
        cables = list(dict.fromkeys(fabric.cable(ref).a for ref in cut))
        nodes = list(dict.fromkeys(End(fabric.node(ref).guid, 0) for ref in fail))
        manager = lowlevel.manager_port(net)
        self.parts = cables + nodes
        self.failed_guids = {node.guid for node in nodes}
        self.cut_labels = [part_label(fabric, part) for part in cables]
        self.failed_labels = [part_label(fabric, part) for part in nodes]
        self.standby = standby_port(fabric.subnet(manager), manager, self.parts) if self.parts else None

    def __bool__(self) -> bool:
        return bool(self.parts)


class WhatIfRun:
    """The what-if of `emu run`. Make it before the bring-up, so that a wrong name is refused at once."""

    def __init__(
        self, net: Subnet, drain: Sequence[EndRef | Cable], cut: Sequence[EndRef | Cable], fail: Sequence[NodeRef]
    ) -> None:
        self._net = net
        self._drained = list(dict.fromkeys(part_of(net.fabric, ref) for ref in drain))
        self._outage = Outage(net, cut, fail)
        if self._outage.standby is None and lowlevel.manager_port(net).guid in self._outage.failed_guids:
            raise UsageError("nothing would be left of the subnet for a manager to run on")

    async def result(self, max_moved_pairs: int) -> Result:
        """Drain and fail the parts of a subnet that has settled, and compare it before and after."""
        net = self._net
        outage = self._outage
        lowlevel.expect_faults(net)
        before = net.result()
        await hand_over(net, outage.standby)
        earlier = len(net.recoveries)
        steps = await self._drain() if self._drained else []
        await fail_and_heal(net, outage.parts)
        after = net.result()
        recoveries = net.recoveries[earlier:]
        old, new = before.verdict.fabric, after.verdict.fabric
        moved = moved_pairs(old, before.tables, new, after.tables, max_moved_pairs)
        gone = [node for guid, node in old.nodes.items() if guid not in new.nodes and guid not in outage.failed_guids]
        unplugged = [node for node in gone if any(link.peer_guid in new.nodes for link in node.links.values())]
        what_if = WhatIf(
            recovery=functools.reduce(_merged_recovery, recoveries) if recoveries else None,
            hosts_cut_off=[node.label for node in gone if not node.is_switch and not node.is_aggregation_node],
            host_ports_cut_off=[old.label(end) for end in _stranded_ports(old, new, outage.parts)],
            aggregation_nodes_cut_off=[node.label for node in unplugged if node.is_aggregation_node],
            switches_cut_off=[node.label for node in gone if node.is_switch],
            moved_pair_count=moved.count,
            moved_pairs=moved.pairs,
            before=before.verdict,
            drained=[part_label(net.fabric, part) for part in self._drained],
            cut=outage.cut_labels,
            failed=outage.failed_labels,
            standby=outage.standby and net.fabric.label(outage.standby),
            steps=steps,
            steps_flaw=_flaw_of_steps(old, steps),
        )
        warnings = list(after.warnings)
        if what_if.steps_flaw:
            warnings.append(f"OpenSM cannot load these steps safely: {what_if.steps_flaw}")
        if any(step.groups for step in steps):
            warnings.append(
                "the steps hold only static ports, so they drain a site only while its adaptive routing is off"
            )
        return attrs.evolve(after, what_if=what_if, warnings=warnings)

    async def _drain(self) -> list[Tables]:
        """Return the tables at the start, and after each round of the update."""
        net = self._net
        steps = [net.tables()]

        def keep_step(event: Event) -> None:
            if event.kind == "update_round":
                steps.append(net.tables())

        lowlevel.observe_events(net, keep_step)
        await net.drain(*self._drained)
        return steps.copy()  # `keep_step` goes on appending during a later failure


@attrs.frozen
class JobWhatIf(Generic[T]):
    """What failed under a job, and how the job did before that."""

    cut: list[str]
    failed: list[str]
    hosts_cut_off: list[str]
    """The job's own hosts that failed or were cut off. If there are any, the job has failed, and did not run again."""
    other_hosts_cut_off: list[str]
    starting_verdict: Verdict
    before: T

    @property
    def problems(self) -> list[str]:
        """Why the what-if is not sound, whatever the runs delivered."""
        return [*self.starting_problems, *filter(None, [self.job_failure])]

    @property
    def starting_problems(self) -> list[str]:
        return [] if self.starting_verdict.compute_unharmed else starting_problems(self.starting_verdict)

    @property
    def job_failure(self) -> str | None:
        return f"the job has failed, as {loss_text(self.hosts_cut_off)}" if self.hosts_cut_off else None

    def to_json(self) -> dict[str, Any]:
        return {
            "cut": self.cut,
            "failed": self.failed,
            "job_failed": self.job_failure is not None,
            "hosts_cut_off": self.hosts_cut_off,
            "other_hosts_cut_off": self.other_hosts_cut_off,
            "sound_before": self.starting_verdict.sound,
            "problems_before": self.starting_verdict.problems,
            "problems": self.problems,
            "before": self.before.to_json(),
        }


class Failure:
    """An outage under a job. Make it before the bring-up, so that a wrong name is refused at once.

    It is false if nothing is to fail.
    """

    def __init__(self, net: Subnet, cut: Sequence[EndRef | Cable], fail: Sequence[NodeRef]) -> None:
        require_lists(cut=cut, fail=fail)
        self._net = net
        self._outage = Outage(net, cut, fail)
        self._start: Verdict | None = None

    def __bool__(self) -> bool:
        return bool(self._outage)

    async def bring_up(self) -> tuple[str, list[str]]:
        """Settle, with the manager where it will outlast the failure. Return the engine and the warnings."""
        net = self._net
        await net.settle()
        self._start = net.check() if self else None
        await hand_over(net, self._outage.standby)
        engine, warnings = self._routing()
        if (standby := self._outage.standby) is not None:
            warnings.append(f"the failure would strand the manager, so one at {net.fabric.label(standby)} took over")
        return engine, warnings

    async def strike(self, hosts: Sequence[End], before: T) -> tuple[JobWhatIf[T], str, list[str]]:
        """Fail the parts and let the manager heal. Return what became of the job's `hosts`, the engine and warnings."""
        assert self._start is not None
        await fail_and_heal(self._net, self._outage.parts)
        lost = [end.guid for end in self.lost_among(hosts)]
        known = {*lowlevel.managed_subnet(self._net).nodes, *lost, *self._outage.failed_guids}
        others = [host for host in self._start.fabric.hosts if host.guid not in known and not host.is_aggregation_node]
        what_if = JobWhatIf(
            cut=self._outage.cut_labels,
            failed=self._outage.failed_labels,
            hosts_cut_off=[self._net.fabric.nodes[guid].label for guid in dict.fromkeys(lost)],
            other_hosts_cut_off=[host.label for host in others],
            starting_verdict=self._start,
            before=before,
        )
        return what_if, *self._routing()

    def lost_among(self, hosts: Sequence[End]) -> list[End]:
        left = lowlevel.managed_subnet(self._net).nodes
        return [end for end in hosts if end.guid not in left or end.port not in left[end.guid].links]

    def _routing(self) -> tuple[str, list[str]]:
        result = self._net.result()
        if result.routing_error is not None:
            raise result.routing_error
        return result.engine, list(result.warnings)


async def hand_over(net: Subnet, standby: End | None) -> None:
    """Move the manager before a failure, so that the recovery shows what the parts cost, and not a takeover."""
    if standby is not None:
        await net.restart_manager(standby)
        await net.settle()


async def fail_and_heal(net: Subnet, failed: Sequence[Part]) -> None:
    """Cut the cables, then crash the nodes, and wait until the subnet has settled."""
    for part in sorted(failed, key=lambda part: not part.port):
        await (net.cut(part) if part.port else net.crash(part.guid))
    await net.settle()


def standby_port(fabric: Fabric, manager: End, failed: Sequence[Part]) -> End | None:
    """Where to move the manager so that it is in the piece with the most hosts after the parts have failed.

    Return None if its port `manager` will be in such a piece anyway, or if no node will be left.
    """
    ends = cabled_ports(fabric, failed)
    gone = {guid for guid, port in failed if not port}
    damaged = {guid for guid, _ in ends if guid not in gone and fabric.nodes[guid].is_switch}
    stays = manager.guid in fabric.nodes and manager.guid not in gone and manager not in ends
    if stays and damaged and are_joined(fabric, damaged, ends):
        return None
    left = without_cables(fabric, ends)
    for guid in gone:
        left.nodes.pop(guid, None)
    places = [End(node.guid, port) for node, port in left.end_ports() if not node.is_aggregation_node]
    places.sort(key=lambda end: (end != manager, not end.port))  # on a tie, stay put, or else prefer a host
    best = None
    best_size = (-1, -1)
    covered: set[int] = set()  # the switches of the pieces that have been measured
    for place in places:
        first_switch = left.nodes[place.guid].links[place.port].peer_guid if place.port else place.guid
        if first_switch not in covered:
            covered.update(guid for guid in left.hops_from(place) if left.nodes[guid].is_switch)
            if (size := _piece_size(left, place)) > best_size:
                best, best_size = place, size
    if best is None and manager.guid not in left.nodes and left.nodes:
        return left.end(next(iter(left.nodes)))
    return None if best == manager else best


def loss_text(lost: Sequence[str]) -> str:
    return f"it lost {counted(len(lost), 'adapter')} ({first_few(lost)})"


def ports_of_machines(fabric: Fabric, subnet: Fabric, hostlist: str) -> tuple[list[End], list[str]]:
    """For each adapter of the machines in a hostlist, its first port in `subnet`. Also warn of adapters without one."""
    adapters = hosts_in(fabric, hostlist)
    inside = [subnet.end(host.guid) for host in adapters if host.guid in subnet.nodes and subnet.nodes[host.guid].links]
    guids = {end.guid for end in inside}
    outside = [host.label for host in adapters if host.guid not in guids]
    if not inside:
        raise UsageError("no adapter of the hostlist is cabled to the manager's subnet")
    left_out = (
        f"the job leaves out {counted(len(outside), 'adapter')} that the manager cannot reach: {first_few(outside)}"
    )
    return inside, [left_out] if outside else []


def _stranded_ports(old: Fabric, new: Fabric, failed: Sequence[Part]) -> list[End]:
    """The ports of hosts in the `new` subnet whose cables still work, but now lead to a switch outside it."""
    dead = cabled_ports(old, failed)
    return [
        End(host.guid, port)
        for host in old.hosts
        for port, link in host.links.items()
        if host.guid in new.nodes and link.peer_guid not in new.nodes and End(host.guid, port) not in dead
    ]


def _piece_size(fabric: Fabric, place: End) -> tuple[int, int]:
    """How many hosts and how many switches a port reaches."""
    piece = [fabric.nodes[guid] for guid in fabric.hops_from(place)]
    others = [node for node in piece if not node.is_switch]
    return sum(not node.is_aggregation_node for node in others), len(piece) - len(others)


def _flaw_of_steps(fabric: Fabric, steps: Sequence[Tables]) -> str | None:
    """Why OpenSM could not safely load the tables of a drain's rounds one after another, or None if it could.

    OpenSM's file engine loads output ports only, and then tells every host to use SL 0.
    """
    for number, step in enumerate(steps):
        uses_levels = step.service_levels is not None and step.service_levels.levels.any()
        if uses_levels and check(fabric, attrs.evolve(step, service_levels=None, sl_to_vl={}, groups=None)).credit_loop:
            return f"its file engine puts every path on SL 0, where step {number:02} has a credit loop"
    return None


def _merged_recovery(earlier: Recovery, later: Recovery) -> Recovery:
    counts = ("sweeps", "smps", "blocks_sent", "entries_changed", "loops", "rounds")
    flags = ("forwarding_loop", "credit_loop", "routes_cleared")
    both = {name: getattr(earlier, name) + getattr(later, name) for name in counts}
    both |= {name: getattr(earlier, name) or getattr(later, name) for name in flags}
    return attrs.evolve(later, started_ns=earlier.started_ns, noticed_ns=earlier.noticed_ns, **both)
