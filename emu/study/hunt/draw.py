"""Drawing a plan from a seed. Each seed turns some kinds of fault off, so that the others meet more often."""

from collections import Counter
from collections.abc import Callable, Sequence

import attrs

from emu.base.randomness import Stream
from emu.fabric.model import Cable, End, Fabric, Node
from emu.manager.sweep import PHASES
from emu.study.hunt.plan import Call, Fault, Plan, call

MAX_FAULTS = 6

# From inside one sweep, through the retries of one SMP, to past a periodic sweep.
_DURATIONS_S = (2e-6, 2e-5, 2e-4, 1e-3, 5e-3, 0.1, 0.3, 1.0, 3.0, 12.0)
_DELAYS_S = (0.0, 0.0, 0.0, 0.0, 1e-5, 1e-4, 3e-4, 1e-3, 0.2, 1.0)
_ATTRIBUTES = ("NodeInfo", "PortInfo", "SwitchInfo", "LinearForwardingTable", "SLtoVLMappingTable", "Notice")
_WINDOWS = (1, 2, 4, 4, 4, 16, 64)
_SMPS_PER_CABLE = 12
_TALKING_HOSTS = 4


class Targets:
    """What faults can strike in one fabric, each under a name that a script can use."""

    def __init__(self, fabric: Fabric, manager: End) -> None:
        self.fabric, self.manager = fabric.subnet(manager), manager
        self._name_counts = Counter(node.name.strip() for node in fabric.nodes.values())
        nodes = self.fabric.nodes
        self.switches, self.hosts = self.fabric.switches, self.fabric.hosts
        self.cables = list(self.fabric.cables())
        self.trunks = [
            cable for cable in self.cables if nodes[cable.a.guid].is_switch and nodes[cable.b.guid].is_switch
        ]
        self.host_cables = [
            self.fabric.cable((switch, port))
            for switch in self.switches
            for port, link in sorted(switch.links.items())
            if not nodes[link.peer_guid].is_switch
        ]
        """With the switch's port as `a`."""
        self.free_ports = [
            End(switch.guid, port)
            for switch in self.switches
            for port in range(1, switch.port_count + 1)
            if port not in switch.links
        ]

    def name(self, node: Node) -> str:
        plain = node.name and self._name_counts[node.name.strip()] == 1 and not node.name.startswith("0x")
        return node.name if plain else f"{node.guid:#018x}"

    def port(self, end: End) -> str:
        node = self.fabric.nodes[end.guid]
        text = f"{self.name(node)}:{end.port}"
        return f"{node.guid:#018x}:{end.port}" if text in self._name_counts else text


def draw_plan(targets: Targets, seed: int, max_smps: int | None, traffic: bool) -> Plan:
    return _Drawing(targets, seed).plan(max_smps, traffic)


class _Drawing:
    def __init__(self, targets: Targets, seed: int) -> None:
        self._targets, self._seed, self._random = targets, seed, Stream(seed, "hunt")
        self._taken: set[object] = set()
        """No two faults share a cable, a free port or a node, so that any subset of a plan can run."""
        self._duplicated: set[int] = set()

    def plan(self, max_smps: int | None, traffic: bool) -> Plan:
        random = self._random
        hardware: list[Callable[[], Fault | None]] = [
            self._cut, self._cut, self._flap, self._degrade, self._move, self._swap, self._crash, self._reboot,
            self._hang, self._add_host, self._duplicate_guid, self._restart_manager,
        ]  # fmt: skip
        packets: list[Callable[[], Fault | None]] = [self._impair, self._impair, self._lose_traps, self._hold]
        live = [kind for kind in hardware + packets if random.chance(0.5)] or hardware
        # One fault is always to the hardware, since a packet fault may meet no packet.
        faults = [next(fault for kind in random.shuffled(hardware) if (fault := kind()))]
        faults += [fault for _ in range(random.below(MAX_FAULTS)) if (fault := random.choice(live)())]
        timed = [self._timed(fault, may_wait=at > 0) for at, fault in enumerate(faults)]
        from_power_on, window = random.chance(0.3), random.choice(_WINDOWS)
        return Plan(self._seed, tuple(timed), from_power_on, max_smps or window, self._traffic() if traffic else None)

    def _timed(self, fault: Fault, may_wait: bool) -> Fault:
        random, trigger = self._random, None
        if may_wait and not fault.is_block and random.chance(0.7):
            smps = _SMPS_PER_CABLE * len(self._targets.cables) + 1
            by_count = call("until_smp", random.between(1, smps // random.choice((1, 2, 4)) + 1))
            trigger = random.choice((by_count, call("until_phase", random.choice(PHASES))))
        duration_s = random.choice(_DURATIONS_S[3:] if fault.is_block else _DURATIONS_S)
        lasts = fault.is_block or fault.end is not None
        delay_s = 0.0 if trigger or fault.is_block else random.choice(_DELAYS_S)
        return attrs.evolve(fault, trigger=trigger, delay_s=delay_s, duration_s=duration_s if lasts else 0.0)

    def _traffic(self) -> Call | None:
        """Between a few hosts, those that faults strike first. A duplicate GUID would be a second, equal receiver."""
        random, targets = self._random, self._targets
        cables = [cable for cable in random.shuffled(targets.host_cables) if cable.b.guid not in self._duplicated]
        cables.sort(key=lambda cable: self._taken.isdisjoint((cable.b.guid, cable.a.guid, min(cable.a, cable.b))))
        hosts = [targets.port(cable.b) for cable in cables[:_TALKING_HOSTS]]
        sizes = {"message_bytes": random.choice((0, 100, 5_000, 40_000)), "messages": random.between(1, 6)}
        return call("traffic", "all-to-all", hosts=hosts, **sizes) if len(hosts) > 1 else None

    def _take_cable(self, cables: Sequence[Cable]) -> Cable | None:
        if not cables or min((cable := self._random.choice(cables)).a, cable.b) in self._taken:
            return None
        self._taken.add(min(cable.a, cable.b))
        return cable

    def _any_cable(self) -> str | None:
        targets = self._targets
        cable = self._take_cable(targets.trunks if targets.trunks and self._random.chance(0.6) else targets.cables)
        return targets.port(cable.a) if cable else None

    def _take_free_port(self) -> str | None:
        free = self._targets.free_ports
        if not free or (end := self._random.choice(free)) in self._taken:
            return None
        self._taken.add(end)
        return self._targets.port(end)

    def _take_node(self, among: Sequence[Node] = ()) -> Node | None:
        targets = self._targets
        among = among or (targets.switches if self._random.chance(0.65) else targets.hosts) or targets.switches
        if not among or (node := self._random.choice(among)).guid in self._taken:
            return None
        self._taken.add(node.guid)
        return node

    def _perhaps(self, inverse: Call) -> Call | None:
        return inverse if self._random.chance(0.6) else None

    def _cut(self) -> Fault | None:
        cable = self._any_cable()
        return Fault(call("cut", cable), self._perhaps(call("restore", cable))) if cable else None

    def _flap(self) -> Fault | None:
        cable, (down_s, up_s) = self._any_cable(), self._random.sample(_DURATIONS_S[:7], 2)
        return Fault(call("flap", cable, down_s=down_s, up_s=up_s, times=self._random.between(1, 3))) if cable else None

    def _degrade(self) -> Fault | None:
        rates: list[dict[str, int | str]] = [{"width": 1}, {"speed": "SDR"}, {"speed": "FDR10"}]
        cable, rate = self._any_cable(), self._random.choice(rates)
        return Fault(Call("degrade", (cable,), rate), self._perhaps(call("restore", cable))) if cable else None

    def _move(self) -> Fault | None:
        cable, to = self._take_cable(self._targets.host_cables), self._take_free_port()
        if cable is None or to is None:
            return None
        plug = self._targets.port(cable.a)
        return Fault(call("move", plug, to), self._perhaps(call("move", to, plug)))

    def _swap(self) -> Fault | None:
        among = self._random.choice((self._targets.host_cables, self._targets.trunks))
        first, second = self._take_cable(among), self._take_cable(among)
        if first is None or second is None:
            return None
        swap = call("swap", self._targets.port(first.a), self._targets.port(second.a))
        return Fault(swap, swap if among is self._targets.trunks else self._perhaps(swap))

    def _crash(self) -> Fault | None:
        if (node := self._take_node()) is None:
            return None
        revive = call("revive", self._targets.name(node))
        own = node.guid == self._targets.manager.guid
        return Fault(call("crash", self._targets.name(node)), revive if own else self._perhaps(revive))

    def _reboot(self) -> Fault | None:
        node = self._take_node()
        return Fault(call("reboot", self._targets.name(node))) if node else None

    def _hang(self) -> Fault | None:
        if (node := self._take_node()) is None:
            return None
        return Fault(call("hang", self._targets.name(node)), call("resume", self._targets.name(node)))

    def _add_host(self) -> Fault | None:
        at, name = self._take_free_port(), f"added-host-{len(self._taken)}"
        return Fault(call("add_host", name, at=at), self._perhaps(call("remove", name))) if at else None

    def _duplicate_guid(self) -> Fault | None:
        among = self._random.choice((self._targets.hosts, self._targets.switches))
        node, like = self._take_node(among), self._take_node(among)
        if node is None or like is None or node.guid == self._targets.manager.guid:
            return None
        self._duplicated |= {node.guid, like.guid}
        name = self._targets.name(node)
        return Fault(call("duplicate_guid", name, like=self._targets.name(like)), call("restore_guid", name))

    def _restart_manager(self) -> Fault | None:
        if "manager" in self._taken:
            return None
        self._taken.add("manager")
        return Fault(call("stop_manager"), call("start_manager"))

    def _impair(self) -> Fault:
        random = self._random
        chances = {"loss": (0.02, 0.1, 0.3), "duplicate": (0.05, 0.5), "corrupt": (0.02, 0.1), "busy": (0.05, 0.3)}
        choices = chances | {"delay_s": (1e-4, 0.19, 0.21, 0.9), "jitter_s": (1e-5, 0.25, 1.0)}
        keywords: dict[str, object] = {
            name: random.choice(choices[name]) for name in random.sample(list(choices), random.between(1, 2))
        }
        scope = random.below(3)
        if scope == 0:
            keywords["attribute"] = random.choice(_ATTRIBUTES)
        elif scope == 1 and (cable := self._any_cable()):
            keywords |= {"cable": cable, "one_way": random.chance(0.5)}
        return Fault(Call("faults", (), keywords))

    def _lose_traps(self) -> Fault:
        return Fault(call("faults", loss=1.0, method="Trap"))

    def _hold(self) -> Fault:
        method = self._random.choice(("Get", "Set", "GetResp"))
        return Fault(call("hold", attribute=self._random.choice(_ATTRIBUTES[:-1]), method=method))
