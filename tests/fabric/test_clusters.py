import collections
import subprocess
import sys

import networkx
import pytest

import emu
from emu.formats.fabrics.load import parse_fabric
from tests import peers


def cables_between_groups(fabric):
    ends = ([fabric.nodes[end.guid] for end in (cable.a, cable.b)] for cable in fabric.cables())
    groups = [frozenset(node.name.split("-")[1] for node in pair) for pair in ends if all(n.is_switch for n in pair)]
    return collections.Counter(pair for pair in groups if len(pair) == 2)


@pytest.mark.parametrize(
    ("spec", "sizes", "diameter"),
    [
        ("rails:6,rails=2,group=4,parallel=2", (6, 12, 28), 4),
        ("rail-optimised:machines=4,rails=3,group=4,spines=1", (4, 12, 15), 4),
        ("dragonfly:9", (36, 72, 162), 5),
        ("dragonfly+:3,leaves=2,spines=3,hosts=2", (15, 12, 39), 5),
    ],
)
def test_shapes(spec, sizes, diameter):
    fabric = emu.load_fabric(spec)
    assert (len(fabric.switches), len(fabric.hosts), fabric.cable_count) == sizes
    assert all(fabric.cable(cable.b).b == cable.a for cable in fabric.cables())
    assert networkx.diameter(emu.to_networkx(fabric)) == diameter and emu.run(fabric).sound


@pytest.mark.parametrize("spec", ["dragonfly:5,switches=3,parallel=2", "dragonflyplus:5,leaves=3,parallel=2"])
def test_any_two_groups_are_joined_alike(spec):
    assert list(cables_between_groups(emu.load_fabric(spec)).values()) == [2] * 10


def test_a_rail_is_one_adapter_of_each_machine():
    fabric = emu.load_fabric("rails:3,rails=2,group=2")
    leaves = [fabric.label(fabric.cable(host).b) for host in emu.hosts_in(fabric, "node-[1-2]")]
    assert leaves == ["leaf-0-1:2", "leaf-0-2:2", "leaf-1-1:1", "leaf-1-2:1"]


@pytest.mark.parametrize(
    "spec",
    [
        "rails:{},rails=2,group=2",
        "dragonfly:{},parallel=2",
        "dragonfly+:{}",
        "fattree:down=2x2x{},guids=stable",
        "mesh:{}x3,guids=stable",
    ],
)
def test_a_fabric_that_grows_keeps_what_was_there(spec):
    changes = emu.diff(emu.load_fabric(spec.format(3)), emu.load_fabric(spec.format(6))).counts()
    assert {kind for kind, count in changes.items() if count} == {"new_nodes", "new_cables"}


@pytest.mark.parametrize("spec", ["rails:99999999", "rails:2000", "dragonfly:9999", "dragonfly+:300"])
def test_sizes_past_the_limits_are_refused(spec):
    with pytest.raises(emu.LimitError):
        emu.load_fabric(spec)


def test_tools_see_a_generated_fdr10_fabric_as_fdr10(tmp_path):
    peers.require("ibnetdiscover", "ibsim-run")
    serve = [sys.executable, "-m", "emu", "serve", "mesh:2,speed=FDR10", "--manager"]
    command = [*serve, "--", "ibnetdiscover", tmp_path / "seen"]
    subprocess.run(command, env=peers.peer_environment(tmp_path), cwd=tmp_path, capture_output=True, check=True)
    assert {cable.speed for cable in parse_fabric((tmp_path / "seen").read_text()).cables()} == {emu.Speed.FDR10}
