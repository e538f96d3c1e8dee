"""The hosts that a job runs on, and what a failure does to them. Traffic and collectives share this."""

from collections.abc import Sequence
from typing import Any, Generic, Protocol, TypeVar

import attrs

from emu.base.errors import UsageError
from emu.base.text import counted, first_few
from emu.fabric.machines import hosts_in
from emu.fabric.model import Cable, End, EndRef, Fabric, NodeRef
from emu.fabric.parts import part_label
from emu.jobs.failing import fail_and_heal, hand_over, standby_port
from emu.scenario import lowlevel
from emu.scenario.setup import require_lists
from emu.scenario.subnet import Subnet


class _HasJson(Protocol):
    def to_json(self) -> dict[str, Any]: ...


T = TypeVar("T", bound=_HasJson)


@attrs.frozen
class JobWhatIf(Generic[T]):
    """What failed under a job, and how the job did before that."""

    cut: list[str]
    failed: list[str]
    hosts_cut_off: list[str]
    """The job's own, failed ones too. It ran again without them."""
    before: T

    def to_json(self) -> dict[str, Any]:
        return attrs.asdict(self, recurse=False) | {"before": self.before.to_json()}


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
        self._lost: list[End] = []

    def __bool__(self) -> bool:
        return bool(self._cut or self._failed)

    async def bring_up(self) -> tuple[str, list[str]]:
        """With the manager where it will outlast the failure. Gives the engine and the warnings."""
        await self._net.settle()
        await hand_over(self._net, self._standby)
        engine, warnings = self._routing()
        if self._standby is not None:
            warnings.append(
                f"the failure would strand the manager, so one at {self._net.fabric.label(self._standby)} took over"
            )
        return engine, warnings

    async def strike(self, hosts: Sequence[End], least: int) -> tuple[set[End], str, list[str]]:
        """Let the manager heal. Gives the hosts that are left, the engine, and the warnings about the new routes."""
        await fail_and_heal(self._net, self._cut + self._failed)
        nodes = lowlevel.managed_subnet(self._net).nodes
        left = {end for end in hosts if end.guid in nodes and end.port in nodes[end.guid].links}
        self._lost = [end for end in hosts if end not in left]
        if len(left) < least:
            raise UsageError(
                f"the failure leaves {len(left):,} of the job's {counted(len(hosts), 'host')}, too few to run it"
            )
        return left, *self._routing()

    def what_if(self, before: T) -> JobWhatIf[T]:
        fabric = self._net.fabric
        cut, failed = ([part_label(fabric, part) for part in parts] for parts in (self._cut, self._failed))
        return JobWhatIf(cut, failed, [fabric.nodes[end.guid].label for end in self._lost], before)

    def _routing(self) -> tuple[str, list[str]]:
        result = self._net.result()
        if result.routing_error is not None:
            raise result.routing_error
        return result.engine, list(result.warnings)
