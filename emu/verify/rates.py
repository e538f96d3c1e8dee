"""The flow model: max-min fair rates on the tables. It has no packets, and so no head-of-line blocking.

A flow is the traffic from one host to another, and a bundle is a set of flows that get the same rate, and so are
computed as one. Flows to one destination that meet at a switch go on together, so all the paths form a graph with a
layer for each hop. One pass forward through the graph adds up the loads, and one pass backward tells each bundle about
the links that it takes. The switches' ports are numbered as the wiring's slots, and the hosts' ports follow. A queue is
one VL of one port.

An adaptive switch sees only the queues of its own ports, and not where a packet will go after them. A queue grows if
its link is crowded, or if much of its traffic waits for credits further on. So each port has one price, whatever the
destination: the mean, over its traffic, of the crowding on the rest of the path. In a few rounds every switch shifts
traffic from its dearer ports to its cheaper ones.
"""

import functools
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import attrs
import numpy as np

from emu.base.errors import LimitError
from emu.base.limits import FULL_MTU_BYTES, SERVICE_LEVELS
from emu.fabric.model import End
from emu.fabric.tables import ArbitrationTables, ByteArray, Tables
from emu.verify.choices import Choices
from emu.verify.forwarding import batches
from emu.verify.lanes import Lanes, host_lanes, on_one_level
from emu.verify.wiring import NOWHERE, SLOTS_PER_SWITCH, Amounts, Flags, Indices, Wiring, numbered

MAX_BUNDLES = 10_000_000

_MOST_HOSTS_POOLED_EXACTLY = 128
"""Up to this many hosts, only those that receive alike send as one pool. In a larger pool a host can borrow its
neighbour's spare rate, which overstates the fastest pairs a little."""
_SAME_RATE = 1e-3
"""Rates count as equal if they differ by less than this fraction."""
_EXACT_WORK = 30_000_000
"""The edges that progressive filling may visit, summed over its steps, before it trades accuracy for time.

From then on the tolerance doubles at each step, and flows whose rates are within it all get the lowest of those rates.
"""
_MOST_LANE_ROUNDS = 12
"""How often `fair_rates` may alternate between the VLs' shares and the flows' rates."""
_STEEPNESSES = np.geomspace(3, 24, 24)
"""In each round of adapting, a link's crowding is its load to this power, so in the end only the busiest count."""
_STEP = 0.7
"""A round moves this share of the traffic that would even out two ports. It is under 1 as other switches shift too."""
_MOMENTUM = 0.6
"""The share of its last shift that a switch repeats in the next round, to converge in fewer rounds."""
_LEAST_PART = 0.02
"""A flow gives up a port that gets less than this fraction of an even split, so as not to be held to its rate."""
_TINY = 1e-100
"""Keeps the price of an idle port above 0, so that one can divide by it."""

_WEIGHT_UNIT_BYTES = 64
_HIGH_LIMIT_UNIT_BYTES = 4096
_NO_HIGH_LIMIT = 255


class Bundles(NamedTuple):
    """Arrays by bundle.

    `flows` counts a bundle's flows, and `level` is their SL. Hosts are numbered as in the wiring.
    """

    source: Indices
    destination: Indices
    level: ByteArray
    flows: Amounts

    def select(self, which: Flags) -> "Bundles":
        return Bundles(self.source[which], self.destination[which], self.level[which], self.flows[which])


class FlowModel:
    """A subnet's ports and tables, as the flow model needs them. It makes the bundles of a pattern."""

    def __init__(
        self, wiring: Wiring, tables: Tables, sls: Sequence[int | None] = (), packet_bytes: int = FULL_MTU_BYTES
    ) -> None:
        """`sls` has the jobs' own SLs. With any, `tables` must have the SL-to-VL table of every switch."""
        self.wiring = wiring
        self.tables = tables
        self.packet_bytes = packet_bytes
        self.choices = Choices(wiring, tables)
        self.lids = wiring.host_targets(tables.lids).lid
        service = tables.service_levels
        self._sl_rows = np.array(
            [service.rows.get(guid, NOWHERE) if service else NOWHERE for guid in wiring.host_guids]
        )
        self._levels_in_use = {sl for sl in sls if sl is not None}
        self._levels_in_use.update(range(int(service.levels.max(initial=0)) + 1 if service else 1))
        self.lanes = Lanes(wiring, on_one_level(tables, max(self._levels_in_use) or None))
        self.host_lanes = host_lanes(wiring, tables)
        self.first_ports = wiring.slot_count + np.arange(len(wiring.hosts))
        """The port by which each host sends."""
        self.last_ports = np.where(wiring.home == NOWHERE, self.first_ports, wiring.home_slot)
        """The port that delivers to each host. Without a switch, its own port stands in."""
        self.port_gbps = np.full(wiring.slot_count + len(wiring.hosts), 1e-3)
        """The rate of each port, or of its whole pool after `all_to_all`. An unused port's is tiny, but never 0."""
        self.port_gbps[wiring.channel_slot] = wiring.channel_rates / 1e3
        self.port_gbps[self.first_ports] = self.port_gbps[self.last_ports] = wiring.host_rates / 1e3

    def rates_gbps(self, jobs: Sequence[Sequence[tuple[End, End]]]) -> list[Amounts]:
        """For each pair of each job, on the SL of its path: its rate on the wire, or 0 if it does not arrive."""
        graph = FlowGraph(self, [self.pairs(pairs, None) for pairs in jobs])
        return graph.by_job(graph.fair_rates(graph.count))

    def pairs(self, pairs: Sequence[tuple[End, End]], sl: int | None) -> Bundles:
        """A bundle of one flow for each pair."""
        numbers = self.wiring.host_numbers
        source, destination = np.array([numbers[end] for pair in pairs for end in pair], np.intp).reshape(-1, 2).T
        return Bundles(source, destination, self._levels(source, destination, sl), np.ones(len(pairs)))

    def all_to_all(
        self, jobs: Sequence[Sequence[End]], sls: Sequence[int | None], kinds: Sequence[Hashable] | None = None
    ) -> list[Bundles]:
        """The bundles of each job. To make fewer bundles, hosts that the model cannot tell apart form a pool.

        Hosts send as one pool if they are on one switch and in the same jobs, have the same rate, SLs, VLs and
        arbitration tables, and have the same entry in `kinds`, which is by host. They also receive as one pool if all
        switches treat their LIDs alike. A pool's first host stands for it, and that host's ports get the whole pool's
        rate in `port_gbps`. So this may be called only once for a model.
        """
        members = [np.array([self.wiring.host_numbers[end] for end in hosts], np.intp) for hosts in jobs]
        in_jobs = np.zeros((len(self.wiring.hosts), len(jobs)), bool)
        for job, hosts in enumerate(members):
            in_jobs[hosts, job] = True
        hosts = np.flatnonzero(in_jobs.any(axis=1))
        traits = [(kinds and kinds[host], in_jobs[host].tobytes(), self._port_traits(host)) for host in hosts.tolist()]
        sender, receiver = np.full((2, len(in_jobs)), NOWHERE)
        sender[hosts] = _firsts(hosts, traits)
        receiver[hosts] = _firsts(hosts, list(zip(sender[hosts].tolist(), self._treatments(hosts), strict=True)))
        if len(hosts) <= _MOST_HOSTS_POOLED_EXACTLY:
            sender = receiver
        sending, receiving = np.bincount(sender[hosts]), np.bincount(receiver[hosts])
        for ports, sizes in ((self.first_ports, sending), (self.last_ports, receiving)):
            self.port_gbps[ports[np.flatnonzero(sizes)]] *= sizes[sizes > 0]
        pools = [(own[sender[own] == own], own[receiver[own] == own]) for own in members]
        if (total := sum(len(sources) * len(destinations) for sources, destinations in pools)) > MAX_BUNDLES:
            raise LimitError(f"all-to-all makes {total:,} bundles of like flows here; the limit is {MAX_BUNDLES:,}")
        found = []
        for (sources, destinations), sl in zip(pools, sls, strict=True):
            source, destination = np.tile(sources, len(destinations)), destinations.repeat(len(sources))
            flows = (sending[source] - (sender[destination] == source)) * receiving[destination]  # none sends to itself
            bundles = Bundles(source, destination, self._levels(source, destination, sl), flows.astype(np.float64))
            found.append(bundles.select(flows > 0))
        return found

    def joins_switches(self, ports: Indices) -> Flags:
        flags: Flags = np.append(self.wiring.slot_channel, NOWHERE).take(ports, mode="clip") != NOWHERE
        return flags

    def port_end(self, port: int) -> End:
        if port >= self.wiring.slot_count:
            return self.wiring.hosts[port - self.wiring.slot_count]
        switch, number = divmod(port, SLOTS_PER_SWITCH)
        return End(self.wiring.switch_guids[switch], number)

    def _port_traits(self, host: int) -> Hashable:
        """Everything about the two ends of a host's cable that affects the rates."""
        wiring = self.wiring
        service = self.tables.service_levels
        if wiring.home[host] == NOWHERE:
            return host
        ends = wiring.hosts[host], self.port_end(int(self.last_ports[host]))
        return (
            self.lanes.group_of[host],
            wiring.host_rates[host],
            self.host_lanes[host].tobytes(),
            self.lanes.map_towards(int(self.last_ports[host])),
            service.levels[self._sl_rows[host]].tobytes() if service and self._sl_rows[host] != NOWHERE else None,
            *map(self.tables.settings.arbitration.get, ends),
        )

    def _treatments(self, hosts: Indices) -> list[int]:
        """A number for each host, equal for those whose LIDs have the same SLs and choices up to the last switch."""
        service = self.tables.service_levels
        seen: dict[bytes, int] = {}
        found = []
        for batch in batches(len(hosts), self.wiring.switch_count):
            lids = self.lids[hosts[batch]]
            parts = [service.levels.take(lids, axis=1, mode="clip")] if service else []
            for level in self._levels_in_use:
                choices = self.choices.for_lids(lids, level)
                parts.append(np.where(choices == self.last_ports[hosts[batch]], NOWHERE, choices))
            found += [seen.setdefault(column.tobytes(), len(seen)) for column in np.vstack(parts).T.astype(np.int32)]
        return found

    def _levels(self, source: Indices, destination: Indices, sl: int | None) -> ByteArray:
        service = self.tables.service_levels
        if sl is not None or service is None:
            return np.full(len(source), sl or 0, np.uint8)
        rows = self._sl_rows.take(source)
        lids = self.lids.take(destination)
        is_listed = (rows != NOWHERE) & (lids < service.levels.shape[1])
        levels: ByteArray = service.levels[rows, lids * is_listed] * is_listed
        return levels


def _firsts(hosts: Indices, keys: Sequence[Hashable]) -> list[int]:
    """For each host, the first host that has the same key."""
    first: dict[Hashable, int] = {}
    return [first.setdefault(key, host) for host, key in zip(hosts.tolist(), keys, strict=True)]


@attrs.define
class _Layer:
    """One hop of all paths.

    The arrays are by edge: the node that the edge leaves, its queue, the share of that node's traffic that it takes,
    and the node of the next layer that it leads to.
    """

    node_count: int
    node: Indices
    queue: Indices
    part: Amounts
    onward: Indices
    """Where the path ends, this is one past the next layer's last node."""
    trend: Amounts | float = 0.0
    """The logarithm of the factor by which each part last grew."""

    @property
    def has_choices(self) -> bool:
        return len(self.node) > self.node_count

    def scale_parts(self, factors: Amounts | Flags) -> None:
        self.part *= factors
        self.part /= np.bincount(self.node, self.part).take(self.node)


class FlowGraph:
    """The paths of some jobs' bundles. Each bundle has a node in the first layer, whose one edge is its host's port."""

    def __init__(self, model: FlowModel, jobs: Sequence[Bundles]) -> None:
        self._model = model
        self._job_ends = np.cumsum([len(job.flows) for job in jobs])
        bundles = Bundles(*map(np.concatenate, zip(*jobs, strict=True)))
        self._layers: list[_Layer] = []
        losing_edges = self._make_layers(bundles)
        self.count: Amounts = bundles.flows * ~self._meeting(losing_edges)
        """The flows of each bundle, or 0 if they do not arrive."""
        self.most_cables = len(self._layers)
        """The cables of the longest path, with those of its hosts."""
        taken = [layer.queue for layer in self._layers]
        queues, numbers = numbered(np.concatenate(taken), len(model.port_gbps) * SERVICE_LEVELS)
        for layer, own in zip(self._layers, np.split(numbers, np.cumsum(list(map(len, taken)))), strict=False):
            layer.queue = own
        self._lane_of = queues % SERVICE_LEVELS
        self.ports, self._port_of = numbered(queues // SERVICE_LEVELS, len(model.port_gbps))
        """The ports that some path takes, and for each queue the index of its port among them."""
        self._port_gbps = model.port_gbps.take(self.ports)
        if any(layer.has_choices for layer in self._layers):
            self._adapt(bundles)

    def by_job(self, by_bundle: Amounts) -> list[Amounts]:
        return np.split(by_bundle, self._job_ends[:-1])

    def port_loads(self, by_bundle: Amounts) -> Amounts:
        """What each of `ports` carries if the bundles send these amounts, over its rate in Gbit/s. Bits give ns."""
        loads: Amounts = self._port_totals(self._edge_loads(by_bundle)) / self._port_gbps
        return loads

    def fair_rates(self, count: Amounts) -> Amounts:
        """The rate in Gbit/s of one flow of each bundle, where `count` has the number of its flows that are sending.

        A port's rate is divided among its VLs first, and then among each VL's flows. A VL's share depends on what the
        other VLs need, which depends on the flows' rates, so shares and rates are worked out alternately until they
        settle.
        """
        queue_gbps = self._port_gbps.take(self._port_of)
        is_used = self._queue_loads(count) > 0
        contested = np.flatnonzero(is_used & (np.bincount(self._port_of, is_used) > 1).take(self._port_of))
        if not len(contested):
            return self._max_min(count, queue_gbps)
        contested_ports, row = numbered(self._port_of[contested], len(self.ports))
        cells = row, self._lane_of[contested]
        arbitration = self._model.tables.settings.arbitration
        ends = map(self._model.port_end, self.ports[contested_ports].tolist())
        shares = LaneShares(list(map(arbitration.get, ends)), self._model.packet_bytes)
        demands = np.zeros((len(contested_ports), SERVICE_LEVELS))
        demands[cells] = np.inf
        allowed = np.ones(len(queue_gbps))
        allowed[contested] = shares.allowances(demands)[cells]
        for _ in range(_MOST_LANE_ROUNDS):
            rates = self._max_min(count, allowed * queue_gbps)
            used = (self._queue_loads(rates * count) / queue_gbps)[contested]
            before = allowed[contested]
            # A VL that uses all of its allowance may want any amount more.
            demands[cells] = np.where(used < before * (1 - 2 * _SAME_RATE), used, np.inf)
            allowed[contested] = shares.allowances(demands)[cells]
            if np.allclose(allowed[contested], before, atol=_SAME_RATE):
                break
        return rates

    def _max_min(self, count: Amounts, queue_gbps: Amounts) -> Amounts:
        """Progressive filling: all rates rise together, and those of a full queue's flows then stay as they are."""
        rates = np.zeros(len(count))
        is_rising = count > 0
        room = queue_gbps.copy()
        rate = 0.0
        margin = _SAME_RATE
        work = 0
        while is_rising.any():
            flows = self._queue_loads(count * is_rising)
            rises = np.divide(room, flows, out=np.full(len(room), np.inf), where=flows > 0)
            rise = max(float(rises.min()), 0.0)
            rate += rise
            room -= rise * flows
            is_full = rises <= rise + margin * rate
            rates[is_rising] = rate
            is_rising &= ~self._meeting([is_full.take(layer.queue) for layer in self._layers])
            work += sum(len(layer.node) for layer in self._layers)
            if work > _EXACT_WORK:
                margin *= 2
        return rates

    def _edge_loads(self, by_bundle: Amounts) -> list[Amounts]:
        loads = []
        by_node = by_bundle
        for layer in self._layers:
            loads.append(by_node.take(layer.node) * layer.part)
            by_node = np.bincount(layer.onward, loads[-1]).astype(np.float64, copy=False)
        return loads

    def _queue_totals(self, by_edge: Sequence[Amounts]) -> Amounts:
        totals = np.zeros(len(self._port_of))
        for layer, own in zip(self._layers, by_edge, strict=True):
            totals += np.bincount(layer.queue, own, len(totals))
        return totals

    def _queue_loads(self, by_bundle: Amounts) -> Amounts:
        return self._queue_totals(self._edge_loads(by_bundle))

    def _port_totals(self, by_edge: Sequence[Amounts]) -> Amounts:
        return np.bincount(self._port_of, self._queue_totals(by_edge), len(self.ports)).astype(np.float64, copy=False)

    def _meeting(self, marked: Sequence[Flags]) -> Flags:
        """Whether any of a bundle's traffic takes a marked edge."""
        meets = np.zeros(1, bool)
        for layer, own in zip(self._layers[::-1], marked[::-1], strict=True):
            edges = (own | meets.take(layer.onward)) & (layer.part > 0)
            meets = np.zeros(layer.node_count + 1, bool)
            meets[layer.node[edges]] = True
        return meets[:-1]

    def _make_layers(self, bundles: Bundles) -> list[Flags]:
        """Fill `_layers`, and flag in each layer the edges on which packets are lost.

        A queue gets the number `port * SERVICE_LEVELS + VL` here. The caller then renumbers the queues that are in use.
        """
        model = self._model
        wiring = self._model.wiring
        lanes = self._model.lanes
        source, destination, level, _ = bundles
        targets, flow = numbered(destination * SERVICE_LEVELS + level, len(wiring.hosts) * SERVICE_LEVELS)
        target, levels = targets // SERVICE_LEVELS, (targets % SERVICE_LEVELS).astype(np.uint8)
        enters = np.flatnonzero(wiring.home.take(source) != NOWHERE)
        is_lost = np.ones(len(source), bool)
        is_lost[enters] = lanes.refusals_at_hosts(lanes.group_of.take(source[enters]), level[enters]) > 0
        for bundle in np.flatnonzero(wiring.home.take(source) == NOWHERE):
            cable = wiring.fabric.cable(wiring.hosts[source[bundle]])
            is_lost[bundle] = cable.b != wiring.hosts[destination[bundle]] or cable.a in wiring.inactive
        onward = np.full(len(source), len(enters))
        onward[enters] = np.arange(len(enters))
        queue = model.first_ports.take(source) * SERVICE_LEVELS + model.host_lanes[source, level]
        self._layers.append(_Layer(len(source), np.arange(len(source)), queue, np.ones(len(source)), onward))
        losses = [is_lost]
        in_port = wiring.home_port.take(source[enters])
        switch = wiring.home.take(source[enters])
        for hop in model.choices.hops(model.lids.take(target), levels, flow[enters], switch, lanes.input_kinds()):
            arrivals = in_port.take(hop.node), hop.slot, levels.take(hop.flow)
            channel = wiring.slot_channel.take(hop.slot)
            is_lost = (channel == NOWHERE) & (hop.slot != model.last_ports.take(target.take(hop.flow)))
            if lanes.drops:
                is_lost |= lanes.refusals_at_switches(*arrivals) > 0
            losses.append(is_lost)
            queue = hop.slot * SERVICE_LEVELS + lanes.lanes_at_switches(*arrivals)
            self._layers.append(_Layer(len(in_port), hop.node, queue, 1 / hop.members, hop.onward))
            in_port = np.zeros(hop.onward_count, np.intp)
            in_port[hop.onward[channel != NOWHERE]] = wiring.channel_peer_port[channel[channel != NOWHERE]]
        losses[-1] |= self._layers[-1].onward < len(in_port)  # traffic that is still moving is in a loop
        self._layers[-1].onward[:] = 0
        return losses

    def _adapt(self, bundles: Bundles) -> None:
        """Shift traffic within each port group, from an even split, until no link is overloaded or the rounds run out.

        Each flow is taken to offer its equal share of its two hosts' cables, whichever share is less.
        """
        model = self._model
        offers = np.full(len(self.count), np.inf)
        for ports in (model.first_ports.take(bundles.source), model.last_ports.take(bundles.destination)):
            sharers = np.bincount(ports, self.count).take(ports).clip(min=1)
            offers = np.minimum(offers, model.port_gbps.take(ports) / sharers)
        joins_switches = model.joins_switches(self.ports)
        for steepness in _STEEPNESSES:
            traffic = self._edge_loads(offers * self.count)
            port_traffic = self._port_totals(traffic)
            loads = port_traffic / self._port_gbps * joins_switches
            if loads.max() <= 1 + _SAME_RATE:
                break
            crowding = (loads / loads.max()) ** steepness / self._port_gbps + _TINY
            costs = self._port_totals(self._costs_of_the_rest(traffic, crowding.take(self._port_of)))
            prices = np.divide(costs, port_traffic, out=crowding, where=costs > 0).take(self._port_of)
            for layer in self._layers:
                if layer.has_choices:
                    own = prices.take(layer.queue)
                    gain = np.log(np.bincount(layer.node, own * layer.part).take(layer.node) / own) / steepness
                    layer.trend = _MOMENTUM * layer.trend + _STEP * gain.clip(-1, 1)
                    layer.scale_parts(np.exp(layer.trend))
        for layer in self._layers:
            layer.scale_parts(layer.part * np.bincount(layer.node).take(layer.node) > _LEAST_PART)

    def _costs_of_the_rest(self, traffic: Sequence[Amounts], queue_crowding: Amounts) -> list[Amounts]:
        """By layer and edge: the edge's traffic, times the crowding that it meets there and on the rest of its path."""
        costs = []
        from_node = np.zeros(1)
        for layer, own in zip(self._layers[::-1], traffic[::-1], strict=True):
            met = queue_crowding.take(layer.queue) + from_node.take(layer.onward)
            from_node = np.bincount(layer.node, met * layer.part, layer.node_count + 1).astype(np.float64, copy=False)
            costs.append(met * own)
        return costs[::-1]


class LaneShares:
    """How the VLs of some ports divide their rates, by their arbitration tables, when all packets have one size.

    Arrays are by [port, VL], and rates are shares of the port's.
    """

    def __init__(self, tables: Sequence[ArbitrationTables | None], packet_bytes: int) -> None:
        shares_of = functools.cache(
            functools.partial(_arbitration_shares, packet_units=-(-packet_bytes // _WEIGHT_UNIT_BYTES))
        )
        high, low, low_share = zip(*map(shares_of, tables), strict=True)
        self._high: Amounts = np.array(high)
        self._low: Amounts = np.array(low)
        self._low_share: Amounts = np.array(low_share)[:, None]

    def allowances(self, demands: Amounts) -> Amounts:
        """What each VL would get if it always had a packet, while the others ask for these rates."""
        allowed = np.zeros_like(demands)
        for lane in np.flatnonzero(demands.any(axis=0)):
            greedy = demands.copy()
            greedy[:, lane] = np.inf
            allowed[:, lane] = self._served(greedy)[:, lane]
        return allowed

    def _served(self, demands: Amounts) -> Amounts:
        """Each VL's rate under these demands. Each pass satisfies a VL or fills the port."""
        served = np.zeros_like(demands)
        for _ in range(np.count_nonzero(demands.any(axis=0))):
            wanted = demands - served
            shares = self._shares(wanted > 1e-12)
            enough = np.divide(wanted, shares, out=np.full_like(wanted, np.inf), where=shares > 0).min(axis=1)
            served += shares * np.minimum(enough, 1 - served.sum(axis=1))[:, None]
        return served

    def _shares(self, is_waiting: Flags) -> Amounts:
        """Each VL's share of its port, while the flagged VLs have packets waiting and the others have none."""
        high, low = self._high * is_waiting, self._low * is_waiting
        high_total, low_total = high.sum(axis=1, keepdims=True), low.sum(axis=1, keepdims=True)
        low_share = np.where(high_total > 0, self._low_share * (low_total > 0), 1.0)
        shares: Amounts = (1 - low_share) * high / high_total.clip(min=1) + low_share * low / low_total.clip(min=1)
        return shares


def _arbitration_shares(tables: ArbitrationTables | None, packet_units: int) -> tuple[Amounts, Amounts, float]:
    """Each VL's packets in one cycle of the high-priority table, and of the low-priority table.

    The third value is the low-priority table's share of the port while both tables have packets waiting: one packet
    each time that VLHighLimit is reached. `packet_units` is a packet's size in units of weight.
    """
    if tables is None:
        return np.zeros(SERVICE_LEVELS), np.ones(SERVICE_LEVELS), 1.0
    high, low = np.zeros((2, SERVICE_LEVELS))
    for packets, entries in ((high, tables.high), (low, tables.low)):
        for lane, weight in entries:
            packets[lane % SERVICE_LEVELS] += -(-weight // packet_units)  # a packet that has begun is finished
    if tables.high_limit == _NO_HIGH_LIMIT:
        return high, low, 0.0
    limit_units = tables.high_limit * _HIGH_LIMIT_UNIT_BYTES // _WEIGHT_UNIT_BYTES
    return high, low, 1 / (1 + max(1, -(-limit_units // packet_units)))
