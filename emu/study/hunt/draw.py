"""Drawing a plan from a seed. Each seed turns some kinds of fault off, so that the others meet more often."""

import enum
from collections.abc import Mapping
from typing import Any

import attrs

from emu.base.randomness import Stream
from emu.manager.sweep import PHASES
from emu.study.hunt.faults import KINDS, Picker
from emu.study.hunt.plan import Call, Code, Fault, Plan, call
from emu.study.hunt.targets import Targets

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
_HEALING_S = 240.0
"""What emu's manager promises."""
_HEALING_OF_OTHERS_S = 25.0


class Quarry(enum.Enum):
    """Whose manager is hunted."""

    EMU = enum.auto()
    FUNCTION = enum.auto()
    PROGRAM = enum.auto()
    """It runs outside the emulation, on the wall clock."""


@attrs.frozen
class Rules:
    """What all the plans of one hunt are drawn from."""

    targets: Targets
    quarry: Quarry
    kinds: tuple[str, ...]
    most_faults: int
    traffic: bool
    given: Mapping[str, Any]
    """The user's options, which no seed changes."""


def usual_kinds(quarry: Quarry) -> tuple[str, ...]:
    return tuple(name for name, kind in KINDS.items() if kind.fair_to_all or quarry is Quarry.EMU)


def draw_plan(rules: Rules, seed: int) -> Plan:
    random = Stream(seed, "hunt")
    pick = Picker(rules.targets, random, spare_manager=rules.quarry is not Quarry.EMU)
    live = [name for name in rules.kinds if random.chance(0.5)] or list(rules.kinds)
    wanted = random.between(rules.most_faults // 3 or 1, rules.most_faults)
    # The first is one that is sure to strike, where there is such a kind.
    sure = random.shuffled([name for name in rules.kinds if KINDS[name].always_strikes])
    faults: list[Fault] = []
    for _ in range(len(sure) + _TRIES_FOR_EACH_FAULT * wanted):
        name = sure.pop() if sure and not faults else random.choice(live)
        if len(faults) < wanted and (fault := KINDS[name].draw(pick)):
            faults.append(_timed(rules, random, attrs.evolve(fault, kind=name), len(faults)))
    from_power_on = random.chance(0.3) or (any(fault.kind == "busy-once" for fault in faults) and random.chance(0.6))
    return Plan(
        seed,
        tuple(faults),
        from_power_on,
        _options(rules, random) | _partitions(rules, seed, faults) | _lmc(rules, seed),
        _traffic(pick) if rules.traffic and rules.quarry is Quarry.EMU else None,
        {Quarry.EMU: _HEALING_S, Quarry.FUNCTION: _HEALING_OF_OTHERS_S, Quarry.PROGRAM: 0.0}[rules.quarry],
    )


def _timed(rules: Rules, random: Stream, fault: Fault, place: int) -> Fault:
    trigger, delay_s = None, 0.0
    if place and not fault.is_block and random.chance(0.7) and rules.quarry is not Quarry.PROGRAM:
        smps = _SMPS_PER_CABLE * len(rules.targets.cables) + 1
        trigger = call("until_smp", random.between(1, smps // random.choice((1, 2, 4)) + 1))
        if rules.quarry is Quarry.EMU and random.chance(0.5):
            trigger = call("until_phase", random.choice(PHASES))
    elif not fault.is_block:
        delay_s = random.choice(_DELAYS_S)
    durations_s = _DURATIONS_S[3:] + (_LONG_LIE_S,) * (fault.kind.startswith("lie")) if fault.is_block else _DURATIONS_S
    if rules.quarry is Quarry.PROGRAM:
        durations_s = _WALL_CLOCK_BLOCKS_S if fault.is_block else _DURATIONS_S[:-2]
    elif fault.kind.startswith("scribble") and random.chance(0.5):
        delay_s = _AFTER_THE_REST_S  # else the sweeps for other faults would mend it by the way
    elif place >= _FAULTS_AT_FIRST and random.chance(0.5):
        delay_s = random.choice(_LATER_DELAYS_S)
    duration_s = random.choice(durations_s) if fault.is_block or fault.end is not None else 0.0
    return attrs.evolve(fault, trigger=trigger, delay_s=delay_s, duration_s=duration_s)


def _options(rules: Rules, random: Stream) -> dict[str, Any]:
    drawn: dict[str, Any] = {}
    if rules.quarry is not Quarry.PROGRAM:
        drawn["max_smps"] = random.choice(_WINDOWS)
    if rules.quarry is Quarry.EMU:
        if random.chance(0.2):
            drawn["link_training_s"] = random.choice((1e-4, 0.05, 2.0))
        if random.chance(0.2) and "discovery_order" not in rules.given:
            drawn["discovery"] = random.choice(("dfs", "random"))
        if random.chance(0.15):
            drawn["tables"] = Code('emu.route(FABRIC, "updn").tables')
        if random.chance(0.25) and rules.given.get("engine", "auto") == "auto":  # a named engine may need more
            drawn["max_lanes"] = random.choice((1, 2, 3))
    return {name: value for name, value in drawn.items() if rules.given.get(name) is None}


def _partitions(rules: Rules, seed: int, faults: list[Fault]) -> dict[str, Any]:
    """The lines of a partitions file: a default rule, and up to three tenants that may overlap."""
    random, targets = Stream(seed, "hunt partitions"), rules.targets
    wanted = random.chance(0.25) or any(KINDS[fault.kind].needs_partitions for fault in faults)
    if not wanted or rules.quarry is not Quarry.EMU or "partitions" in rules.given:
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
    if rules.quarry is Quarry.EMU and fits and "lmc" not in rules.given and random.chance(0.25):
        return {"lmc": random.choice((1, 2, 2, 3))}
    return {}


def _traffic(pick: Picker) -> Call | None:
    """Between a few hosts, those that faults strike first. A duplicate GUID would be a second, equal receiver."""
    random, targets = pick.random, pick.targets
    cables = [cable for cable in random.shuffled(targets.host_cables) if cable.b.guid not in pick.duplicated]
    cables.sort(key=lambda cable: pick.taken.isdisjoint((cable.b.guid, cable.a.guid, min(cable.a, cable.b))))
    hosts = [targets.port(cable.b) for cable in cables[:_TALKING_HOSTS]]
    sizes = {"message_bytes": random.choice((0, 100, 5_000, 40_000)), "messages": random.between(1, 6)}
    return call("traffic", "all-to-all", hosts=hosts, **sizes) if len(hosts) > 1 else None
