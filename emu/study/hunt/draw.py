"""Draws a plan of faults from a seed.

Most seeds get a random *mix* of faults. Each mix leaves out about half of the kinds of fault, so that the remaining
kinds coincide more often. But the sweep that heals one fault can also repair what the manager got wrong about another.
So some seeds, picked by the seed modulo a constant, get a plan of a special form:

- a *lone failure*: one Set is lost or refused, and no later fault causes a sweep.
- a *lone change*: a node or a manager comes or goes, and no link changes its state.
- a *lossy mix*: a mix with heavy packet loss from power-on.

A *block* is a fault that lasts for an `async with` block of the script, such as packet loss. A *sort* of request is
defined by `RequestCensus`.

Users and the manual name finds by their seeds. So the order in which random numbers are drawn here must not change.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import attrs

from emu.base.randomness import Stream
from emu.fabric.model import Node
from emu.launch.launcher import Traits
from emu.manager.sweep import PHASES
from emu.network.rules import Packet
from emu.scenario.config.options import OPTIONS
from emu.scenario.faults import draws
from emu.scenario.faults.calls import Call, Code, Fault, call
from emu.scenario.faults.draws import Picker, SentRequest, Targets
from emu.scenario.faults.kinds import KINDS
from emu.study.hunt.script import Plan
from emu.wire import mad
from emu.wire.attributes import ALL_INPUT_PORTS, ALL_OUTPUT_PORTS

_REQUEST_KINDS = ("lost-request", "refused-request")

# How long a fault lasts: from a fraction of a sweep, through the retries of one SMP, to past a periodic sweep.
_DURATIONS_S = (2e-6, 2e-5, 2e-4, 1e-3, 5e-3, 0.1, 0.3, 1.0, 3.0, 12.0)
_LONG_LIE_S = 250.0
"""A further duration for firmware that lies, which spans many periodic sweeps."""
_AFTER_THE_REST_S = 70.0
"""A delay by which the other faults of a mix have usually ended and been healed."""
_DELAYS_S = (0.0, 0.0, 0.0, 0.0, 1e-5, 1e-4, 3e-4, 1e-3, 0.2, 1.0)
_LATER_DELAYS_S = (0.5, 2.0, 6.0, 11.0, 30.0)
_WALL_CLOCK_BLOCKS_S = (1.0, 2.0)
_MOST_REQUESTS_OF_A_SORT = 256
_WINDOWS = (1, 2, 4, 4, 4, 16, 64)
"""Values for `max_smps`. Here and in `_DELAYS_S`, a value is repeated to be drawn more often."""
_SMPS_PER_CABLE = 12
"""A rough size of a sweep, for triggers that are to fire within one."""
_TALKING_HOSTS = 4
_LARGEST_TENANT = 6
_MOST_HOSTS_WITH_LMC = 4096
"""With up to 8 LIDs each, this many hosts leave room for the switches among the unicast LIDs."""
_FAULTS_AT_FIRST = 6
"""Faults beyond this number in a mix may be put off for seconds, so that a large mix does not strike all at once."""
_TRIES_FOR_EACH_FAULT = 4
_TIMES_THE_RESENDS = (1.5, 4, 15)
"""How long a request keeps failing, in multiples of `Rules.resends_s`."""
_LONE_FAILURES = (("refuse", True), ("loss", False), ("loss", True), ("refuse", False), ("busy", True))
"""How a lone Set fails, and whether it does so in the first sweep rather than in one that heals another fault."""
_FEWEST_SEEDS_PER_LONE_FAILURE = 3
_ROUTE_ATTRIBUTES = ("LinearForwardingTable", "ARInfo", "ARGroupTable", "ARLinearForwardingTable")
_SEEDS_PER_LONE_CHANGE = 24
_LONE_CHANGES = {3: "resume", 6: "takeover", 9: "handover"}
"""The lone change of a seed, by its remainder modulo a multiple of `_SEEDS_PER_LONE_CHANGE`."""
_SEEDS_PER_LOSSY_MIX = 6
_HEAVY_LOSSES = (0.2, 0.3, 0.4)
"""Shares of packets lost. A request then gets no reply to any of four sends between one time in 60 and one in 6."""
_LOSSY_S = 60.0
"""How long the loss lasts. A sweep with that many timeouts takes tens of seconds, and must get as far as routing."""


class _Draw(NamedTuple):
    faults: list[Fault]
    from_power_on: bool


@attrs.frozen
class Rules:
    """What all the plans of one hunt are drawn from."""

    targets: Targets
    traits: Traits
    kinds: tuple[str, ...]
    most_faults: int
    traffic: bool
    given: Mapping[str, Any]
    """The user's options, which no seed changes."""
    promises: tuple[str, ...] = ()

    @property
    def resends_s(self) -> float:
        """How long the manager goes on sending a request that gets no reply."""
        timeout_s, retries = (self.given.get(name, OPTIONS[name].default) for name in ("smp_timeout_s", "smp_retries"))
        return float(timeout_s * (retries + 1))


def draw_plan(rules: Rules, seed: int) -> Plan:
    random = Stream(seed, "hunt")
    pick = Picker(rules.targets, random, rules.traits)
    special = _lone_failure(rules, pick, seed) or _lone_change(rules, pick, seed) or _lossy_mix(rules, pick, seed)
    faults, from_power_on = special or _mix(rules, pick)
    options = _options(rules, random) | _priority(rules, faults) | _partitions(rules, seed, faults) | _lmc(rules, seed)
    traffic = _traffic(pick) if rules.traffic and not rules.traits.on_wall_clock else None
    return Plan(seed, tuple(faults), from_power_on, options, traffic, rules.traits.heals_within_s, rules.promises)


def _mix(rules: Rules, pick: Picker) -> _Draw:
    random = pick.random
    enabled = [name for name in rules.kinds if random.chance(0.5)] or list(rules.kinds)
    wanted = random.between(rules.most_faults // 3 or 1, rules.most_faults)
    # A fault on packets may meet no packet, so the first fault is of another kind, if there is any.
    sure = random.shuffled([name for name in rules.kinds if not KINDS[name].strikes_packets])
    faults: list[Fault] = []
    for _ in range(len(sure) + _TRIES_FOR_EACH_FAULT * wanted):
        kind = KINDS[sure.pop() if sure and not faults else random.choice(enabled)]
        if len(faults) < wanted and (fault := kind.drawn(pick)):
            faults.append(fault if kind.is_left_behind else _timed(rules, random, fault, len(faults)))
    is_aimed = any(fault.kind in ("busy-once", *_REQUEST_KINDS) for fault in faults)
    return _Draw(faults, from_power_on=random.chance(0.3) or (is_aimed and random.chance(0.6)))


def _lossy_mix(rules: Rules, pick: Picker, seed: int) -> _Draw | None:
    """For some seeds, a mix with heavy loss through several sweeps, so that the manager routes a partial view."""
    if seed % _SEEDS_PER_LOSSY_MIX != 4 or "impair" not in rules.kinds or rules.most_faults == 1:
        return None
    faults = _mix(rules, pick).faults
    duration_s = _WALL_CLOCK_BLOCKS_S[-1] if rules.traits.on_wall_clock else _LOSSY_S
    loss = Fault("impair", call("net.faults", loss=pick.random.choice(_HEAVY_LOSSES)), duration_s=duration_s)
    return _Draw([loss, *faults[: rules.most_faults - 1]], from_power_on=True)


def _lone_failure(rules: Rules, pick: Picker, seed: int) -> _Draw | None:
    """A plan in which one Set fails and no fault follows, or None if this seed is not for such a plan.

    Successive such seeds cycle through the attributes fastest, then through the sorts of Set of each attribute, and
    then through the ways of failing.
    """
    sets = [alike for alike in rules.targets.requests if alike[0].method == "Set"]
    attributes = sorted({alike[0].attribute for alike in sets})
    ways = [way for way in _LONE_FAILURES if _kind_of(way[0]) in rules.kinds]
    serial, remainder = divmod(seed, max(_FEWEST_SEEDS_PER_LONE_FAILURE, rules.most_faults // 2))
    if remainder != 2 or not sets or not ways:
        return None
    visits_to_attribute, attribute_index = divmod(serial, len(attributes))
    sorts = [alike for alike in sets if alike[0].attribute == attributes[attribute_index]]
    sorts.sort(key=lambda alike: -alike[0].earlier)  # last Sets first, as no later Set makes up for them
    visits_to_sort, sort_index = divmod(visits_to_attribute, len(sorts))
    effect, is_first_sweep = ways[(visits_to_sort + sort_index) % len(ways)]
    request = pick.random.choice(sorts[sort_index])
    match = draws.request_match(pick, request)
    faults: list[Fault] = []
    if rules.most_faults > 1 and request.attribute == "SLtoVLMappingTable":
        faults = [_wrong_lane_map(pick, request)]
        match = draws.request_match(pick, request._replace(earlier=request.earlier + 1))  # that scribble is a Set too
        is_first_sweep = True
    elif rules.most_faults > 1 and not is_first_sweep:
        faults, match = _cause_of_healing(rules, pick, request, match)
    duration_s = _WALL_CLOCK_BLOCKS_S[-1] if rules.traits.on_wall_clock else rules.resends_s * _TIMES_THE_RESENDS[-1]
    failure = Fault(_kind_of(effect), call("net.faults", **{effect: 1.0}, **match), duration_s=round(duration_s, 6))
    return _Draw([failure, *faults], from_power_on=is_first_sweep or not faults)


def _lone_change(rules: Rules, pick: Picker, seed: int) -> _Draw | None:
    """A plan whose last change leaves every link as it was, or None if this seed is not for such a plan.

    No link trap then causes a sweep that would heal the subnet by accident. A node that hung through the first sweep
    resumes, the master stops and leaves a standby, or a manager of higher priority starts.
    """
    remainder = seed % (_SEEDS_PER_LONE_CHANGE * max(1, rules.most_faults // _FAULTS_AT_FIRST))
    change = _LONE_CHANGES.get(remainder)
    outlasting_s = round(rules.resends_s * _TIMES_THE_RESENDS[1], 6)
    if change == "resume" and "hang" in rules.kinds and (hang := KINDS["hang"].drawn(pick)):
        return _Draw([attrs.evolve(hang, duration_s=outlasting_s)], from_power_on=True)
    if change in (None, "resume") or "second-manager" not in rules.kinds or not pick.spare_manager_ports:
        return None
    takes_over = change == "takeover" and "restart-manager" in rules.kinds and rules.most_faults > 1
    priority = {"priority": 0 if takes_over else 15} if rules.traits.takes_priority else {}
    start = call("net.start_manager", pick.targets.port(pick.spare_manager_ports.pop()), **priority)
    faults = [Fault("second-manager", start)]
    if takes_over:
        stop = call("net.stop_manager", pick.targets.port(pick.targets.manager))
        faults.append(Fault("restart-manager", stop, delay_s=outlasting_s))
    return _Draw(faults, from_power_on=False)


def _kind_of(effect: str) -> str:
    return "lost-request" if effect == "loss" else "refused-request"


def _wrong_lane_map(pick: Picker, request: SentRequest) -> Fault:
    """Spoil an SL-to-VL table, so that a Set of it matters. The table at power-on is often right already."""
    node = pick.targets.fabric.nodes[request.node_guid]
    at = pick.targets.own_port(node, min(node.links, default=1))
    lanes = Code("bytes([15]) * 16")
    return Fault("scribble", call("net.scribble", at, request.attribute, request.modifier, lanes=lanes))


def _cause_of_healing(
    rules: Rules, pick: Picker, request: SentRequest, match: dict[str, Any]
) -> tuple[list[Fault], dict[str, Any]]:
    """The faults (one or none) that make the manager send such a request again, and the keywords that match it."""
    is_about_routes = request.attribute in _ROUTE_ATTRIBUTES and pick.random.chance(0.5)
    if is_about_routes and "cut" in rules.kinds and (trunk := pick.cable_among(pick.targets.trunks)):
        end = pick.random.choice((trunk.a, trunk.b))
        switch = pick.targets.name(pick.targets.fabric.nodes[end.guid])
        cut = Fault("cut", call("net.cut", pick.targets.port(end)))
        return [cut], match | {"destination": switch, "where": call("one_request", 0)}
    if "reboot" in rules.kinds and request.node_guid not in pick.taken:
        return [Fault("reboot", call("net.reboot", match["destination"]))], match
    return [], match


def _timed(rules: Rules, random: Stream, fault: Fault, place: int) -> Fault:
    """Draw when the fault at this `place` of a mix begins, and how long it lasts."""
    is_block = KINDS[fault.kind].is_block
    trigger = None
    delay_s = 0.0
    if place and not is_block and random.chance(0.7) and not rules.traits.on_wall_clock:
        smps = _SMPS_PER_CABLE * len(rules.targets.cables) + 1
        trigger = call("net.until_smp", random.between(1, smps // random.choice((1, 2, 4)) + 1))
        if rules.traits.announces_phases and random.chance(0.5):
            trigger = call("net.until_phase", random.choice(PHASES))
    elif not is_block:
        delay_s = random.choice(_DELAYS_S)
    if not rules.traits.on_wall_clock:
        if fault.kind.startswith("scribble") and random.chance(0.5):
            delay_s = _AFTER_THE_REST_S  # or the sweeps for other faults would repair it by accident
        elif place >= _FAULTS_AT_FIRST and random.chance(0.5):
            delay_s = random.choice(_LATER_DELAYS_S)
    duration_s = random.choice(_durations_s(rules, fault.kind)) if is_block or fault.end is not None else 0.0
    return attrs.evolve(fault, trigger=trigger, delay_s=delay_s, duration_s=duration_s)


def _durations_s(rules: Rules, kind: str) -> tuple[float, ...]:
    if rules.traits.on_wall_clock:
        return _WALL_CLOCK_BLOCKS_S if KINDS[kind].is_block else _DURATIONS_S[:-2]
    if kind in _REQUEST_KINDS:
        return tuple(round(rules.resends_s * times, 6) for times in _TIMES_THE_RESENDS)
    if not KINDS[kind].is_block:
        return _DURATIONS_S
    return (*_DURATIONS_S[3:], _LONG_LIE_S) if kind.startswith("lie") else _DURATIONS_S[3:]


def _options(rules: Rules, random: Stream) -> dict[str, Any]:
    """Draw options of the run, as far as the manager follows them and the user has not set them."""
    drawn: dict[str, Any] = {}
    if rules.traits.takes_limits:
        drawn["max_smps"] = random.choice(_WINDOWS)
    if random.chance(0.2) and not rules.traits.on_wall_clock:
        drawn["link_training_s"] = random.choice((1e-4, 0.05, 2.0))
    if rules.traits.takes_options:
        if random.chance(0.2) and "discovery_order" not in rules.given:
            drawn["discovery"] = random.choice(("dfs", "random"))
        if random.chance(0.15):
            drawn["tables"] = Code('emu.route(FABRIC, "updn").tables')
        if random.chance(0.25) and rules.given.get("engine", "auto") == "auto":  # a named engine may need more
            drawn["max_lanes"] = random.choice((1, 2, 3))
    return {name: value for name, value in drawn.items() if rules.given.get(name) is None}


def _priority(rules: Rules, faults: list[Fault]) -> dict[str, int]:
    """Lower the manager's priority if it has a rival. The default is the highest, so it would never hand over."""
    has_rival = any(fault.kind == "second-manager" for fault in faults)
    return {"priority": 7} if has_rival and rules.traits.takes_limits and "priority" not in rules.given else {}


def _partitions(rules: Rules, seed: int, faults: list[Fault]) -> dict[str, Any]:
    """The lines of a partitions file: a default rule, and up to three tenants that may overlap."""
    random = Stream(seed, "hunt partitions")
    targets = rules.targets
    wanted = random.chance(0.25) or any(KINDS[fault.kind].needs_partitions for fault in faults)
    if not wanted or not rules.traits.takes_options or "partitions" in rules.given:
        return {}
    guids = [targets.fabric.nodes[cable.b.guid].address(cable.b.port).guid for cable in targets.host_cables]
    default = random.choice(("ALL=full", "ALL=full", "ALL=limited, SELF=full"))
    lines = [f"Default=0x7fff{', ipoib' if random.chance(0.7) else ''} : {default} ;"]
    for p_key in range(1, random.between(0, 3) + 1):
        chosen = random.sample(guids, min(len(guids), random.between(2, _LARGEST_TENANT)))
        members = ", ".join(f"{guid:#x}={random.choice(('full', 'full', 'limited'))}" for guid in chosen)
        flags = random.choice(("", ", ipoib", ", ipoib", ", ipoib, sl=1", ", indx0"))
        lines.append(f"tenant-{p_key}={p_key:#x}{flags} : {members} ;")
    return {"partitions": lines}


def _lmc(rules: Rules, seed: int) -> dict[str, int]:
    random = Stream(seed, "hunt LMC")
    fits = len(rules.targets.host_cables) <= _MOST_HOSTS_WITH_LMC
    if rules.traits.takes_options and fits and "lmc" not in rules.given and random.chance(0.25):
        return {"lmc": random.choice((1, 2, 2, 3))}
    return {}


def _traffic(pick: Picker) -> Call | None:
    """All-to-all among a few hosts, preferring hosts that faults strike. A host with a duplicate GUID is left out."""
    random = pick.random
    targets = pick.targets
    cables = [cable for cable in random.shuffled(targets.host_cables) if cable.b.guid not in pick.duplicated]
    cables.sort(key=lambda cable: pick.taken.isdisjoint((cable.b.guid, cable.a.guid, min(cable.a, cable.b))))
    hosts = [targets.port(cable.b) for cable in cables[:_TALKING_HOSTS]]
    sizes = {"message_bytes": random.choice((0, 100, 5_000, 40_000)), "messages": random.between(1, 6)}
    return call("net.traffic", "all-to-all", hosts=hosts, **sizes) if len(hosts) > 1 else None


class RequestCensus:
    """Notes which requests a manager sends in a run without faults, so that a fault aimed at one is sure to strike.

    Requests are grouped into *sorts*. Gets of one attribute are one sort. Sets are also told apart by their target (a
    host, a switch, or a switch's port 0), and by how many different Sets went to the same place before.
    """

    def __init__(self) -> None:
        self._data_by_target: dict[tuple[str, str, int, int], set[bytes]] = {}
        self._by_sort: dict[tuple[object, ...], list[SentRequest]] = {}

    @property
    def requests(self) -> list[list[SentRequest]]:
        """One list for each sort of request, such as the second Set of a host's PortInfo."""
        return [self._by_sort[sort] for sort in sorted(self._by_sort)]

    def note(self, packet: Packet) -> bool:
        """Give this as the `where=` of a watch. It sees every packet, and matches none."""
        node = packet.destination
        if packet.kind != "smp" or not mad.is_get_or_set(packet.data) or node is None:
            return False
        method = str(packet.method)
        attribute = str(packet.attribute)
        modifier = packet.modifier or 0
        sent = self._data_by_target.setdefault((method, attribute, node.guid, modifier), set())
        if packet.data[mad.SMP_DATA] in sent or attribute not in mad.ATTRIBUTE_NAMES.values():
            return False
        if _carries_traffic(node, attribute, modifier):
            is_port_0 = attribute == "PortInfo" and node.is_switch and not _port_in(modifier)
            details = () if method == "Get" else (node.is_switch, is_port_0, len(sent))
            alike = self._by_sort.setdefault((method, attribute, *details), [])
            if len(alike) < _MOST_REQUESTS_OF_A_SORT:
                alike.append(SentRequest(method, attribute, node.guid, modifier, len(sent)))
        sent.add(packet.data[mad.SMP_DATA])
        return False


def _port_in(modifier: int) -> int:
    return modifier & 0xFF


def _carries_traffic(node: Node, attribute: str, modifier: int) -> bool:
    """Whether a request is about a port that is in use. A failed request about an idle port does no harm."""
    port = _port_in(modifier)
    if node.is_switch and attribute == "PortInfo":
        return not port or port in node.links
    if node.is_switch and attribute == "SLtoVLMappingTable":
        in_port = _port_in(modifier >> 8)
        is_entered = bool(modifier & ALL_INPUT_PORTS) or (in_port in node.links and in_port != port)
        return is_entered and (bool(modifier & ALL_OUTPUT_PORTS) or port in node.links)
    return True
