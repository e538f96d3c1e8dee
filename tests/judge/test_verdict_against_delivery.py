"""The checker and the data path share no code, so random device states hold them together.

`EMU_SCRIBBLES=5000 pytest -s` runs that many cases, and prints what they came to.
"""

import collections
import contextlib
import itertools
import os

import attrs
import networkx as nx
import pytest
import trio

import emu
from emu.base.randomness import Stream
from emu.mad.client import LidRequest
from emu.mad.port import driver_of
from emu.scenario.lowlevel import network_of
from emu.wire import mad
from emu.wire.adaptive import pack_groups
from emu.wire.datagram import Datagram

CASES = int(os.environ.get("EMU_SCRIBBLES", "96"))
SHARDS = 4
SUBNETS = [
    ("fattree:radix=4,levels=2,shuffle=all", {}),
    ("torus:5", {"engine": "lash"}),
    ("torus:5", {"engine": "updn"}),
    ("torus:2x3", {"engine": "dateline"}),
    ("irregular:switches=5,degree=3", {"engine": "dfsssp"}),
    ("mesh:2x2,parallel=2", {"lmc": 1}),
    ("torus:5", {"engine": "minhop"}),
    ("fattree:radix=4,levels=2,shuffle=all", {"engine": "ar_ftree"}),
    ("fattree:down=1x2x2,up=2x2", {"engine": "ar_updn"}),
    ("torus:4,parallel=2", {"engine": "ar_updn"}),
]
FULL_SIZE_BYTES = 4096
ALL_PORTS = 3 << 16


def key_block(random):
    keys = random.choice(([0xFFFF], [0x7FFF], [0x7FFF], [0x8001], [0xFFFF, 0x8001], [0x8001, 0x7FFF], []))
    return b"".join(key.to_bytes(2) for key in keys).ljust(64, b"\0")


def one_changed(held, place, value):
    return held[:place] + bytes([value]) + held[place + 1 :]


async def scribble(net, random):
    """Change one field of one device, by an SMP from the device itself."""
    of_groups = net.tables().groups is not None and random.chance(0.5)
    node = random.choice(net.fabric.switches if of_groups else list(net.fabric.nodes.values()))
    port = await net.port(node)
    cabled = sorted(node.links)
    number = random.choice(cabled)
    own = 0 if node.is_switch else number
    top = net.tables().ports.shape[1] - 1

    async def change(attribute, modifier, **fields):
        held = await port.get(attribute, path=(0,), modifier=modifier)
        values = {name: value(held) if callable(value) else value for name, value in fields.items()}
        await port.set(attribute, attrs.evolve(held, **values), path=(0,), modifier=modifier)

    async def state():
        await change("PortInfo", number, state=1)
        if random.chance(0.5):
            await change("PortInfo", number, state=3)

    async def keys():
        await port.set("PKeyTable", key_block(random), path=(0,), modifier=number << 16)
        if node.is_switch:
            await change("PortInfo", number, enforcement=random.choice((0, 4, 8, 12)))

    async def lanes():
        modifier = random.choice((random.choice(cabled) << 8 | number, 1 << 17 | number, ALL_PORTS))
        level, lane = random.choice((0, 0, 1, 1, 2)), random.choice((0, 1, 1, 2, 7, 8, 15))
        await change("SLtoVLMappingTable", modifier, lanes=lambda held: one_changed(held.lanes, level, lane))

    async def entry():
        lid, output = random.between(1, top), random.choice((*cabled, *cabled, 0, 255, node.port_count + 1))
        await change("LinearForwardingTable", 0, ports=lambda held: one_changed(held.ports, lid, output))

    async def every_map():
        for switch in net.fabric.switches:
            await (await net.port(switch)).set("SLtoVLMappingTable", bytes(64), path=(0,), modifier=ALL_PORTS)

    async def weights():
        entries = bytes(value for lane in range(8) for value in (lane, random.choice((0, 4, 4))))
        modifier = random.choice((1, 1, 3)) << 16 | number
        await port.set("VLArbitrationTable", entries.ljust(64, b"\0"), path=(0,), modifier=modifier)

    async def group():
        members = [random.sample(range(1, node.port_count + 2), random.below(4)) for _ in range(2)]
        await port.set("ARGroupTable", pack_groups(members), path=(0,))

    async def adaptive_entry():
        block, place = divmod(random.between(1, top), 16)
        entries = await port.get("ARLinearForwardingTable", path=(0,), modifier=block)
        entries.states[place], entries.groups[place] = random.choice((1, 1, 2)), random.below(3)
        await port.set("ARLinearForwardingTable", entries, path=(0,), modifier=block)

    fields = {
        "all SL-to-VL": every_map,
        "VL weights": weights,
        "state": state,
        "P_Keys": keys,
        "SL-to-VL": lanes,
        "OperationalVLs": lambda: change("PortInfo", number, operational_vls=random.choice((1, 1, 2, 3))),
        "NeighborMTU": lambda: change("PortInfo", random.choice((number, own)), neighbour_mtu=random.between(1, 5)),
        "LID": lambda: change("PortInfo", own, lid=random.below(top + 3)),
        "LMC": lambda: change("PortInfo", own, lmc=random.below(3)),
        "SM LID": lambda: change("PortInfo", own, sm_lid=random.below(top + 1)),
    }
    if node.is_switch:
        fields["LinearFDBTop"] = lambda: change("SwitchInfo", 0, linear_top=random.choice((0, top - 1, top, top + 70)))
        fields["LFT"] = entry
    name = random.choice([*fields, "SL-to-VL", "OperationalVLs", *["LFT"] * 2 * node.is_switch])
    if of_groups:
        info = emu.ARInfo(random.chance(0.7), random.choice((0xFFFF, 0xFFFE)))
        fields = {"group": group, "AR LFT": adaptive_entry, "ARInfo": lambda: port.set("ARInfo", info, path=(0,))}
        name = random.choice([*fields, "group", "AR LFT"])
    await fields[name]()
    return name


def lids_of(port):
    return [port.lid ^ offset for offset in range(1 << (port.info[34] & 7))]


class Probe:
    """Finds out what works by sending, and reads the devices only to follow the lanes that packets take."""

    def __init__(self, net):
        self.net, self.network = net, network_of(net)
        self.hosts = [self.network.port((host, port)) for host in net.fabric.hosts for port in host.links]
        self.records = {}
        self.adapting = [switch.ar_info for switch in self.network.switches() if switch.ar_info.enabled]
        self.repeats = 27 if self.adapting else 1
        """Packets on an idle fabric go round the members of each group, so this many take every way."""

    @contextlib.contextmanager
    def static_ports(self):
        """Management packets between hosts take these, whatever data does."""
        for info in self.adapting:
            info.enabled = False
        repeats, self.repeats = self.repeats, 1
        yield
        self.repeats = repeats
        for info in self.adapting:
            info.enabled = True

    async def ask_for_paths(self):
        for source, destination in itertools.permutations(self.hosts, 2):
            port = await self.net.port(source.end, timeout_s=1e-3, retries=0)
            for lid in lids_of(destination):
                self.records[source, destination, lid] = await port.path_record(lid)

    async def switches_answer(self):
        """On both of the queue pairs that management uses."""
        for host in self.hosts:
            port = await self.net.port(host.end, timeout_s=1e-3, retries=0)
            for switch in self.network.switches():
                for lid in lids_of(switch.ports[0]):
                    if (await port.get("NodeInfo", lid=lid)).node_guid != switch.node.guid:
                        return False
                    await port._ask(CounterQuery(b"", mad.GET, mad.CLASS_PORT_INFO, lid=lid))
            driver_of(port).close()
        return True

    async def every_lid_takes_its_packets(self):
        """RxD would go round a LID that fails."""
        arrived, datapath = [], self.network.datapath
        for host in self.hosts:
            datapath.receivers[host] = lambda datagram, _, host=host: arrived.append((host, datagram.destination_lid))
        for (source, _, lid), record in self.records.items():
            key = min(0xFFFF, max(self.keys_of(source) & {0x7FFF, 0xFFFF}, default=0))
            datagram = Datagram(bytes(FULL_SIZE_BYTES), source.lid, lid, record.service_level, 1, 1, key)
            for _ in range(self.repeats):
                datapath.send(source, datagram)
                await trio.sleep(5e-6)
        await trio.sleep(1e-3)
        datapath.receivers.clear()
        return collections.Counter(arrived) == collections.Counter([key[1:] for key in self.records] * self.repeats)

    def keys_of(self, port):
        block = port.device.stored_blocks.get((mad.PKEY_TABLE, port.number, 0), b"\xff\xff")
        return {int.from_bytes(block[at : at + 2]) for at in range(0, len(block), 2)}

    async def all_to_all_arrives(self):
        settings = emu.RxdSettings(max_retries=2)
        ends = [host.end for host in self.hosts]
        result = await self.net.traffic("all-to-all", message_bytes=5000, messages=1, hosts=ends, settings=settings)
        return result.delivered == len(ends) * (len(ends) - 1)

    def waits(self):
        """Each channel with the next, on every way."""
        for (source, _, lid), record in self.records.items():
            ways, level = [(source.peer, None)], record.service_level
            for entry, came_by in ways:
                if (switch := entry.device).is_switch:
                    group = [port for port in switch.group_for(lid, level) if port.active and switch.ar_info.enabled]
                    for output in group or [switch.ports[switch.output_port(lid)]]:
                        ways.append((output.peer, (output, output.lanes_from(entry.number)[level])))
                        yield came_by or source, ways[-1][1]

    async def works(self):
        try:
            await self.ask_for_paths()
            if not await self.switches_answer():
                return False
        except (emu.RequestError, emu.UsageError):  # the second is for LID 0
            return False
        with self.static_ports():
            static_waits = await self.every_lid_takes_its_packets() and list(self.waits())
        if not static_waits or (self.adapting and not await self.every_lid_takes_its_packets()):
            return False
        can_deadlock = not nx.is_directed_acyclic_graph(nx.DiGraph([*static_waits, *self.waits()]))
        return not can_deadlock and await self.all_to_all_arrives()


class CounterQuery(LidRequest):
    def send(self, port, tid):
        request = mad.lid_routed_request(self.method, self.attribute, 0, b"", tid)
        port.send_mad(request[:1] + bytes([mad.CLASS_PERFORMANCE]) + request[2:], self.lid)


def run_case(seed):
    random = Stream(seed, "scribbles")
    spec, options = random.choice(SUBNETS)

    async def scenario(emulator):
        async with emulator.run(spec, read_back=False, sweep_interval_s=1000, **options) as net:
            await net.settle()
            async with net.faults(loss=1, method="Trap"):  # or the manager would mend it
                fields = [await scribble(net, random) for _ in range(random.choice((1, 1, 1, 2, 3)))]
                verdict = net.check()
                assert verdict.sound == await Probe(net).works(), (seed, spec, fields, verdict.problems)
            return fields, verdict

    return emu.Emulator(seed).execute(scenario)


@pytest.mark.parametrize("shard", range(SHARDS))
def test_the_verdict_is_sound_exactly_when_everything_arrives_and_nothing_can_deadlock(shard):
    tally = collections.Counter()
    for seed in range(shard, CASES, SHARDS):
        fields, verdict = run_case(seed)
        tally[verdict.sound] += 1
        tally.update((field, verdict.sound) for field in set(fields))
        tally["credit loop alone"] += verdict.credit_loop is not None and len(verdict.problems) == 1
    print(sorted(tally.items(), key=str))  # noqa: T201
    assert min(tally[True], tally[False]) >= CASES // SHARDS // 8
