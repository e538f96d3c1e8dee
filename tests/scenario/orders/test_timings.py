"""The race is held to two yardsticks: the cabling, and every timing of the manager's own code."""

import collections
import itertools

import networkx as nx
import pytest
from hypothesis import given, settings, strategies as st

import emu
from emu.manager.discovery.exploration import Discovery
from emu.manager.discovery.walks import ListedDiscovery
from emu.scenario.config.setup import resolve
from emu.scenario.orders.forcing import race_for
from emu.scenario.orders.races import OutOfWorkError, every_order, nearest_order, timing_of

WALKS = ["bfs", "dfs", "random"]
WORK = 10**7


def race(fabric, walk="bfs", window=4, seed=0):
    return race_for(resolve(fabric, {"discovery": walk, "max_smps": window}), seed)


@st.composite
def fabrics(draw, most=6):
    """Connected, with parallel cables, cables that loop back, and switches without a host."""
    count = draw(st.integers(1, most))
    cables = [(draw(st.integers(0, at - 1)), at) for at in range(1, count)]
    cables += draw(st.lists(st.tuples(st.integers(0, count - 1), st.integers(0, count - 1)), max_size=4))
    return cabled(count, draw(st.permutations(cables)), draw(st.sets(st.integers(0, count - 1))))


def cabled(count, cables, with_host=(0,)):
    fabric, used = emu.Fabric(), collections.Counter()
    ends = [(f"host-{at}", f"s{at}") for at in sorted(with_host)] + [(f"s{a}", f"s{b}") for a, b in cables]
    ports = collections.Counter(itertools.chain(*ends))
    names = [f"host-{at}" for at in sorted(with_host)] + [f"s{at}" for at in range(count)]
    for number, name in enumerate(names, 1):
        kind = emu.NodeKind.HOST if name.startswith("host") else emu.NodeKind.SWITCH
        fabric.add(emu.Node(number << 8, kind, name, max(1, ports[name])))
    for pair in ends:
        fabric.connect(*[(name, used.update([name]) or used[name]) for name in pair])
    return fabric


def connected_orders(found):
    graph = nx.Graph(dict(enumerate(found.neighbours)))
    first, *rest = found.reachable
    orders = ([first, *tail] for tail in itertools.permutations(rest))
    return [o for o in orders if all(any(graph.has_edge(s, e) for e in o[:at]) for at, s in enumerate(o) if at)]


@settings(max_examples=30)
@given(fabrics(), st.sampled_from(WALKS))
def test_a_wide_window_gives_every_connected_order_and_a_window_of_one_gives_one(fabric, walk):
    wide = race(fabric, walk, 64)
    assert sorted(every_order(wide, WORK)) == sorted(connected_orders(wide))
    narrow = race(fabric, walk, 1)
    [order] = every_order(narrow, WORK)
    really = emu.run(fabric, discovery=walk, max_smps=1, engine="updn").discovery_order
    assert [narrow.switches[at].guid for at in order] == really


@settings(max_examples=25)
@given(fabrics(), st.sampled_from(WALKS), st.integers(2, 3), st.data())
def test_an_order_has_a_timing_exactly_if_it_is_listed_and_real_smps_follow_it(fabric, walk, window, data):
    found = race(fabric, walk, window)
    listed, connected = list(every_order(found, WORK)), connected_orders(found)
    assert sorted(listed) == sorted(order for order in connected if timing_of(found, order, WORK) is not None)
    assert all(order in listed for order in every_order(found, WORK, at_a_glance=True))
    assert nearest_order(found, data.draw(st.sampled_from(connected))) in listed
    guids = [found.switches[at].guid for at in data.draw(st.sampled_from(listed))]
    options = {"discovery": walk, "max_smps": window, "engine": "updn"}
    result = emu.run(fabric, discovery_order=guids, **options)
    assert (result.discovery_order, result.statistics.sweeps, result.statistics.smps_retried) == (guids, 1, 0)
    assert [found.numbers[guid] for guid in emu.run(fabric, jitter=1e-4, **options).discovery_order] in listed


def orders_of_the_real_code(fabric, found):
    """Lands each outstanding SMP of the manager's own discovery in turn, whatever it asks about."""
    replies = {}

    async def reply_to(port, request):
        key = request.path, request.attribute, request.modifier
        if key not in replies:
            replies[key] = (await port.get(request.attribute, path=request.path, modifier=request.modifier)).pack()
        return replies[key]

    async def after(port, choices):
        queue = collections.deque()
        common = queue, {}, False, True
        discovery = Discovery(*common) if found.walk.kind == "bfs" else ListedDiscovery(*common, found.walk)
        queue.append(discovery.first_request())
        for at in choices:
            request = queue[at]
            del queue[at]
            request.on_reply(request.subject, await reply_to(port, request))
        return discovery, [(each.path, each.method, each.attribute, each.modifier) for each in queue]

    async def explore(emulator):
        async with emulator.run(fabric, manager=False) as net:
            port, window = await net.port(found.manager_at), found.walk.window
            orders, seen, untried = set(), set(), [()]
            while untried:
                discovery, asked = await after(port, choices := untried.pop())
                order = tuple(found.numbers[guid] for guid in discovery.nodes if guid in found.numbers)
                listed = tuple(place for _, place in sorted(getattr(discovery, "_listed", ())))
                if len(order) == len(found.reachable):
                    orders.add(order)
                elif (state := (order, frozenset(asked[:window]), tuple(asked[window:]), listed)) not in seen:
                    seen.add(state)
                    untried += [(*choices, at) for at in range(len(asked[:window]))]
            return orders

    return emu.Emulator().execute(explore)


@pytest.mark.parametrize("walk", WALKS)
def test_the_race_gives_just_the_orders_that_the_managers_code_can(walk):
    fabric = cabled(5, [(0, 1), (0, 2), (0, 3), (1, 4)], with_host=())
    found = race(fabric, walk, 2)
    listed = {tuple(order) for order in every_order(found, WORK)}
    assert listed == orders_of_the_real_code(fabric, found)
    assert 1 < len(listed) < len(connected_orders(found))


def test_a_search_stops_when_its_work_is_spent():
    with pytest.raises(OutOfWorkError):
        list(every_order(race("mesh:3x3"), 1000))
