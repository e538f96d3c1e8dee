"""The flow model: max-min fair rates on the tables, with no packets and so with no blocking behind other flows.

Flows to one destination that meet at a switch go on as one, so all the ways form a graph with a layer for each hop.
One pass forward through it adds up the loads, and one pass backward tells each flow about the links that it takes.
A queue is one lane of one port. Ports are numbered as the wiring's slots, and those of the hosts follow.
"""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import attrs
import numpy as np

from emu.base.errors import LimitError
from emu.base.limits import FULL_MTU_BYTES, SERVICE_LEVELS
from emu.fabric.model import End
from emu.fabric.tables import ByteArray, Tables
from emu.verify.choices import Amounts, Choices
from emu.verify.forwarding import batches
from emu.verify.job_paths import on_one_level
from emu.verify.lane_shares import LaneShares
from emu.verify.lanes import Lanes
from emu.verify.wiring import NOWHERE, SLOTS_PER_SWITCH, Flags, Indices, Wiring, numbered

MAX_BUNDLES = 10_000_000

_SAME_RATE = 1e-3
_EXACT_WORK = 30_000_000
"""In edges passed. Beyond it, rates that are ever further apart count as the same, and get the lowest of them."""
_MOST_LANE_ROUNDS = 12
_STEEPNESSES = np.geomspace(3, 24, 24)
"""For each round of adapting: a link's price is its load to this power, so that at last only the busiest count."""
_STEP = 0.7
"""Of what would level two members at once. It is less than 1 because the other switches shift too."""
_MOMENTUM = 0.6
_LEAST_PART = 0.02
"""Of a member's even part. A flow gives up a member that it has nearly left, so as not to be held to its rate."""


class Bundles(NamedTuple):
    """Each stands for so many `flows` that fare alike. Hosts are numbered as in the wiring."""

    source: Indices
    destination: Indices
    level: ByteArray
    flows: Amounts


class FlowModel:
    """`tables` must have the lane map of every switch if a job has its own SL."""

    def __init__(
        self, wiring: Wiring, tables: Tables, sls: Sequence[int | None] = (), packet_bytes: int = FULL_MTU_BYTES
    ) -> None:
        self.wiring = wiring
        self.tables = tables
        self.packet_bytes = packet_bytes
        self.choices = Choices(wiring, tables)
        self.lids = wiring.host_targets(tables.lids).lid
        self.number_of = {end: number for number, end in enumerate(wiring.hosts)}
        service = tables.service_levels
        self._rows = np.array([service.rows.get(guid, NOWHERE) if service else NOWHERE for guid in wiring.host_guids])
        self._own_levels = {sl for sl in sls if sl is not None}
        self._told_levels = range(int(service.levels.max(initial=0)) + 1 if service else 1)
        top_level = max([*self._own_levels, *self._told_levels])
        self.lanes = Lanes(wiring, on_one_level(tables, top_level or None))
        maps = b"".join(tables.settings.host_sl_to_vl.get(end, bytes(SERVICE_LEVELS)) for end in wiring.hosts)
        self.host_lanes: ByteArray = np.frombuffer(maps, np.uint8).reshape(-1, SERVICE_LEVELS)
        self.slot_count = wiring.switch_count * SLOTS_PER_SWITCH
        own_ports = self.slot_count + np.arange(len(wiring.hosts))
        self.last_slots = np.where(wiring.home == NOWHERE, own_ports, wiring.home * SLOTS_PER_SWITCH + wiring.home_port)
        """By host: the port that delivers to it. Without a switch its own port stands in."""
        self.pool_sizes = np.ones(self.slot_count + len(wiring.hosts))
        """By port: for how many like ports it stands."""

    def rates_gbps(self, jobs: Sequence[Sequence[tuple[End, End]]]) -> list[Amounts]:
        """For each pair of each job, on the SL of its path: its rate on the wire, or 0 if it does not arrive."""
        ways = Ways(self, [self.pairs(pairs, None) for pairs in jobs])
        return ways.by_job(ways.fair_rates(ways.count))

    def pairs(self, pairs: Sequence[tuple[End, End]], sl: int | None) -> Bundles:
        source, destination = (
            np.array([self.number_of[end] for pair in pairs for end in pair], np.intp).reshape(-1, 2).T
        )
        return Bundles(source, destination, self._levels(source, destination, sl), np.ones(len(pairs)))

    def all_to_all(
        self, jobs: Sequence[Sequence[End]], sls: Sequence[int | None], kinds: Sequence[Hashable]
    ) -> list[Bundles]:
        """Like hosts of a switch send as one, and receive as one if all switches treat their LIDs alike.

        `kinds` has what else tells hosts apart. From now on the first host of each such pool stands for all of it.
        """
        members = [np.array([self.number_of[end] for end in hosts], np.intp) for hosts in jobs]
        in_jobs = np.zeros((len(self.wiring.hosts), len(jobs)), bool)
        for job, hosts in enumerate(members):
            in_jobs[hosts, job] = True
        hosts = np.flatnonzero(in_jobs.any(axis=1))
        sender = np.full(len(in_jobs), NOWHERE)
        sender[hosts] = _firsts(
            hosts, [(kinds[host], in_jobs[host].tobytes(), self._build(host)) for host in hosts.tolist()]
        )
        receiver = sender.copy()
        receiver[hosts] = _firsts(hosts, list(zip(sender[hosts].tolist(), self._treatments(hosts), strict=True)))
        sending, receiving = np.bincount(sender[hosts]), np.bincount(receiver[hosts])
        self.pool_sizes[self.slot_count + np.flatnonzero(sending)] = sending[sending > 0]
        self.pool_sizes[self.last_slots[np.flatnonzero(receiving)]] = receiving[receiving > 0]
        pools = [(own[sender[own] == own], own[receiver[own] == own]) for own in members]
        if (total := sum(len(sources) * len(destinations) for sources, destinations in pools)) > MAX_BUNDLES:
            raise LimitError(f"all-to-all makes {total:,} bundles of like flows here; the limit is {MAX_BUNDLES:,}")
        found = []
        for (sources, destinations), sl in zip(pools, sls, strict=True):
            source, destination = np.tile(sources, len(destinations)), destinations.repeat(len(sources))
            count = (sending[source] - (sender[destination] == source)) * receiving[destination]  # none sends to itself
            source, destination = source[count > 0], destination[count > 0]
            found.append(Bundles(source, destination, self._levels(source, destination, sl), count[count > 0] * 1.0))
        return found

    def joins_switches(self, ports: Indices) -> Flags:
        flags: Flags = np.append(self.wiring.slot_channel, NOWHERE).take(ports, mode="clip") != NOWHERE
        return flags

    def port_end(self, port: int) -> End:
        switch, number = divmod(port, SLOTS_PER_SWITCH)
        is_a_host = port >= self.slot_count
        return self.wiring.hosts[port - self.slot_count] if is_a_host else End(self.wiring.switch_guids[switch], number)

    def _build(self, host: int) -> Hashable:
        """All about a host's two ports that has a say in the rates."""
        wiring = self.wiring
        if wiring.home[host] == NOWHERE:
            return host
        ends = wiring.hosts[host], self.port_end(int(self.last_slots[host]))
        service, row = self.tables.service_levels, self._rows[host]
        return (
            self.lanes.group_of[host],
            wiring.host_rates[host],
            self.host_lanes[host].tobytes(),
            self.lanes.map_towards(int(self.last_slots[host])),
            service.levels[row].tobytes() if service and row != NOWHERE else None,
            *map(self.tables.settings.arbitration.get, ends),
        )

    def _treatments(self, hosts: Indices) -> list[int]:
        """The same number for hosts whose LIDs have the same SLs, and the same choices up to the last switch."""
        wiring, service = self.wiring, self.tables.service_levels
        seen: dict[bytes, int] = {}
        found = []
        for batch in batches(len(hosts), wiring.switch_count):
            own, lids = hosts[batch], self.lids[hosts[batch]]
            parts = [service.levels.take(lids, axis=1, mode="clip")] if service else []
            for level in self._own_levels.union(self._told_levels):
                choices = self.choices.for_lids(lids, level)
                parts.append(np.where(choices == self.last_slots[own], NOWHERE, choices))
            found += [seen.setdefault(column.tobytes(), len(seen)) for column in np.vstack(parts).T.astype(np.int32)]
        return found

    def _levels(self, source: Indices, destination: Indices, sl: int | None) -> ByteArray:
        service = self.tables.service_levels
        if sl is not None or service is None:
            return np.full(len(source), sl or 0, np.uint8)
        rows, lids = self._rows.take(source), self.lids.take(destination)
        is_listed = (rows != NOWHERE) & (lids < service.levels.shape[1])
        levels: ByteArray = service.levels[rows, lids * is_listed] * is_listed
        return levels


@attrs.define
class _Layer:
    """By edge: the node that it leaves, its queue, the part of the node's traffic that it takes, and the next node."""

    node_count: int
    node: Indices
    queue: Indices
    part: Amounts
    onward: Indices
    """Where the way ends, one past the next layer's last node."""
    trend: Amounts | float = 0.0
    """The logarithm of the factor by which each part last grew."""


class Ways:
    """Of some jobs' bundles, in that order. Each has a node in the first layer, whose edge is its host's port."""

    def __init__(self, model: FlowModel, jobs: Sequence[Bundles]) -> None:
        self._model = model
        self._job_ends = np.cumsum([len(job.flows) for job in jobs])
        bundles = Bundles(*map(np.concatenate, zip(*jobs, strict=True)))
        self._layers: list[_Layer] = []
        is_lost = self._follow(bundles)
        self.count: Amounts = bundles.flows * ~self._meeting(is_lost)
        """The flows of each bundle that arrive."""
        self.cables = len(self._layers)
        """Of the longest way."""
        self._number_queues()
        if any(len(layer.node) > layer.node_count for layer in self._layers):
            self._adapt(bundles)

    def by_job(self, by_bundle: Amounts) -> list[Amounts]:
        return np.split(by_bundle, self._job_ends[:-1])

    def port_loads(self, by_bundle: Amounts) -> Amounts:
        """By place in `ports`, as multiples of their rates in Gbit/s."""
        return np.bincount(self._port_of, self._queue_loads(by_bundle), len(self.ports)) / self._port_gbps

    def fair_rates(self, count: Amounts) -> Amounts:
        """In Gbit/s, for one flow of each bundle, if so many are sending.

        Lanes divide a port before flows do. What a lane may have depends on what the others need, and that on the
        rates, so the two are worked out in turn.
        """
        queue_gbps = self._port_gbps.take(self._port_of)
        is_used = self._queue_loads(count) > 0
        contested = np.flatnonzero(is_used & (np.bincount(self._port_of, is_used) > 1).take(self._port_of))
        if not len(contested):
            return self._max_min(count, queue_gbps)
        places, row = numbered(self._port_of[contested], len(self.ports))
        cells = row, self._lane_of[contested]
        arbitration = self._model.tables.settings.arbitration
        ends = map(self._model.port_end, self.ports[places].tolist())
        shares = LaneShares(list(map(arbitration.get, ends)), self._model.packet_bytes)
        demands = np.zeros((len(places), SERVICE_LEVELS))
        demands[cells] = np.inf
        allowed = np.ones(len(queue_gbps))
        allowed[contested] = shares.allowances(demands)[cells]
        for _ in range(_MOST_LANE_ROUNDS):
            rates = self._max_min(count, allowed * queue_gbps)
            used, before = (self._queue_loads(rates * count) / queue_gbps)[contested], allowed[contested]
            demands[cells] = np.where(used < before * (1 - 2 * _SAME_RATE), used, np.inf)
            allowed[contested] = shares.allowances(demands)[cells]
            if np.allclose(allowed[contested], before, atol=_SAME_RATE):
                break
        return rates

    def _max_min(self, count: Amounts, queue_gbps: Amounts) -> Amounts:
        """All rates rise together. When a queue is full, those of its flows stay as they are."""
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

    def _queue_loads(self, by_bundle: Amounts) -> Amounts:
        loads = np.zeros(len(self._port_of))
        by_node = by_bundle
        for layer in self._layers:
            amounts = by_node.take(layer.node) * layer.part
            loads += np.bincount(layer.queue, amounts, len(loads))
            by_node = np.bincount(layer.onward, amounts).astype(np.float64, copy=False)
        return loads

    def _meeting(self, marked: Sequence[Flags]) -> Flags:
        """Whether any of a bundle's traffic takes a marked edge."""
        meets = np.zeros(1, bool)
        for layer, own in zip(self._layers[::-1], marked[::-1], strict=True):
            edges = (own | meets.take(layer.onward)) & (layer.part > 0)
            meets = np.zeros(layer.node_count + 1, bool)
            meets[layer.node[edges]] = True
        return meets[:-1]

    def _follow(self, bundles: Bundles) -> list[Flags]:
        """Make the layers, with a queue's port and lane as its number for now. Gives the edges that lose packets."""
        model, wiring, lanes = self._model, self._model.wiring, self._model.lanes
        source, level = bundles.source, bundles.level
        targets, flow = numbered(bundles.destination * SERVICE_LEVELS + level, len(wiring.hosts) * SERVICE_LEVELS)
        target, levels = targets // SERVICE_LEVELS, (targets % SERVICE_LEVELS).astype(np.uint8)
        enters = np.flatnonzero(wiring.home.take(source) != NOWHERE)
        is_lost = np.ones(len(source), bool)
        is_lost[enters] = lanes.refusals_at_hosts(lanes.group_of.take(source[enters]), level[enters]) > 0
        for bundle in np.flatnonzero(wiring.home.take(source) == NOWHERE):
            cable = wiring.fabric.cable(wiring.hosts[source[bundle]])
            is_lost[bundle] = cable.b != wiring.hosts[bundles.destination[bundle]] or cable.a in wiring.inactive
        onward = np.full(len(source), len(enters))
        onward[enters] = np.arange(len(enters))
        queue = (model.slot_count + source) * SERVICE_LEVELS + model.host_lanes[source, level]
        self._layers.append(_Layer(len(source), np.arange(len(source)), queue, np.ones(len(source)), onward))
        losses = [is_lost]
        in_port = wiring.home_port.take(source[enters])
        switch = wiring.home.take(source[enters])
        for hop in model.choices.hops(model.lids.take(target), levels, flow[enters], switch, lanes.input_kinds()):
            arrivals = in_port.take(hop.node), hop.slot, levels.take(hop.flow)
            channel = wiring.slot_channel.take(hop.slot)
            is_lost = (channel == NOWHERE) & (hop.slot != model.last_slots.take(target.take(hop.flow)))
            if lanes.drops:
                is_lost |= lanes.refusals_at_switches(*arrivals) > 0
            losses.append(is_lost)
            queue = hop.slot * SERVICE_LEVELS + lanes.lanes_at_switches(*arrivals)
            self._layers.append(_Layer(len(in_port), hop.node, queue, 1 / hop.members, hop.onward))
            in_port = np.zeros(hop.onward_count, np.intp)
            in_port[hop.onward[channel != NOWHERE]] = wiring.channel_peer_port[channel[channel != NOWHERE]]
        losses[-1] |= self._layers[-1].onward < len(in_port)  # what is still under way is in a loop
        self._layers[-1].onward[:] = 0
        return losses

    def _number_queues(self) -> None:
        model, wiring = self._model, self._model.wiring
        taken = [layer.queue for layer in self._layers]
        queues, numbers = numbered(np.concatenate(taken), len(model.pool_sizes) * SERVICE_LEVELS)
        for layer, own in zip(self._layers, np.split(numbers, np.cumsum(list(map(len, taken)))), strict=False):
            layer.queue = own
        self._lane_of = queues % SERVICE_LEVELS
        self.ports, self._port_of = numbered(queues // SERVICE_LEVELS, len(model.pool_sizes))
        rates_mbps = np.ones(len(model.pool_sizes))
        rates_mbps[wiring.channel_switch * SLOTS_PER_SWITCH + wiring.channel_port] = wiring.channel_rates
        rates_mbps[model.last_slots] = wiring.host_rates
        rates_mbps[model.slot_count :] = wiring.host_rates
        self._port_gbps: Amounts = (rates_mbps * model.pool_sizes).take(self.ports) / 1e3

    def _adapt(self, bundles: Bundles) -> None:
        """Shift traffic away from the members that lead to crowded links, as credits and queues make a switch do.

        Each flow offers what its two hosts' cables allow. If an even spread carries that, it stays.
        """
        model, wiring = self._model, self._model.wiring
        offers = np.full(len(self.count), np.inf)
        sides = (
            (bundles.source, model.slot_count + bundles.source),
            (bundles.destination, model.last_slots[bundles.destination]),
        )
        for hosts, ports in sides:
            sharers = np.bincount(hosts, self.count).take(hosts).clip(min=1)
            offers = np.minimum(offers, wiring.host_rates.take(hosts) * model.pool_sizes.take(ports) / 1e3 / sharers)
        joins_switches = model.joins_switches(self.ports)
        for steepness in _STEEPNESSES:
            loads = self.port_loads(offers * self.count) * joins_switches
            if loads.max() <= 1 + _SAME_RATE:
                break
            prices = (loads / loads.max()) ** steepness / self._port_gbps + 1e-100
            self._shift(prices.take(self._port_of), steepness)
        for layer in self._layers:
            layer.part *= layer.part * np.bincount(layer.node).take(layer.node) > _LEAST_PART
            layer.part /= np.bincount(layer.node, layer.part).take(layer.node)

    def _shift(self, queue_prices: Amounts, steepness: float) -> None:
        """Each member gains by as much as its way is cheaper than the average of its node's."""
        node_prices = np.zeros(1)
        for layer in self._layers[:0:-1]:
            prices = queue_prices.take(layer.queue) + node_prices.take(layer.onward)
            node_prices = np.bincount(layer.node, prices * layer.part, layer.node_count + 1).astype(np.float64)
            if len(layer.node) > layer.node_count:
                gain = (np.log(node_prices.take(layer.node) / prices) / steepness).clip(-1, 1)
                layer.trend = _MOMENTUM * layer.trend + _STEP * gain
                layer.part *= np.exp(layer.trend)
                layer.part /= np.bincount(layer.node, layer.part).take(layer.node)


def _firsts(hosts: Indices, keys: Sequence[Hashable]) -> list[int]:
    """For each host, the first that has its key."""
    first: dict[Hashable, int] = {}
    return [first.setdefault(key, host) for host, key in zip(hosts.tolist(), keys, strict=True)]
