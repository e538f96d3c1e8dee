import itertools

import numpy as np
import pytest
from hypothesis import given, strategies as st

import emu
from emu.fabric.lids import assign_lids
from emu.fabric.model import Address
from emu.verify.paths import trace_paths

TREES = [
    "fattree:radix=8,levels=2", "fattree:down=2x2x3,up=4x2,shuffle=ports", "fattree:down=1x2x2,up=2x2,parallel=2",
    "fattree:down=4x4,up=2,parallel=2,shuffle=all",
]  # fmt: skip


def with_lmc(spec, lmc=2):
    fabric = emu.load_fabric(spec)
    assign_lids(fabric, lmc=lmc)
    return fabric


def ways(routing):
    """For each pair of hosts on different switches, the cables between switches that each of its paths takes."""
    fabric = routing.fabric
    sources = {host.links[1].peer_guid: host for host in fabric.hosts}.values()
    for source, destination in itertools.product(sources, fabric.hosts):
        paths = trace_paths(fabric, routing.tables, source, destination)
        if paths[0].hops:
            yield [frozenset(cable.a for cable in path.cables[1:-1]) for path in paths]


def are_apart(routing, count):
    return all(
        len(set(own)) == count and sum(map(len, set(own))) == len(frozenset().union(*own)) for own in ways(routing)
    )


def base_lids_only(fabric, options, previous):
    plain = fabric.copy()
    for node, port in plain.end_ports():
        node.addresses[port] = Address(*node.address(port)[:2])
    return emu.Routing(fabric, emu.route(plain, "minhop").tables)


@pytest.mark.parametrize("engine", ["auto", "minhop", "updn", "dfsssp", "nue", "lash", base_lids_only])
@pytest.mark.parametrize("spec", TREES)
def test_with_four_uplinks_the_four_paths_share_no_cable(spec, engine):
    routing = emu.route(with_lmc(spec), engine)
    assert emu.check(routing.fabric, routing.tables).sound
    assert are_apart(routing, 4)


def test_the_paths_stay_apart_where_every_core_reaches_every_middle_switch(tmp_path):
    rows = []
    for pod, one, other in itertools.product(range(3), range(4), range(4)):
        rows.append(f"host-{pod}{one}{other},1,leaf-{pod}{one},{other + 1}")
        rows.append(f"leaf-{pod}{one},{other + 5},spine-{pod}{other},{one + 1}")
        rows.append(f"spine-{pod}{one},{(other + pod) % 4 + 5},core-{other},{4 * pod + (one + other) % 4 + 1}")
    (tmp_path / "cables.csv").write_text("\n".join(rows) + "\n")
    fabric = with_lmc(tmp_path / "cables.csv")
    assert are_apart(emu.route(fabric), 4)


def test_each_offset_is_as_well_balanced_as_the_base():
    routing = emu.route(with_lmc("fattree:radix=8,levels=3"), "ftree")
    tables, loads = routing.tables, set()
    for offset in range(4):
        lids = {guid: lid + offset * (guid in tables.lmcs) for guid, lid in tables.lids.items()}
        loads.add(emu.check(routing.fabric, emu.Tables(tables.rows, tables.ports, lids)).max_channel_routes)
    assert loads == {emu.run("fattree:radix=8,levels=3").verdict.max_channel_routes}


@given(
    st.sampled_from(["torus:3x5", "mesh:3x3", "irregular:9", "dragonfly:3", "fattree:radix=4,levels=3"]),
    st.sampled_from(["auto", "updn", "dfsssp", "nue", "lash", "dateline"]), st.integers(1, 3), st.integers(0, 999),
)  # fmt: skip
def test_the_other_lids_close_no_credit_loop_and_need_no_lane(spec, engine, lmc, cut):
    fabric = with_lmc(spec, lmc)
    engine = engine if engine != "dateline" or spec.startswith("torus") else "auto"
    first = emu.route(fabric, engine)
    trunks = [cable for cable in fabric.cables() if cable.a.guid in first.tables.rows]
    (damaged := fabric.copy()).disconnect(trunks[cut % len(trunks)])
    for routing in (first, emu.route(damaged.subnet(damaged.default_manager_port()), engine, previous=first)):
        verdict = emu.check(routing.fabric, routing.tables)
        assert verdict.sound
        assert verdict.lanes <= routing.lanes
        assert not (verdict.stray_entries or verdict.looping_entries)


def test_a_slow_cable_stays_idle():
    fabric = with_lmc(TREES[0])
    cable = fabric.disconnect("leaf-0:5")
    fabric.connect(cable.a, cable.b, 1, cable.speed)
    routing = emu.route(fabric)
    assert not any({cable.a, cable.b} & path for own in ways(routing) for path in own)


def test_a_users_engine_may_route_every_lid_itself():
    def one_path(fabric, options, previous):
        tables = emu.route(fabric, "updn").tables
        for guid, base in tables.lids.items():
            tables.ports[:, tables.lids_at(guid)] = tables.ports[:, [base]]
        return emu.Routing(fabric, tables)

    assert are_apart(emu.route(with_lmc(TREES[0]), one_path), 1)


def test_given_tables_are_kept_with_their_holes_and_gain_the_lids_that_they_never_had():
    given = emu.route(with_lmc(TREES[0], 1)).tables
    host = next(iter(given.lmcs))
    routing = emu.route(with_lmc(TREES[0]), "file", emu.RoutingOptions(tables=given))
    assert are_apart(routing, 4)
    rows = [routing.tables.rows[guid] for guid in given.rows]
    kept = routing.tables.ports[np.ix_(rows, routing.tables.lids_at(host)[:2])]
    assert np.array_equal(kept, given.ports[np.ix_(list(given.rows.values()), given.lids_at(host))])
    given.ports[:, given.lids[host] + 1] = 255
    routing = emu.route(routing.fabric, "file", emu.RoutingOptions(tables=given))
    assert emu.check(routing.fabric, routing.tables).unreachable_pairs == 31


@given(st.integers(0, 3), st.lists(st.integers(0, 40), min_size=16, max_size=16))
def test_ranges_are_aligned_and_apart_whatever_the_ports_held_and_stay_so(lmc, numbers):
    fabric = emu.load_fabric("mesh:4")
    for (node, port), lid in zip(fabric.end_ports(), numbers, strict=False):
        node.addresses[port] = node.address(port)._replace(lid=lid)
    guids = [node.address(port).guid for node, port in fabric.end_ports()]
    lids = assign_lids(
        fabric, dict(zip([1, 2, *guids[::2]], filter(None, dict.fromkeys(numbers[8:])), strict=False)), lmc
    )
    tables = emu.Tables.empty(fabric)
    every = [lid for guid in guids for lid in tables.lids_at(guid)]
    assert len(set(every) - {0}) == 4 + (4 << lmc)
    assert all(tables.lids_at(guid) == sorted(tables.lids_at(guid)) for guid in guids)
    assert assign_lids(fabric) == lids
