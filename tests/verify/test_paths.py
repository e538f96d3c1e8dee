import pytest

from emu.base.errors import UsageError
from emu.verify.paths import trace_path
from tests.verify.builders import line, point, shortest_tables


def senders(fabric, path):
    return [fabric.label(cable.a) for cable in path.cables]


def test_a_path_lists_every_cable_from_host_to_host():
    fabric = line(3)
    path = trace_path(fabric, shortest_tables(fabric), "h0", "h2")
    assert senders(fabric, path) == ["h0:1", "s0:2", "s1:3", "s2:1"]
    assert (path.delivered, path.hops, path.lanes, path.problem) == (True, 2, [None, 0, 0, None], None)


def test_a_switch_may_be_at_either_end():
    fabric = line(3)
    tables = shortest_tables(fabric)
    assert senders(fabric, trace_path(fabric, tables, "s2:2", "s1")) == ["s2:2"]
    assert senders(fabric, trace_path(fabric, tables, "h0", "s1")) == ["h0:1", "s0:2"]


def test_a_port_reaches_itself_over_no_cable():
    fabric = line(2)
    path = trace_path(fabric, shortest_tables(fabric), "h0", "h0")
    assert path.delivered and path.cables == []


def test_a_failed_path_goes_as_far_as_the_packet():
    fabric = line(3)
    tables = shortest_tables(fabric)
    point(fabric, tables, "s1", "h2", 255)
    path = trace_path(fabric, tables, "h0", "h2")
    assert senders(fabric, path) == ["h0:1", "s0:2"]
    assert path.to_json(fabric)["outcome"] == "no_entry"


def test_an_uncabled_host_port_is_refused():
    fabric = line(2)
    with pytest.raises(UsageError, match="h0:2 has no cable"):
        trace_path(fabric, shortest_tables(fabric), "h0:2", "h1")
