"""The hosts that a job runs on, and what a failure does to them. Traffic and collectives share this."""

from collections.abc import Sequence
from typing import Any, Generic, Protocol, TypeVar

import attrs

from emu.base.errors import UsageError
from emu.base.text import counted, first_few
from emu.fabric.machines import hosts_in
from emu.fabric.model import Cable, End, EndRef, Fabric, NodeRef
from emu.fabric.parts import part_label
from emu.jobs.what_if import fail_and_heal, hand_over, standby_port
from emu.scenario import lowlevel
from emu.scenario.setup import require_lists
from emu.scenario.subnet import Subnet
from emu.scenario.what_if import starting_problems
from emu.verify.verdict import Verdict


class _HasJson(Protocol):
    def to_json(self) -> dict[str, Any]: ...


T = TypeVar("T", bound=_HasJson)


@attrs.frozen
class JobWhatIf(Generic[T]):
    """What failed under a job, and how the job did before that."""

    cut: list[str]
    failed: list[str]
    hosts_cut_off: list[str]
    """The job's own, failed ones too. With any, the job has failed, and did not run again."""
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


def loss_text(lost: Sequence[str]) -> str:
    return f"it lost {counted(len(lost), 'adapter')} ({first_few(lost)})"


def ports_of_machines(fabric: Fabric, subnet: Fabric, hostlist: str) -> tuple[list[End], list[str]]:
    """The first port in `subnet` of each of the machines' adapters, and a warning if some adapter has none."""
    adapters = hosts_in(fabric, hostlist)
    inside = [subnet.end(host.guid) for host in adapters if host.guid in subnet.nodes and subnet.nodes[host.guid].links]
    guids = {end.guid for end in inside}
    outside = [host.label for host in adapters if host.guid not in guids]
    if not inside:
        raise UsageError("no adapter of the hostlist is cabled to the manager's subnet")
    left_out = (
        f"the job leaves out {counted(len(outside), 'adapter')} that the manager cannot reach: {first_few(outside)}"
    )
    return inside, [left_out] * bool(outside)


class Failure:
    """Make it before the bring-up, so that a wrong name is refused at once. It is false if nothing is to fail."""

    def __init__(self, net: Subnet, cut: Sequence[EndRef | Cable], fail: Sequence[NodeRef]) -> None:
        require_lists(cut=cut, fail=fail)
        self._net, fabric, manager = net, net.fabric, lowlevel.manager_port(net)
        self._cut = list(dict.fromkeys(fabric.cable(ref).a for ref in cut))
        self._failed = list(dict.fromkeys(End(fabric.node(ref).guid, 0) for ref in fail))
        self._standby = standby_port(fabric.subnet(manager), manager, self._cut + self._failed) if self else None
        self._start: Verdict | None = None

    def __bool__(self) -> bool:
        return bool(self._cut or self._failed)

    async def bring_up(self) -> tuple[str, list[str]]:
        """With the manager where it will outlast the failure. Gives the engine and the warnings."""
        await self._net.settle()
        self._start = self._net.check() if self else None
        await hand_over(self._net, self._standby)
        engine, warnings = self._routing()
        if self._standby is not None:
            warnings.append(
                f"the failure would strand the manager, so one at {self._net.fabric.label(self._standby)} took over"
            )
        return engine, warnings

    async def strike(self, hosts: Sequence[End], before: T) -> tuple[JobWhatIf[T], str, list[str]]:
        """Let the manager heal. Gives what became of the job's `hosts`, the engine, and warnings about the routes."""
        assert self._start is not None
        await fail_and_heal(self._net, self._cut + self._failed)
        fabric, left = self._net.fabric, lowlevel.managed_subnet(self._net).nodes
        lost = [end.guid for end in self.lost_among(hosts)]
        known = {*left, *lost, *(part.guid for part in self._failed)}
        others = [host for host in self._start.fabric.hosts if host.guid not in known and not host.is_aggregation_node]
        what_if = JobWhatIf(
            cut=[part_label(fabric, part) for part in self._cut],
            failed=[part_label(fabric, part) for part in self._failed],
            hosts_cut_off=[fabric.nodes[guid].label for guid in dict.fromkeys(lost)],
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
