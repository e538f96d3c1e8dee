"""The hosts that a job runs on, and what a failure does to them. Traffic and collectives share this."""

from collections.abc import Sequence
from typing import Any, Generic, Protocol, TypeVar

import attrs

from emu.base.errors import UsageError
from emu.base.text import counted, first_few
from emu.fabric.machines import hosts_in
from emu.fabric.model import Cable, End, EndRef, Fabric, NodeRef
from emu.jobs.what_if import Outage, fail_and_heal, hand_over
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
