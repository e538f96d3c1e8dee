"""Drawing a plan from a seed. Each seed turns some kinds of fault off, so that the others meet more often."""

from collections.abc import Mapping
from typing import Any

import attrs

from emu.base.randomness import Stream
from emu.launch.launcher import Traits
from emu.manager.sweep import PHASES
from emu.scenario.faults import draws
from emu.scenario.faults.calls import Call, Code, Fault, call
from emu.scenario.faults.kinds import KINDS
from emu.scenario.faults.picking import Picker, SentRequest, Targets
from emu.scenario.options import OPTIONS
from emu.study.hunt.plan import Plan

REQUEST_KINDS = ("lost-request", "refused-request")

# From inside one sweep, through the retries of one SMP, to past a periodic sweep.
_DURATIONS_S = (2e-6, 2e-5, 2e-4, 1e-3, 5e-3, 0.1, 0.3, 1.0, 3.0, 12.0)
_LONG_LIE_S = 250.0
_AFTER_THE_REST_S = 70.0
_DELAYS_S = (0.0, 0.0, 0.0, 0.0, 1e-5, 1e-4, 3e-4, 1e-3, 0.2, 1.0)
_LATER_DELAYS_S = (0.5, 2.0, 6.0, 11.0, 30.0)
_WALL_CLOCK_BLOCKS_S = (1.0, 2.0)
_WINDOWS = (1, 2, 4, 4, 4, 16, 64)
_SMPS_PER_CABLE = 12
_TALKING_HOSTS = 4
_LARGEST_TENANT = 6
_MOST_HOSTS_WITH_LMC = 4096
_FAULTS_AT_FIRST = 6
_TRIES_FOR_EACH_FAULT = 4
_TIMES_THE_RESENDS = (1.5, 4, 15)
"""How long one request fails, as a multiple of the time that its resends take."""
_LONE_FAILURES = (("refuse", True), ("loss", False), ("loss", True), ("refuse", False), ("busy", True))
"""How the Set fails, and whether that is in the first sweep or in a healing."""
_FEWEST_SEEDS_PER_LONE_FAILURE = 3
_OF_ROUTES = ("LinearForwardingTable", "ARInfo", "ARGroupTable", "ARLinearForwardingTable")
_SEEDS_PER_LONE_CHANGE = 24
_LONE_CHANGES = {3: "resume", 6: "takeover", 9: "handover"}
"""By the seed's place among those."""
_SEEDS_PER_LOSSY_MIX = 6
_HEAVY_LOSSES = (0.2, 0.3, 0.4)
"""At these rates, from one request in 60 to one in 6 fails all of four sends."""
_LOSSY_S = 60.0
"""A sweep that waits for so many timeouts takes tens of seconds, and it must get as far as routing."""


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
        timeout_s, retries = (self.given.get(name, OPTIONS[name].default) for name in ("smp_timeout_s", "smp_retries"))
        return float(timeout_s * (retries + 1))


def draw_plan(rules: Rules, seed: int) -> Plan:
    random = Stream(seed, "hunt")
    pick = Picker(rules.targets, random, rules.traits)
    special = _lone_failure(rules, pick, seed) or _lone_change(rules, pick, seed) or _lossy_mix(rules, pick, seed)
    faults, from_power_on = special or _mix(rules, pick)
    return Plan(
        seed,
        tuple(faults),
        from_power_on,
        _options(rules, random) | _priority(rules, faults) | _partitions(rules, seed, faults) | _lmc(rules, seed),
        _traffic(pick) if rules.traffic and not rules.traits.on_wall_clock else None,
        rules.traits.healing_s,
        rules.promises,
    )


def _mix(rules: Rules, pick: Picker) -> tuple[list[Fault], bool]:
    """The faults, and whether they start with the first sweep."""
    random = pick.random
    live = [name for name in rules.kinds if random.chance(0.5)] or list(rules.kinds)
    wanted = random.between(rules.most_faults // 3 or 1, rules.most_faults)
    # The first is one that is sure to strike, where there is such a kind.
    sure = random.shuffled([name for name in rules.kinds if not KINDS[name].strikes_packets])
    faults: list[Fault] = []
    for _ in range(len(sure) + _TRIES_FOR_EACH_FAULT * wanted):
        kind = KINDS[sure.pop() if sure and not faults else random.choice(live)]
        if len(faults) < wanted and (fault := kind.drawn(pick)):
            faults.append(fault if kind.is_left_behind else _timed(rules, random, fault, len(faults)))
    is_aimed = any(fault.kind in ("busy-once", *REQUEST_KINDS) for fault in faults)
    return faults, random.chance(0.3) or (is_aimed and random.chance(0.6))


def _lossy_mix(rules: Rules, pick: Picker, seed: int) -> tuple[list[Fault], bool] | None:
    """In some seeds heavy loss lasts through several sweeps, so that the manager routes on views with holes."""
    if seed % _SEEDS_PER_LOSSY_MIX != 4 or "impair" not in rules.kinds or rules.most_faults == 1:
        return None
    faults, _ = _mix(rules, pick)
    duration_s = _WALL_CLOCK_BLOCKS_S[-1] if rules.traits.on_wall_clock else _LOSSY_S
    loss = Fault("impair", call("net.faults", loss=pick.random.choice(_HEAVY_LOSSES)), duration_s=duration_s)
    return [loss, *faults[: rules.most_faults - 1]], True


def _lone_failure(rules: Rules, pick: Picker, seed: int) -> tuple[list[Fault], bool] | None:
    """In some seeds one Set fails and nothing follows, since a later sweep could hide the damage.

    These seeds take the attributes in turn, then the sorts of Set of each, then the ways of failing.
    """
    sets = [alike for alike in rules.targets.requests if alike[0].method == "Set"]
    attributes = sorted({alike[0].attribute for alike in sets})
    ways = [way for way in _LONE_FAILURES if _kind_of(way[0]) in rules.kinds]
    turn, rest = divmod(seed, max(_FEWEST_SEEDS_PER_LONE_FAILURE, rules.most_faults // 2))
    if rest != 2 or not sets or not ways:
        return None
    visit, at = divmod(turn, len(attributes))
    sorts = [alike for alike in sets if alike[0].attribute == attributes[at]]
    sorts.sort(key=lambda alike: -alike[0].earlier)  # nothing makes up for the last write to a place
    lap, place = divmod(visit, len(sorts))
    effect, is_first_sweep = ways[(lap + place) % len(ways)]
    request = pick.random.choice(sorts[place])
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
    return [failure, *faults], is_first_sweep or not faults


def _lone_change(rules: Rules, pick: Picker, seed: int) -> tuple[list[Fault], bool] | None:
    """In some seeds the last change moves no link, so that no sweep for another fault can heal it by the way.

    A node that hung through the first sweep resumes, the master stops and leaves a standby, or a better manager starts.
    """
    turn = seed % (_SEEDS_PER_LONE_CHANGE * max(1, rules.most_faults // _FAULTS_AT_FIRST))
    change = _LONE_CHANGES.get(turn)
    outlasting_s = round(rules.resends_s * _TIMES_THE_RESENDS[1], 6)
    if change == "resume" and "hang" in rules.kinds and (hang := KINDS["hang"].drawn(pick)):
        return [attrs.evolve(hang, duration_s=outlasting_s)], True
    if change in (None, "resume") or "second-manager" not in rules.kinds or not pick.spare_manager_ports:
        return None
    takes_over = change == "takeover" and "restart-manager" in rules.kinds and rules.most_faults > 1
    priority = {"priority": 0 if takes_over else 15} if rules.traits.takes_priority else {}
    start = call("net.start_manager", pick.targets.port(pick.spare_manager_ports.pop()), **priority)
    stop = Fault("restart-manager", call("net.stop_manager", pick.targets.port(pick.targets.manager)))
    return [Fault("second-manager", start), *[attrs.evolve(stop, delay_s=outlasting_s)] * takes_over], False


def _kind_of(effect: str) -> str:
    return "lost-request" if effect == "loss" else "refused-request"


def _wrong_lane_map(pick: Picker, request: SentRequest) -> Fault:
    """The map that the manager is about to write must matter, and those at power-on are often right already."""
    node = pick.targets.fabric.nodes[request.node_guid]
    at = pick.targets.own_port(node, min(node.links, default=1))
    lanes = Code("bytes([15]) * 16")
    return Fault("scribble", call("net.scribble", at, request.attribute, request.modifier, lanes=lanes))


def _cause_of_healing(
    rules: Rules, pick: Picker, request: SentRequest, match: dict[str, Any]
) -> tuple[list[Fault], dict[str, Any]]:
    """A fault after which the manager sends such a request again, and what will match it then."""
    is_about_routes = request.attribute in _OF_ROUTES and pick.random.chance(0.5)
    if is_about_routes and "cut" in rules.kinds and (trunk := pick.cable_among(pick.targets.trunks)):
        end = pick.random.choice((trunk.a, trunk.b))
        switch = pick.targets.name(pick.targets.fabric.nodes[end.guid])
        cut = Fault("cut", call("net.cut", pick.targets.port(end)))
        return [cut], match | {"destination": switch, "where": call("one_request", 0)}
    if "reboot" in rules.kinds and request.node_guid not in pick.taken:
        return [Fault("reboot", call("net.reboot", match["destination"]))], match
    return [], match


def _timed(rules: Rules, random: Stream, fault: Fault, place: int) -> Fault:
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
    durations_s = _DURATIONS_S[3:] + (_LONG_LIE_S,) * (fault.kind.startswith("lie")) if is_block else _DURATIONS_S
    if fault.kind in REQUEST_KINDS:
        durations_s = tuple(round(rules.resends_s * times, 6) for times in _TIMES_THE_RESENDS)
    if rules.traits.on_wall_clock:
        durations_s = _WALL_CLOCK_BLOCKS_S if is_block else _DURATIONS_S[:-2]
    elif fault.kind.startswith("scribble") and random.chance(0.5):
        delay_s = _AFTER_THE_REST_S  # else the sweeps for other faults would mend it by the way
    elif place >= _FAULTS_AT_FIRST and random.chance(0.5):
        delay_s = random.choice(_LATER_DELAYS_S)
    duration_s = random.choice(durations_s) if is_block or fault.end is not None else 0.0
    return attrs.evolve(fault, trigger=trigger, delay_s=delay_s, duration_s=duration_s)


def _options(rules: Rules, random: Stream) -> dict[str, Any]:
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
    """The default is the highest, and then no second manager would be handed the subnet."""
    has_rival = any(fault.kind == "second-manager" for fault in faults)
    return {"priority": 7} if has_rival and rules.traits.takes_limits and "priority" not in rules.given else {}


def _partitions(rules: Rules, seed: int, faults: list[Fault]) -> dict[str, Any]:
    """The lines of a partitions file: a default rule, and up to three tenants that may overlap."""
    random, targets = Stream(seed, "hunt partitions"), rules.targets
    wanted = random.chance(0.25) or any(KINDS[fault.kind].needs_partitions for fault in faults)
    if not wanted or not rules.traits.takes_options or "partitions" in rules.given:
        return {}
    guids = [targets.fabric.nodes[cable.b.guid].address(cable.b.port).guid for cable in targets.host_cables]
    default = random.choice(("ALL=full", "ALL=full", "ALL=limited, SELF=full"))
    lines = [f"Default=0x7fff{', ipoib' * random.chance(0.7)} : {default} ;"]
    for key in range(1, random.between(0, 3) + 1):
        chosen = random.sample(guids, min(len(guids), random.between(2, _LARGEST_TENANT)))
        members = ", ".join(f"{guid:#x}={random.choice(('full', 'full', 'limited'))}" for guid in chosen)
        flags = random.choice(("", ", ipoib", ", ipoib", ", ipoib, sl=1", ", indx0"))
        lines.append(f"tenant-{key}={key:#x}{flags} : {members} ;")
    return {"partitions": lines}


def _lmc(rules: Rules, seed: int) -> dict[str, int]:
    random, fits = Stream(seed, "hunt LMC"), len(rules.targets.host_cables) <= _MOST_HOSTS_WITH_LMC
    if rules.traits.takes_options and fits and "lmc" not in rules.given and random.chance(0.25):
        return {"lmc": random.choice((1, 2, 2, 3))}
    return {}


def _traffic(pick: Picker) -> Call | None:
    """Between a few hosts, those that faults strike first. A duplicate GUID would be a second, equal receiver."""
    random, targets = pick.random, pick.targets
    cables = [cable for cable in random.shuffled(targets.host_cables) if cable.b.guid not in pick.duplicated]
    cables.sort(key=lambda cable: pick.taken.isdisjoint((cable.b.guid, cable.a.guid, min(cable.a, cable.b))))
    hosts = [targets.port(cable.b) for cable in cables[:_TALKING_HOSTS]]
    sizes = {"message_bytes": random.choice((0, 100, 5_000, 40_000)), "messages": random.between(1, 6)}
    return call("net.traffic", "all-to-all", hosts=hosts, **sizes) if len(hosts) > 1 else None
