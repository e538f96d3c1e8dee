"""The `Communicator`: MPI ranks on the hosts of a running subnet. One call runs a collective on all the ranks."""

import logging
from collections.abc import Mapping, Sequence
from typing import Self, TypeAlias, TypedDict, Unpack

import attrs
import numpy as np
from numpy.typing import ArrayLike

from emu.base.enums import NodeKind
from emu.base.errors import UsageError
from emu.base.files import PathLike
from emu.base.randomness import Stream
from emu.collectives.buffers import Buffers, is_correct, lay_out, sample_data
from emu.collectives.plan import Placement, Plan, Selection, plan_call, rank_programs, require_rank_counts, require_size
from emu.collectives.ranks import HostModel, Operation, Run, as_operation
from emu.collectives.result import CollectiveError, CollectiveResult, Measurement
from emu.collectives.rules.file import RulesFile, read_rules
from emu.collectives.rules.model import Rules
from emu.collectives.transport import RxdTransport
from emu.fabric.model import End, EndRef, Fabric
from emu.kernel import Waiter
from emu.scenario import lowlevel
from emu.scenario.subnet import Subnet
from emu.scenario.traffic.result import Loads

_log = logging.getLogger(__name__)

RulesSource: TypeAlias = RulesFile | Rules | PathLike | None


class Tuning(TypedDict, total=False):
    rules: RulesSource
    component: str | None
    segment_bytes: int


@attrs.frozen(eq=False, repr=False)
class Communicator:
    """Ranks on the hosts of a running fabric, made by `Communicator.open`.

    In each call, `data` has a row for each rank, except in `bcast`, which takes the root's buffer alone.
    """

    _net: Subnet
    _ports: Sequence[End]
    """The port that each host uses, by its node number in the placement."""
    _placement: Placement
    _selection: Selection
    _host_model: HostModel

    @classmethod
    async def open(
        cls,
        net: Subnet,
        hosts: Sequence[EndRef] | None = None,
        *,
        ranks_per_host: int = 1,
        host_model: HostModel | None = None,
        **tuning: Unpack[Tuning],
    ) -> Self:
        """Each entry of `hosts` takes the next `ranks_per_host` ranks, and a host may be named more than once.

        It first waits for the subnet to settle. The default is every host that the manager then reaches.
        """
        selection = _tuned(Selection(), tuning)
        if isinstance(hosts, str):
            raise UsageError("hosts is a list, even of one")
        await (net.settle() if lowlevel.manager_is_running(net) else lowlevel.checkpoint(net))
        ports = compute_ports(lowlevel.managed_subnet(net)) if hosts is None else [net.fabric.end(ref) for ref in hosts]
        placement = place_ranks(ports, ranks_per_host)
        for port in ports:
            if (node := net.fabric.nodes[port.guid]).is_switch:
                raise UsageError(f"{node.label} is a switch; ranks run on hosts")
        first_ports = [ports[ranks[0] // ranks_per_host] for ranks in placement.nodes]
        return cls(net, first_ports, placement, selection, host_model or HostModel())

    @property
    def size(self) -> int:
        return self._placement.size

    def using(self, **tuning: Unpack[Tuning]) -> Self:
        """A copy with the same ranks and connections, but other rules, another component or another segment size."""
        return attrs.evolve(self, selection=_tuned(self._selection, tuning))

    async def bcast(self, data: ArrayLike, *, root: int = 0) -> CollectiveResult:
        return await self._call("bcast", data, root)

    async def reduce(self, data: ArrayLike, op: str | Operation = "sum", *, root: int = 0) -> CollectiveResult:
        return await self._call("reduce", data, root, op)

    async def allreduce(self, data: ArrayLike, op: str | Operation = "sum") -> CollectiveResult:
        return await self._call("allreduce", data, op=op)

    async def gather(self, data: ArrayLike, *, root: int = 0) -> CollectiveResult:
        return await self._call("gather", data, root)

    async def scatter(self, data: ArrayLike, *, root: int = 0) -> CollectiveResult:
        return await self._call("scatter", data, root)

    async def allgather(self, data: ArrayLike) -> CollectiveResult:
        return await self._call("allgather", data)

    async def alltoall(self, data: ArrayLike) -> CollectiveResult:
        """`data[a, b]` is the block that rank a sends to rank b."""
        return await self._call("alltoall", data)

    async def barrier(self) -> CollectiveResult:
        return await self._call("barrier", np.empty((self.size, 0), np.uint8))

    async def measure(
        self, collective: str, message_bytes: int, *, root: int = 0, op: str | Operation = "sum"
    ) -> Measurement:
        """Time a call on seeded data and check it. Path queries and handshakes are done beforehand, and not timed."""
        await lowlevel.checkpoint(self._net)
        require_size(collective, self.size, message_bytes)
        operation = as_operation(op)
        network = lowlevel.network_of(self._net)
        data = sample_data(collective, self.size, message_bytes, network.seed, operation)
        buffers = lay_out(collective, data, self.size, root, operation)
        plan = plan_call(buffers.call, self._placement, self._selection)
        rehearsal = lay_out(collective, data[..., :1], self.size, root, operation)
        try:
            # The same plan on one element makes every connection that the timed call needs.
            await self._run(attrs.evolve(plan, call=rehearsal.call), rehearsal)
            loads = Loads(network)
            result = await self._run(plan, buffers)
            loads.stop()
            if collective == "barrier":
                correct = await self._waits_for_a_late_rank(plan, buffers, 2 * result.time_ns)
            else:
                correct = is_correct(collective, data, root, operation, result.values)
        except CollectiveError as error:
            return Measurement(buffers.call.message_bytes, plan.choices, correct=False, error=str(error))
        return Measurement(
            buffers.call.message_bytes,
            plan.choices,
            correct,
            result.time_ns,
            result.fabric_messages,
            result.fabric_bytes,
            rails=loads.sent_by_rail(self._ports),
            bottleneck=loads.bottleneck(),
        )

    async def _waits_for_a_late_rank(self, plan: Plan, buffers: Buffers, delay_ns: int) -> bool:
        """A barrier has no data to check. It is correct if no rank leaves it before a delayed rank has entered."""
        late_rank = Stream(lowlevel.network_of(self._net).seed, "late rank").below(self.size)
        result = await self._run(plan, buffers, {late_rank: delay_ns})
        return min(result.rank_times_ns) >= delay_ns

    async def _call(
        self, collective: str, data: ArrayLike, root: int = 0, op: str | Operation = "sum"
    ) -> CollectiveResult:
        await lowlevel.checkpoint(self._net)
        buffers = lay_out(collective, data, self.size, root, as_operation(op))
        return await self._run(plan_call(buffers.call, self._placement, self._selection), buffers)

    async def _run(self, plan: Plan, buffers: Buffers, delays_ns: Mapping[int, int] | None = None) -> CollectiveResult:
        kernel = lowlevel.kernel_of(self._net)
        collective = plan.call.collective
        started_ns = kernel.now_ns
        # RxD ends every message with a delivery or an error, so the wait is known to end.
        waiter = Waiter(kernel, f"{collective} on {self.size:,} ranks", patient=True)
        transport = RxdTransport(self._net, self._ports, collective)
        run = Run(kernel, transport, self._placement.node_of, self._host_model, waiter.wake)
        try:
            transport.open(run.fail)
            run.start(rank_programs(plan, self._placement, buffers.inputs), delays_ns or {})
            await waiter.wait()
        finally:
            run.stop()
            transport.close()
        if run.error is not None:
            raise run.error
        times_ns = tuple(time_ns - started_ns for time_ns in run.finish_ns)
        return CollectiveResult(
            buffers.values(run.outputs), times_ns, plan.choices, run.fabric_messages, run.fabric_bytes
        )

    def __repr__(self) -> str:
        return f"<Communicator: {self.size} ranks on {len(self._placement.nodes)} hosts>"


def compute_ports(subnet: Fabric) -> list[End]:
    """One port of each host that could run a rank."""
    hosts = (node for node in subnet.hosts if node.kind is NodeKind.HOST and not node.is_aggregation_node)
    return [subnet.end(node) for node in hosts]


def place_ranks(ports: Sequence[End], ranks_per_host: int) -> Placement:
    require_rank_counts(len(ports) * ranks_per_host, ranks_per_host)
    return Placement([port.guid for port in ports for _ in range(ranks_per_host)])


def _tuned(selection: Selection, tuning: Tuning) -> Selection:
    for name in sorted(tuning.keys() - Tuning.__annotations__.keys()):
        raise UsageError(f"a communicator has no option {name}")
    return Selection(
        _as_rules(tuning.get("rules", selection.rules)),
        tuning.get("component", selection.component),
        tuning.get("segment_bytes", selection.segment_bytes),
    )


def _as_rules(source: RulesSource) -> Rules:
    if source is None or isinstance(source, Rules):
        return source or Rules()
    if not isinstance(source, RulesFile):
        source = read_rules(source)
        for warning in source.warnings:
            _log.info("%s", warning)
    return source.rules
