"""The forwarding loops and credit loops that half-programmed tables hold while one routing replaces another.

State 0 is the tables before the first write, and state n is the tables after the n-th LFT block has landed. There are
far too many states to check one by one. So they are cut into spans in which no entry changes twice, and every state of
a span is then a mixture of the span's first and last. If a packet that may follow either of those two at each switch
meets no cycle, no state of the span has one, and that settles most spans. Any other span is halved, until a single
state is left. Only the LIDs whose entries change are followed more than once.

After a small change, `rules_out_loops` usually avoids this search, by building on a check of the last state.
"""

import bisect
import functools
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, Literal, NamedTuple

import attrs
import numpy as np

from emu.base.limits import MAX_UNICAST_LID, NO_ROUTE
from emu.fabric.model import End, Fabric
from emu.fabric.tables import ServiceLevels, Tables
from emu.verify.cdg import DependencyGraph, find_cycle, trimmed
from emu.verify.checker import Checker
from emu.verify.forwarding import Entries, Flows, Forwarding, Routes, TableView, batches
from emu.verify.lanes import Lanes
from emu.verify.paths import MAX_PATH_HOPS
from emu.verify.wiring import NOWHERE, SLOTS_PER_SWITCH, Flags, Indices, Targets, Wiring, distinct, every_lid, ragged

MOST_LOOPS = 16
"""How many forwarding loops are reported. Those that last longest are kept."""
_MOST_CHANGED_SHARE = 0.02
"""If a larger share of all entries changes, following them all is quicker than retracing the changes."""


class Write(NamedTuple):
    """An LFT block that has landed in a switch."""

    time_ns: int
    guid: int
    first_lid: int
    ports: bytes
    former_ports: bytes


class Span(NamedTuple):
    """The states from `first` to `last`, inclusive."""

    first: int
    last: int

    def halves(self, changes: Indices) -> tuple["Span", "Span"]:
        """Split at the median of `changes`, the states in which some entry changes."""
        states = distinct(changes)
        middle = int(states[len(states) // 2])
        return Span(self.first, middle - 1), Span(middle, self.last)


class Changes(NamedTuple):
    """LFT entries that took a new port, each with the first state that has it.

    They are sorted by LID, then by state.
    """

    lid: Indices
    switch: Indices
    port: Indices
    state: Indices

    def select(self, which: Indices | slice) -> "Changes":
        return Changes(*(each[which] for each in self))


class History:
    """The LFTs in every state, kept as the first state and the entries that each write changes."""

    def __init__(self, wiring: Wiring, before: Tables, writes: Sequence[Write]) -> None:
        self.writes = writes
        self._before = TableView(wiring, before)
        rows = wiring.switch_numbers
        by_write = np.array(
            [(len(each.ports), rows.get(each.guid, NOWHERE), each.first_lid) for each in writes], np.intp
        )
        sizes, switches, first_lids = by_write.T
        ports = np.frombuffer(b"".join(write.ports for write in writes), np.uint8)
        changed = np.flatnonzero(ports != np.frombuffer(b"".join(write.former_ports for write in writes), np.uint8))
        write = sizes.cumsum().searchsorted(changed, "right")
        lid = changed + (first_lids - sizes.cumsum() + sizes).take(write)
        changes = Changes(lid, switches.take(write), ports.take(changed).astype(np.intp), write + 1)
        changes = changes.select(np.flatnonzero((changes.switch != NOWHERE) & (lid > 0)))
        self.changes = changes.select(changes.lid.argsort(kind="stable"))
        self.lids = distinct(changes.lid)
        """The LIDs for which some entry changes."""
        self.spans = _spans(changes, len(writes))
        """All the states from 1, in spans within which no entry changes twice."""

    def at(self, state: int, lids: Indices) -> Entries:
        """The entries in one state, by [switch, index in `lids`]. `lids` must be in order."""
        entries = self._before.entries(lids)
        changes = self.of(lids, Span(0, state))
        entries[changes.switch, lids.searchsorted(changes.lid)] = (
            changes.port
        )  # of several changes to an entry, the last wins
        return entries.take(lids.searchsorted(lids), axis=1) if (lids[1:] == lids[:-1]).any() else entries

    def ports(self, switches: Indices, lids: Indices, states: Indices) -> Indices:
        """The entry of `switches[i]` for `lids[i]` in `states[i]`, for each i."""
        keys, written = self._by_entry
        entries = self._key(switches, lids)
        last = keys.searchsorted(entries + states, "right") - 1
        return np.where(keys.take(last) >= entries, written.take(last), self._before.ports(switches, lids))

    @functools.cached_property
    def _by_entry(self) -> tuple[Indices, Indices]:
        """The changes in order of switch, LID and state, as keys and as ports. A sentinel with key -1 comes first."""
        keys = np.append(self._key(self.changes.switch, self.changes.lid) + self.changes.state, -1)
        order = keys.argsort()
        return keys.take(order), np.append(self.changes.port, 0).take(order)

    def _key(self, switches: Indices, lids: Indices) -> Indices:
        return (switches * (MAX_UNICAST_LID + 1) + lids) * (len(self.writes) + 1)

    def of(self, lids: Indices, span: Span) -> Changes:
        """The changes to these LIDs, which must be in order, after the first state of a span and up to its last."""
        bounds = self.changes.lid.searchsorted([lids[0], lids[-1] + 1]) if len(lids) else (0, 0)
        near = self.changes.select(slice(*bounds))
        within = (span.first < near.state) & (near.state <= span.last)
        return near.select(np.flatnonzero(within & (lids[lids.searchsorted(near.lid)] == near.lid)))

    def time_ns(self, state: int) -> int:
        """When a state began. For the state after the last, this is the time of the last write."""
        return self.writes[min(max(state, 1), len(self.writes)) - 1].time_ns


@attrs.frozen(kw_only=True)
class TransientLoop:
    """A loop that the tables held for a while, as they were being written."""

    kind: Literal["forwarding", "credit"]
    lid: int | None
    """The LID that loops. For a credit loop it is a LID whose new entry closed it, or None if no entry did."""
    switches: tuple[str, ...]
    """In the order in which packets pass them."""
    started_ns: int
    duration_ns: int
    """It lasts until the write that ended it, or else until the last write. It is 0 for a change of SLs."""

    def to_json(self) -> dict[str, Any]:
        return {**attrs.asdict(self), "switches": list(self.switches)}


def transient_loops(
    fabric: Fabric,
    before: Tables,
    writes: Sequence[Write],
    inactive: Collection[End] = (),
    final: Checker | None = None,
) -> list[TransientLoop]:
    """The forwarding loops, from any switch, of the LIDs whose entries change, and then the first credit loop.

    `fabric` is the cabling meanwhile. Hosts keep the LIDs and SLs of `before` until the last write has landed, and a
    host port that has no LID there takes no part in the traffic. `final` is a check of the last state, if one has run.
    """
    if not writes:
        return []
    wiring = final.wiring if final else Wiring(fabric, inactive)
    history = History(wiring, before, writes)
    if final is not None and not _holds_throughout(final, before):
        final = None
    if final is not None and rules_out_loops(final, history):
        return []
    loops = [loop for lid in _suspects(wiring, history) for loop in _forwarding_loops(wiring, history, lid)]
    credit_loop = _CreditLoopSearch(wiring, history, before).first_loop(final)
    loops.sort(key=lambda loop: (-loop.duration_ns, loop.started_ns))
    return loops[:MOST_LOOPS] + ([credit_loop] if credit_loop else [])


def loop_between_levels(
    fabric: Fabric, tables: Tables, former: ServiceLevels, inactive: Collection[End], now_ns: int
) -> TransientLoop | None:
    """A credit loop that can close while some hosts use the `former` SLs, and others already those of `tables`.

    A port that has no row of SLs is taken to carry nothing, as it has only just joined the subnet.
    """
    wiring = Wiring(fabric, inactive)
    entries = TableView(wiring, tables).entries
    hosts, targets = wiring.every_host_lid(tables)
    edges = []
    for each in (attrs.evolve(tables, service_levels=former), tables):
        listed = each.service_levels.rows if each.service_levels else {}
        present = np.array([guid in listed and guid in tables.lids for guid in wiring.host_guids], bool)
        edges.append(_edges_to(targets.select(present[hosts]), wiring, Lanes(wiring, each, present), entries))
    if (cycle := find_cycle(*np.hstack(edges))) is None:
        return None
    switches = wiring.channel_switch[np.array(cycle) % wiring.channel_count].tolist()
    return TransientLoop(kind="credit", lid=None, switches=_labels(wiring, switches), started_ns=now_ns, duration_ns=0)


def rules_out_loops(final: Checker, history: History) -> bool:
    """A quick proof that no state held a loop; False if in doubt. Hosts must have kept to VL0, and kept their LIDs.

    Undo the writes one by one, from the last state. Undoing a write changes only the paths that pass an entry which it
    changed. So all states together have only these turns beyond the last state's: the turns into each such entry, and
    the turns of the path that led on from the entry just before the write.
    """
    wiring = final.wiring
    verdict = final.verdict
    changes = history.changes
    if verdict.failures or verdict.looping_entries or verdict.credit_loop:
        return False
    if len(changes.lid) > _MOST_CHANGED_SHARE * final.tables.ports.size:
        return False
    owners, lids = every_lid(wiring.all_lids(final.tables.lids), wiring.lid_counts(final.tables.lmcs))
    # The entries for a LID that no port has were not checked, but cannot loop once they are all gone.
    unheld = history.lids[~np.isin(history.lids, lids)]
    if (history.at(len(history.writes), unheld) != NO_ROUTE).any():
        return False
    added = _former_turns(wiring, history, np.isin(changes.lid, lids[owners < len(wiring.hosts)]))
    if added is None:
        return False
    depths = final.flows.dependencies.depths()
    if depths is not None and (depths.take(added[0]) < depths.take(added[1])).all():
        return True
    return find_cycle(*np.hstack([final.flows.dependencies.edges(), added])) is None


def _spans(changes: Changes, last: int) -> list[Span]:
    """Cut the states from 1 to `last` into spans within which no entry changes twice."""
    lid, switch, _, state = changes.select(np.lexsort((changes.state, changes.switch, changes.lid)))
    again = np.flatnonzero((lid[1:] == lid[:-1]) & (switch[1:] == switch[:-1]))
    starts = [1]
    for later, earlier in sorted(set(zip(state[again + 1].tolist(), state[again].tolist(), strict=True))):
        if earlier > starts[-1]:
            starts.append(later)
    return [Span(first, following - 1) for first, following in zip(starts, [*starts[1:], last + 1], strict=True)]


def _holds_throughout(final: Checker, before: Tables) -> bool:
    """Whether `final` also holds for the traffic during the writes: hosts had the same LIDs, and all used VL0."""
    has_same_hosts = final.hosts.lid.all() and final.tables.lids.items() <= before.lids.items()
    is_plain = final.lanes.plain and not before.sl_to_vl and before.service_levels is None
    return bool(has_same_hosts and is_plain and final.tables.lmcs == before.lmcs)


def _former_turns(wiring: Wiring, history: History, to_host: Flags) -> Indices | None:
    """The turns into and on from each changed entry, just before it changed. None if some such path did not end.

    `to_host` flags the changes whose LID is a host's. Only those carry data, and so give turns.
    """
    changes = history.changes

    def channels_from(switches: Indices, change: Indices) -> Indices:
        """The channel by which each switch sent on the LID of a change, just before that change."""
        ports = history.ports(switches, changes.lid.take(change), changes.state.take(change) - 1)
        channels: Indices = wiring.slot_channel.take(switches * SLOTS_PER_SWITCH + ports)
        return channels

    first = channels_from(changes.switch, np.arange(len(changes.lid)))
    change = np.flatnonzero(first != NOWHERE)
    # Ask each neighbour of a changed switch whether it sent the LID there.
    switches = changes.switch.take(change)
    place, outward = ragged(wiring.first_channels[switches], np.diff(wiring.first_channels)[switches])
    beside = change.take(place)
    into = channels_from(wiring.channel_peer.take(outward), beside)
    leads_there = (into != NOWHERE) & (wiring.channel_peer.take(into) == changes.switch.take(beside))
    turns = [np.stack([into, first.take(beside)])[:, leads_there & to_host.take(beside)]]
    channel = first.take(change)
    while len(change):
        if len(turns) > MAX_PATH_HOPS:
            return None
        onward = channels_from(wiring.channel_peer.take(channel), change)
        moving = onward != NOWHERE
        turns.append(np.stack([channel, onward])[:, moving & to_host.take(change)])
        change, channel = change[moving], onward[moving]
    return np.hstack(turns)


def _transient_loop(
    wiring: Wiring, history: History, switches: Sequence[int], states: Span, **what: Any
) -> TransientLoop:
    started_ns = history.time_ns(states.first)
    duration_ns = history.time_ns(states.last + 1) - started_ns
    return TransientLoop(switches=_labels(wiring, switches), started_ns=started_ns, duration_ns=duration_ns, **what)


def _labels(wiring: Wiring, switches: Sequence[int]) -> tuple[str, ...]:
    return tuple(wiring.fabric.nodes[wiring.switch_guids[switch]].label for switch in switches)


def _suspects(wiring: Wiring, history: History) -> Iterator[int]:
    """The LIDs that may have a forwarding loop in some state."""
    for batch in batches(len(history.lids), wiring.switch_count):
        lids = history.lids[batch]
        ends = ([Forwarding(wiring, history.at(state, lids)) for state in span] for span in history.spans)
        yield from lids[np.any([_may_loop(*steps) for steps in ends], axis=0)].tolist()


def _forwarding_loops(wiring: Wiring, history: History, lid: int) -> Iterator[TransientLoop]:
    """Replay one LID's changes. A change ends the loop through its switch, and may close another."""
    lids = np.array([lid])
    last = len(history.writes)
    step = Forwarding(wiring, history.at(1, lids))
    ahead: list[int] = np.where(step.leads_on, step.successor, NOWHERE).tolist()
    since: dict[tuple[int, ...], int] = {}
    """Each loop that is open, as its switches, with the state in which it began."""

    def look_from(switch: int, state: int) -> None:
        path = {switch: None}
        while (at := ahead[next(reversed(path))]) != NOWHERE and at not in path:
            path[at] = None
        if at == switch and not any(switch in cycle for cycle in since):
            since[tuple(path)] = state

    for switch in range(wiring.switch_count):
        look_from(switch, 1)
    changes = history.of(lids, Span(1, last))
    for switch, port, state in zip(*(each.tolist() for each in changes[1:]), strict=True):
        for cycle in [cycle for cycle in since if switch in cycle]:
            yield _transient_loop(wiring, history, cycle, Span(since.pop(cycle), state - 1), kind="forwarding", lid=lid)
        slot = switch * SLOTS_PER_SWITCH + port
        ahead[switch] = NOWHERE if wiring.slot_channel[slot] == NOWHERE else int(wiring.slot_peer[slot])
        look_from(switch, state)
    for cycle, state in since.items():
        yield _transient_loop(wiring, history, cycle, Span(state, last), kind="forwarding", lid=lid)


def _may_loop(first: Forwarding, last: Forwarding) -> Flags:
    """The columns in which a packet that may follow either entry at each switch can go on for ever."""
    endless = first.leads_on | last.leads_on
    count = -1
    while count != (count := int(np.count_nonzero(endless))):
        endless = (first.leads_on & endless.take(first.successor)) | (last.leads_on & endless.take(last.successor))
    return np.asarray(endless.reshape(-1, first.width).any(axis=0))


class _CreditLoopSearch:
    """Finds the first state with a credit loop. Sets of CDG edges are arrays of two rows, the tails and the heads."""

    def __init__(self, wiring: Wiring, history: History, before: Tables) -> None:
        self._wiring = wiring
        self._history = history
        present = np.array([guid in before.lids for guid in wiring.host_guids], bool)
        self._lanes = Lanes(wiring, before, present)
        hosts, targets = wiring.every_host_lid(before)
        targets = targets.select(present[hosts])
        targets = targets.select(targets.lid.argsort(kind="stable"))
        changes = np.isin(targets.lid, history.lids)
        self._changing = targets.select(changes)
        self._unchanging = targets.select(~changes)

    @functools.cached_property
    def _steady(self) -> Indices:
        """The edges of the LIDs whose entries never change."""
        return self._edges(0, self._unchanging)

    def first_loop(self, final: Checker | None) -> TransientLoop | None:
        """`final` is a check of the last state, if there is one."""
        if final is not None and not final.verdict.credit_loop:
            # The last state's edges include the steady LIDs' edges, so those LIDs are followed only if a loop is found.
            is_clear = not len(self._changing.lid) or self._search(final.flows.dependencies.edges()) is None
            if is_clear:
                return None
        found = self._search(self._steady)
        return None if found is None else self._described(*found)

    def _search(self, steady: Indices) -> tuple[list[int], int] | None:
        """The first cycle, and its state. `steady` must include the edges of the LIDs that never change.

        Each pending span comes with the targets that may change within it, and with the settled edges of the other
        targets.
        """
        pending = [(span, self._changing, steady) for span in reversed(self._history.spans)]
        while pending:
            span, targets, settled = pending.pop()
            union = DependencyGraph(self._wiring, self._lanes.lane_count)
            varies, states = self._follow(span, targets, union)
            if not varies.all():
                settled = np.hstack([settled, self._edges(span.first, targets.select(~varies))])
            tails, heads = trimmed(*np.hstack([settled, union.edges()]))
            if (cycle := find_cycle(tails, heads)) is None:
                continue
            if not len(states):
                return cycle, span.first
            settled = settled[:, np.isin(settled, tails).all(axis=0)]
            pending += [(half, targets.select(varies), settled) for half in span.halves(states)[::-1]]
        return None

    def _follow(self, span: Span, targets: Targets, union: DependencyGraph) -> tuple[Flags, Indices]:
        """Add the turns of the targets whose entries change in the span.

        Return their flags, and the changes' states.
        """
        changes = self._history.of(targets.lid, span)
        varies = np.isin(targets.lid, changes.lid)
        lids = targets.lid[varies]
        for batch in _batches(len(lids), self._wiring, self._lanes):
            steps = (Forwarding(self._wiring, self._history.at(state, lids[batch])) for state in span)
            _add_union(union, self._lanes, lids[batch], *steps)
        return varies, changes.state

    def _edges(self, state: int, targets: Targets) -> Indices:
        """The edges of these targets in one state."""
        return _edges_to(targets, self._wiring, self._lanes, functools.partial(self._history.at, state))

    def _described(self, cycle: list[int], first: int) -> TransientLoop:
        """Describe the cycle that appears in state `first`.

        Its end is found by bisection, so a loop that vanishes and comes back may be reported as lasting until its later
        end.
        """
        history = self._history
        changing = self._changing
        turns = set(zip(cycle, cycle[1:] + cycle[:1], strict=True))

        def among(edges: Indices) -> set[tuple[int, int]]:
            return turns.intersection(zip(*edges[:, np.isin(edges[0], cycle)].tolist(), strict=True))

        def taken(state: int, targets: Targets) -> set[tuple[int, int]]:
            return among(self._edges(state, targets)) | steady

        # The loop lasts while all its turns are taken. The write that closed it added a turn that was missing.
        steady = among(self._steady)
        later = range(first, len(history.writes) + 1)
        last = first - 1 + bisect.bisect_left(later, True, key=lambda state: taken(state, changing) != turns)
        closing = turns - taken(first - 1, changing)
        written = np.flatnonzero(np.isin(changing.lid, history.of(changing.lid, Span(first - 1, first)).lid))
        closers = (int(changing.lid[at]) for at in written if closing & taken(first, changing.select(np.array([at]))))
        switches = self._wiring.channel_switch[np.array(cycle) % self._wiring.channel_count].tolist()
        return _transient_loop(
            self._wiring, history, switches, Span(first, last), kind="credit", lid=next(closers, None)
        )


def _edges_to(targets: Targets, wiring: Wiring, lanes: Lanes, entries_for: Callable[[Indices], Entries]) -> Indices:
    flows = Flows(wiring, lanes)
    for batch in _batches(len(targets.lid), wiring, lanes):
        some = targets.select(batch)
        flows.follow(Routes(wiring, entries_for(some.lid), some), some.lid)
    return flows.dependencies.edges()


def _batches(count: int, wiring: Wiring, lanes: Lanes) -> Iterator[slice]:
    return batches(count, max(wiring.switch_count, len(lanes.home)))


def _add_union(union: DependencyGraph, lanes: Lanes, lids: Indices, first: Forwarding, last: Forwarding) -> None:
    """Record every turn of a packet that may follow either entry at each switch.

    The entries of `last` are numbered after those of `first`, and a choice is an entry of either. A breadth-first
    search visits each choice once for each SL and VL with which a packet can get to it.
    """
    if lanes.plain:
        _add_union_on_one_lane(union, lanes.first_entries(first.width), first, last)
        return
    size = len(first.channel)
    channels = np.concatenate([first.channel, np.where(last.channel == first.channel, NOWHERE, last.channel)])
    successors = np.concatenate([first.successor, last.successor])

    def choices(entry: Indices) -> tuple[Indices, Indices]:
        """The entries of either table that lead on, each with the position in `entry` that it is for."""
        both = np.concatenate([entry, entry + size])
        onward = np.flatnonzero(channels.take(both) != NOWHERE)
        return both.take(onward), onward % max(1, len(entry))

    choice, flow = choices(lanes.first_entries(first.width))
    level = lanes.levels(lids).take(flow)
    lane = lanes.first_lane(flow // first.width, channels.take(choice), level)
    shape = 2 * size, lanes.level_count, lanes.lane_count if lanes.remapped else 1
    seen = np.zeros(np.prod(shape), bool)
    while len(choice):
        visit = np.ravel_multi_index((choice, level, lane), shape, mode="clip")
        visit, fresh = np.unique(visit, return_index=True)
        fresh = fresh[~seen.take(visit)]
        seen[visit] = True
        came_by = choice.take(fresh)
        choice, origin = choices(successors.take(came_by))
        previous = channels.take(came_by.take(origin))
        previous_lane = lane.take(fresh.take(origin))
        level = level.take(fresh.take(origin))
        channel = channels.take(choice)
        lane = lanes.next_lane(previous, channel, level)
        union.add(previous, channel, (previous_lane, lane))


def _add_union_on_one_lane(union: DependencyGraph, entry: Indices, *steps: Forwarding) -> None:
    """`_add_union` for VL0 alone: find every entry that a packet can reach from `entry`, and add their turns."""
    seen = np.zeros(len(steps[0].channel), bool)
    while len(entry):
        seen[entry] = True
        met = np.zeros(len(seen), bool)
        for step in steps:
            met[step.successor.take(entry)] = True
        entry = np.flatnonzero(met & ~seen)
    for step in steps:
        entry = np.flatnonzero(seen & step.leads_on)
        channel = step.channel.take(entry)
        ahead = step.successor.take(entry)
        for onward in (each.channel.take(ahead) for each in steps):
            union.add(channel[onward != NOWHERE], onward[onward != NOWHERE])
