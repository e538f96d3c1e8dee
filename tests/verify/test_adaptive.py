"""The check of every choice, against a walk of every way."""

import collections
import itertools
from fractions import Fraction

import attrs
import networkx as nx
import numpy as np
import pytest

import emu
from emu.base.randomness import Stream
from emu.fabric.tables import DeviceSettings, ServiceLevels
from emu.verify.paths import Outcome

SPECS = ["fattree:radix=4,levels=3,cut=1", "torus:3x3,parallel=2,hosts=2", "fattree:radix=4,levels=2", "torus:5"]


def scribbled(seed):
    random = Stream(seed, "groups")
    routing = emu.route(emu.load_fabric(random.choice(SPECS)), "ar_updn")
    fabric, tables = routing.fabric, routing.tables
    groups = tables.groups or emu.PortGroups([()], np.zeros_like(tables.ports), {})
    tables.groups = groups
    groups.sl_masks = {switch.guid: random.choice((3, 3, 3, 1, 2)) for switch in fabric.switches}
    for _ in range(random.choice((0, 1, 1, 2, 6))):
        switch, lid = random.choice(fabric.switches), random.choice(fabric.hosts).address(1).lid
        trunks = [port for port, link in switch.links.items() if fabric.nodes[link.peer_guid].is_switch]
        stray = random.choice(trunks if random.chance(0.8) else range(1, switch.port_count + 2))
        groups.members.append(tuple(sorted({*tables.output_ports(switch.guid, lid), stray})))
        groups.numbers[tables.rows[switch.guid], lid] = len(groups.members) - 1
    if random.chance(0.5):
        rows = {host.address(1).guid: random.below(2) for host in fabric.hosts}
        levels = [[random.below(2) for _ in tables.ports[0]] for _ in range(2)]
        tables.service_levels = ServiceLevels(rows, np.array(levels, np.uint8))
    for switch in fabric.switches if random.chance(0.4) else ():
        side = switch.port_count + 1
        lanes = [15 if random.chance(0.0005) else random.below(2) for _ in range(side * side * 16)]
        tables.sl_to_vl[switch.guid] = np.array(lanes, np.uint8).reshape(side, side, 16)
    if random.chance(0.2):
        switch = random.choice(fabric.switches)
        unweighted = {fabric.end((switch, random.choice(sorted(switch.links)))): random.between(1, 3)}
        tables = attrs.evolve(tables, settings=DeviceSettings(unweighted_lanes=unweighted))
    return fabric, tables


def ways(fabric, tables, entry, goal, level, adapts, so_far=()):
    """Each as its share and its channels, or None in their place if it fails."""
    node, lid = fabric.nodes[entry[0]], goal.address(1).lid
    if not node.is_switch or any(node.guid == guid for guid, _, _ in so_far):
        yield Fraction(1), so_far[:-1] if node is goal else None
        return
    members = [port for port in tables.group(node.guid, lid, level) if port in node.links and adapts]
    for port in members or [tables.port(node.guid, lid)]:
        lane = tables.sl_to_vl[node.guid][entry[1], port, level] if tables.sl_to_vl else level
        if lane == 15 or tables.settings.unweighted_lanes.get((node.guid, port), 0) >> lane & 1:
            yield 0, None
            continue
        taken = (*so_far, (node.guid, port, lane))
        for share, way in ways(fabric, tables, node.links[port], goal, level, adapts, taken):
            yield share / Fraction(len(members) or 1), way


@pytest.mark.parametrize("seed", range(120))
def test_failures_loads_hops_and_credit_loops_are_those_of_all_ways_together(seed):
    fabric, tables = scribbled(seed)
    failing, longest, waits, loads = 0, 0, nx.DiGraph(), collections.Counter()
    for source, goal in itertools.permutations(fabric.hosts, 2):
        level = tables.level(source.address(1).guid, goal.address(1).lid)
        static, adaptive = (list(ways(fabric, tables, source.links[1], goal, level, each)) for each in (False, True))
        fails = any(way is None for _, way in static + adaptive)
        assert emu.trace_path(fabric, tables, source, goal).delivered != fails
        failing += fails
        for share, way in [] if fails else [(0, static[0][1]), *adaptive]:
            nx.add_path(waits, way)
            longest = max(longest, len(way))
            loads.update({channel[:2]: share for channel in way})
    verdict = emu.check(fabric, tables)
    assert verdict.unreachable_pairs == failing
    assert all(failure.examples[0].problem for failure in verdict.failures)
    if not failing:
        assert (verdict.credit_loop is None) == nx.is_directed_acyclic_graph(waits)
        assert verdict.max_hops == longest
        assert verdict.channel_routes == {end: round(loads[end]) for end in verdict.channel_routes}


def test_all_shortest_ports_of_a_torus_hold_a_credit_loop_that_no_static_path_shows():
    routing = emu.route(emu.load_fabric("mesh:2x2"), "updn")
    fabric, tables = routing.fabric, routing.tables
    assert emu.check(fabric, tables).sound
    tables.groups = emu.PortGroups([()], np.zeros_like(tables.ports), dict.fromkeys(tables.rows, 1))
    for switch, host in itertools.product(fabric.switches, fabric.hosts):
        if emu.trace_path(fabric, tables, switch, host).hops == 2:
            tables.groups.members.append(tuple(p for p, link in switch.links.items() if link[0] in tables.rows))
            tables.groups.numbers[tables.rows[switch.guid], host.address(1).lid] = len(tables.groups.members) - 1
    verdict = emu.check(fabric, tables)
    assert (verdict.unreachable_pairs, len(verdict.credit_loop)) == (0, 4)


def test_paths_through_a_switch_whose_groups_are_not_known_are_unproven():
    routing = emu.route(emu.load_fabric("fattree:radix=4,levels=2"), "ar_ftree")
    routing.tables.groups.unknown = frozenset({routing.fabric.node("leaf-0").guid})
    verdict = emu.check(routing.fabric, routing.tables)
    assert (verdict.sound, verdict.unreachable_pairs, verdict.unknown_pairs) == (False, 0, 2 * 6)
    assert verdict.failures[0].examples[0].outcome is Outcome.UNKNOWN
    assert "leaf-0 routes adaptively, and its port groups are not known" in verdict.problems[0]
