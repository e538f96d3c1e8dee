import contextlib

import pytest
from hypothesis import given, strategies as st

from emu.base.enums import Speed
from emu.base.errors import EmuError, InputError, LimitError
from emu.fabric.generators import fat_tree, irregular, mesh, torus
from emu.fabric.spec import from_spec


def test_specs_mean_what_the_generators_do():
    assert from_spec("torus:6x6,shuffle=ports,seed=3,cut=2") == torus((6, 6), shuffle="ports", seed=3, cut=2)
    assert from_spec("Mesh: 4X3, wrap=1x0, width=2x, speed=hdr") == mesh((4, 3), wrap=(1, 0), width=2, speed=Speed.HDR)
    assert from_spec("fat-tree:down=4x3,up=2,parallel=2") == fat_tree(down=(4, 3), up=2, parallel=2)
    assert from_spec("irregular:switches=20,seed=1") == irregular(20, seed=1) != irregular(20)


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ("torus", "size is missing"),
        ("torus:4x", "whole numbers"),
        ("torus:0x4", "1 or more"),
        ("torus:4,cuts=1", "not an option"),
        ("torus:4,cut=1,cut=1", "twice"),
        ("torus:4x4,wrap=1x0x1", "2 of them"),
        ("torus:4,speed=fast", "SDR"),
        ("torus:4,shuffle=yes", "ports"),
        ("fattree:radix=7", "cannot be split"),
        ("fattree:radix=8,down=4x4", "either"),
        ("ring:4", "not a spec"),
    ],
)
def test_a_bad_spec_says_why(spec, cause):
    with pytest.raises(InputError, match=cause):
        from_spec(spec)


@pytest.mark.parametrize(
    "spec",
    [
        "torus:1000x1000x1000",
        "torus:4,hosts=300",
        "torus:150x150",
        "fattree:radix=58,levels=3",
        "fattree:radix=2,levels=9999999999",
        "irregular:99999999999",
        "mesh:" + "1x" * 600 + "1",
    ],
    ids=lambda spec: spec[:40],
)
def test_sizes_past_the_limits_are_refused(spec):
    with pytest.raises(LimitError):
        from_spec(spec)


_NAMES = st.sampled_from(
    [
        "dims",
        "hosts",
        "parallel",
        "wrap",
        "radix",
        "levels",
        "down",
        "up",
        "switches",
        "degree",
        "cut",
        "drop",
        "width",
        "speed",
    ]
)
_VALUES = st.sampled_from(["0", "1", "2", "4", "2x3", "1x0", "99999999", "-1", ""]) | st.text(max_size=1)


@given(
    st.sampled_from(["torus:3", "mesh:", "fattree:", "fattree:4", "irregular:5"]),
    st.dictionaries(_NAMES, _VALUES, max_size=3),
)
def test_fuzz_specs(start, options):
    with contextlib.suppress(EmuError):
        fabric = from_spec(start + "".join(f",{name}={value}" for name, value in options.items()))
        assert len(fabric.hops_from(fabric.default_manager_port())) == len(fabric.nodes)
