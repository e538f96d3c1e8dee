"""Making a manager find the switches in a given order, by holding real replies back until their turn."""

import bisect
import functools
from collections.abc import Callable, Sequence

from emu.base.errors import UsageError
from emu.base.events import Event
from emu.base.text import first_few
from emu.formats.settings.switch_list import ListedSwitches
from emu.judge.managers import RunningManager
from emu.manager.discovery.walks import Walk
from emu.scenario.emulation import Emulation
from emu.scenario.orders.choosers import Guided, Planned, Replaying, Steering
from emu.scenario.orders.gate import Gate, Mark
from emu.scenario.orders.races import NOBODY, Race, Reply, race_of
from emu.scenario.orders.timings import OutOfWorkError, timing_of
from emu.scenario.setup import Setup

_MOST_WORK = 20_000_000
_NOT_AS_ASKED = (
    "the switches were not found in the order that was asked for: the fabric changed, a path grew too long,"
    " or the manager gave up on a reply that was lost"
)


def force_order(emulation: Emulation, guids: ListedSwitches) -> None:
    """Call this before the manager starts. A UsageError comes now, or from the run, if no timing is found."""
    race = race_for(emulation.setup, emulation.seed)
    if emulation.setup.launcher.traits.takes_options:
        _force_foreseen(emulation, race, guids)
    else:
        _force_unforeseen(emulation, race, guids)


def steer(emulation: Emulation, chooser: Steering, on_end: Callable[[list[Mark]], None]) -> None:
    """Put the first discovery in the chooser's hands. `on_end` takes the replies that the manager still waited for."""
    has_ended = False

    def note_end(manager: RunningManager) -> None:
        nonlocal has_ended
        has_ended |= manager.at == emulation.setup.manager_at
        if has_ended:
            gate.open()

    gate = Gate(emulation, chooser, lambda held: on_end([] if has_ended else held))
    emulation.managers.before_end.append(note_end)


def _force_foreseen(emulation: Emulation, race: Race, guids: Sequence[int]) -> None:
    chooser = Planned(race, timing_or_reason(race, guids))
    gate = None if chooser.is_done else Gate(emulation, chooser, lambda held: None)

    def hear(event: Event) -> None:
        if gate and (event.kind == "sweep_finished" or event.details.get("phase") == "addressing"):
            gate.open()
        if event.kind == "sweep_finished":
            emulation.journal.observers.remove(hear)
            if list(emulation.main_manager.report().found_from)[: len(guids)] != list(guids):
                emulation.setup.warnings.append(_NOT_AS_ASKED)

    emulation.journal.observers.append(hear)


def _force_unforeseen(emulation: Emulation, race: Race, guids: ListedSwitches) -> None:
    order = connected_order(race, guids)
    chooser = Replaying(race, guids.choices) if guids.choices else Guided(race, order)
    setup = emulation.setup
    is_disturbed = bool(setup.impairments["loss"] or setup.impairments["corrupt"])

    def hear(event: Event) -> None:
        nonlocal is_disturbed
        is_disturbed |= event.kind == "fault"

    def judge_order(held: list[Mark]) -> None:
        found = list(chooser.found)
        if found[: len(order)] == order:
            return
        if is_disturbed or not (held or chooser.is_done):
            setup.warnings.append(_NOT_AS_ASKED)
        else:
            cause = _why_not_steered(race, order, found, held, bool(guids.choices))
            emulation.kernel.raise_in(emulation.site.nursery, UsageError(f"{setup.launcher.name} {cause}"))

    emulation.journal.observers.append(hear)
    steer(emulation, chooser, judge_order)


def _why_not_steered(race: Race, order: list[int], found: list[int], held: list[Mark], has_choices: bool) -> str:
    place = next(at for at, switch in enumerate(order) if found[at : at + 1] != [switch])
    missed = f"did not find {race.switches[order[place]].label} in place {place + 1}"
    if has_choices:
        return f"{missed}: the order's `replies=` are those of another manager, seed or setting; try without them"
    senders = first_few(list(dict.fromkeys(race.fabric.nodes[mark.sender_guid].label for mark in held)))
    return (
        f"{missed}: it asked for nothing more until it had heard from {senders}; `emu study order --exhaustive`"
        " explores the orders that it can give"
    )


def race_for(setup: Setup, seed: int) -> Race:
    return race_of(setup.fabric, setup.manager_at, Walk(setup.settings.discovery, setup.settings.max_smps, seed))


def timing_or_reason(race: Race, guids: Sequence[int]) -> list[Reply]:
    """Raises a UsageError that says why no timing gives this order."""
    order = connected_order(race, guids)
    walk = f"the {race.walk.kind} walk with a window of {race.walk.window}"
    remedy = f"a window of {_wide_enough(race)} gives this order"
    try:
        if (replies := timing_of(race, order, _MOST_WORK)) is not None:
            return replies
        lengths = range(1, len(order) + 1)
        reached = bisect.bisect(lengths, False, key=lambda count: timing_of(race, order[:count], _MOST_WORK) is None)
        replies = timing_of(race, order[:reached], _MOST_WORK) or []
    except OutOfWorkError:
        raise UsageError(f"no timing was found for {walk}, though there were too many to try; {remedy}") from None
    if in_the_way := _in_the_way(race, replies):
        before, missed = (race.switches[at].label for at in order[reached - 1 : reached + 1])
        raise UsageError(
            f"no timing lets {walk} find {missed} in place {reached + 1}, after {before}: the window is full of"
            f" probes that find other switches first ({first_few(in_the_way)}); {remedy}"
        )
    return replies


def connected_order(race: Race, guids: Sequence[int]) -> list[int]:
    """In the race's numbers. Raises a UsageError if the cabling rules the order out, whatever the manager."""
    order = [race.numbers[guid] for guid in guids]
    manager, earlier, reachable = race.fabric.label(race.manager_at), set[int](), set(race.reachable)
    for switch in order:
        why = None
        if switch not in reachable:
            why = f"no cables lead there from the manager at {manager}"
        elif not earlier and switch != race.reachable[0]:
            why = f"the manager at {manager} always finds {race.switches[race.reachable[0]].label} first"
        elif earlier and earlier.isdisjoint(race.neighbours[switch]):
            neighbours = first_few([race.switches[peer].label for peer in race.neighbours[switch]])
            why = f"a switch is found through a neighbour, and none of its own ({neighbours}) comes before it"
        if why:
            raise UsageError(f"no timing finds {race.switches[switch].label} in place {len(earlier) + 1}: {why}")
        earlier.add(switch)
    return order


def _in_the_way(race: Race, replies: Sequence[Reply]) -> list[str]:
    """Empty if the rest lies too many hops away. The manager then looks for shorter paths, which is not raced."""
    state = functools.reduce(race.after, replies, race.start)
    while harmless := [reply for reply in state.awaited if race.finds(state, reply) == NOBODY]:
        state = race.after(state, harmless[0])
    return list(dict.fromkeys(race.switches[reply.beyond].label for reply in state.awaited))


def _wide_enough(race: Race) -> int:
    """With room for a reply over each cable between switches, no request has to wait for another."""
    return sum(peer != NOBODY for switch in race.reachable for peer in race.peers[switch].values()) // 2 + 1
