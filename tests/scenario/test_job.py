import json

import attrs
import numpy as np
import pytest

import emu
from emu.fabric.model import Address, guid_order

SHUFFLED = "torus:6x6,shuffle=all"


def test_replies_race_unless_one_smp_is_outstanding():
    def orders(**options):
        return {
            tuple(emu.run("torus:6x6", seed=seed, engine="minhop", **options).discovery_order) for seed in range(20)
        }

    assert len(orders()) >= 18
    assert len(orders(max_smps=1)) == 1


def test_routes_follow_the_seed_only_without_mesh_analysis():
    def digests(spec, **options):
        return {emu.run(spec, seed=seed, **options).routes_digest for seed in range(4)}

    assert len(digests(SHUFFLED, engine="lash", mesh="off")) > 1
    assert len(digests(SHUFFLED, engine="lash")) == 1
    assert len(digests("fattree:radix=6,levels=3,shuffle=all,cut=4", engine="ftree")) == 1
    assert len(digests(SHUFFLED, engine="minhop", switch_order="guid")) == 1


@pytest.mark.parametrize("spec", [SHUFFLED, "fattree:radix=8,levels=3,cut=3"])
def test_loss_and_duplication_end_with_the_same_routes(spec):
    clean, noisy = emu.run(spec), emu.run(spec, loss=0.05, duplicate=0.05, corrupt=0.01, seed=1)
    assert (noisy.routes_digest, noisy.sound, noisy.partial) == (clean.routes_digest, True, False)
    assert noisy.statistics.smps_retried > 0 == clean.statistics.smps_retried
    assert noisy.statistics.replies_ignored > 0


def test_total_loss_ends_as_a_partial_result():
    result = emu.run("mesh:2x2", loss=1)
    assert (result.partial, result.sound, len(result.fabric.nodes)) == (True, False, 0)


def test_the_view_keeps_names_widths_and_speeds():
    fabric = emu.mesh([10])
    for (number, speed), width in zip(enumerate(emu.Speed), (1, 2, 4, 8, 12) * 2, strict=False):
        cable = fabric.disconnect(f"sw-{number}:1")
        fabric.connect(cable.a, cable.b, width, speed)
    fabric.node("host-3").name = 'nœud "3" <b>'
    view = emu.run(fabric).fabric
    assert {guid: attrs.evolve(node, addresses={}) for guid, node in view.nodes.items()} == {
        guid: attrs.evolve(node, addresses={}) for guid, node in fabric.nodes.items()
    }


def test_valid_lids_are_kept_and_another_lmc_gets_a_warning():
    fabric = emu.mesh([3])
    ports = {name: fabric.node(name).address(1).guid for name in ("host-0", "host-1", "host-2")}
    for name, lid, lmc in (("host-1", 400, 2), ("host-2", 400, 0)):
        fabric.node(name).addresses[1] = Address(ports[name], lid, lmc)
    result = emu.run(fabric, lmc=0)
    lids = result.tables.lids
    assert result.sound
    assert lids[ports["host-0"]] == 1
    assert lids[min(ports["host-1"], ports["host-2"], key=guid_order)] == 400
    assert len(set(lids.values())) == 6
    assert result.warnings == ["1 port had an LMC other than 0"]


@pytest.mark.parametrize("place", ["sw-1-1", "sw-1-1:3", "host-8:1"])
def test_the_manager_can_sit_anywhere(place):
    result = emu.run("torus:3x3", manager_at=place)
    assert result.sound
    assert result.fabric.origin.guid == result.fabric.end(place).guid


def test_sixty_three_hops_are_reached_and_one_more_is_refused():
    assert emu.run("mesh:62", engine="minhop").sound
    assert len(emu.run("mesh:70", engine="minhop", manager_at="sw-35").discovery_order) == 70
    with pytest.raises(emu.LimitError, match="64 hops"):
        emu.run("mesh:63")


def test_a_switch_first_reached_the_long_way_round_does_not_exhaust_the_path():
    """On a ring, one half is held back, so the other half's paths run out of hops."""

    async def scenario(emulator):
        async with emulator.run("torus:100", engine="minhop", max_smps=8) as net:
            async with net.faults(delay_s=0.1, attribute="NodeInfo", where=lambda p: p.path == (0, 1, 2)):
                await net.settle()
            return net.result()

    result = emu.Emulator().execute(scenario)
    assert (len(result.fabric.switches), len(result.fabric.hosts), result.partial) == (100, 100, False)


def test_too_many_lanes_installs_nothing_and_says_how_many():
    result = emu.run("torus:6x6", engine="lash", max_lanes=1)
    assert (result.sound, result.routing, result.to_json()["mesh_dims"]) == (False, None, [6, 6])
    assert result.lanes_needed > 1
    assert (result.tables.ports == 255).all()


def test_a_what_if_can_start_from_someone_elses_tables():
    spec = "fattree:radix=8,levels=2"
    production = emu.run(spec, engine="minhop", switch_order="guid")
    assert emu.run(spec, tables=production.tables).routes_digest == production.routes_digest
    result = emu.run(spec, tables=production.tables, cut=["leaf-1:5"])
    leaf = {
        host.guid for host in production.fabric.hosts if host.links[1].peer_guid == result.fabric.node("leaf-1").guid
    }
    assert result.sound
    assert result.what_if.moved_pair_count == len(result.what_if.moved_pairs) > 0
    assert all(source.guid in leaf or target.guid in leaf for source, target in result.what_if.moved_pairs)


def test_a_failed_leaf_names_its_hosts():
    result = emu.run("fattree:radix=4,levels=2", fail=["leaf-3"])
    assert (result.sound, result.verdict.sound, result.what_if.hosts_cut_off) == (False, True, ["host-6", "host-7"])
    assert "did not reach 2 nodes (host-6, host-7)" in result.warnings[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"engin": "lash"}, "did you mean engine"),
        ({"engine": "magic"}, "magic"),
        ({"engine": "file"}, "needs tables"),
        ({"max_smps": 0}, "above 0"),
        ({"fill_gaps": True}, "needs tables"),
        ({"hop_weights": {"sw-0-0:1": 256}}, "from 1 to 255"),
        ({"origin": "host-1"}, "not a switch"),
    ],
)
def test_bad_options_are_usage_errors(options, message):
    with pytest.raises(emu.UsageError, match=message):
        emu.run("mesh:2x2", **options)


def test_a_numpy_seed_is_the_plain_one():
    summaries = [json.dumps(emu.run("torus:3", seed=seed).to_json()) for seed in (3, np.int64(3))]
    assert summaries[0] == summaries[1]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: emu.run("torus:3", seed=None), "a seed is a whole number"),
        (lambda: emu.run("torus:3", fail=emu.torus([3]).switches[1]), "fail is a list"),
        (lambda: emu.run("torus:3", hop_weights={"sw-0:1": 2.5}), "whole number"),
        (lambda: emu.compare("torus:3", "lash"), "engines is a list"),
        (lambda: emu.compare("torus:3", max_lane=1), "did you mean max_lanes"),
    ],
)
def test_an_argument_that_would_be_misread_is_refused(call, message):
    with pytest.raises(emu.UsageError, match=message):
        call()


def test_a_host_that_was_made_to_fail_is_not_among_those_cut_off():
    assert emu.run("torus:6", fail=["host-3", "sw-4"]).what_if.hosts_cut_off == ["host-4"]


def test_the_order_of_a_nodes_cables_has_no_say_in_the_trace():
    """A port without a cable takes its rate from one of them."""
    fabric = emu.load_fabric("mesh:3")
    slow = fabric.disconnect(next(cable for cable in fabric.cables() if fabric.nodes[cable.a.guid].is_switch))
    fabric.connect(slow.a, slow.b, 1, emu.Speed.SDR)
    mirrored = fabric.copy()
    for node in fabric.switches + mirrored.switches:
        node.port_count += 1
    for node in mirrored.switches:
        node.links = dict(reversed(node.links.items()))
    assert emu.run(fabric).statistics.trace_digest == emu.run(mirrored).statistics.trace_digest
