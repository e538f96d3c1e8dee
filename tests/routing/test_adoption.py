import pytest

from emu.fabric.generators import fat_tree, torus
from emu.fabric.tables import Tables
from emu.routing.adoption import adopt
from emu.routing.contract import RoutingOptions
from emu.routing.registry import route
from tests.routing.subnets import changed_entries, ready, relisted, sound, wired

OPTIONS = RoutingOptions()


def test_sound_tables_are_kept_exactly():
    fabric = ready(fat_tree(radix=4, levels=3))
    installed = route(relisted(fabric), "minhop")
    adopted = adopt(fabric, installed.tables, OPTIONS)
    assert (changed_entries(installed, adopted), adopted.tables.service_levels, sound(adopted).lanes) == (0, None, 1)


def test_service_levels_are_found_again_if_the_lanes_allow():
    fabric = ready(torus([5]))
    installed = route(fabric, "minhop")
    adopted = adopt(fabric, installed.tables, OPTIONS)
    assert (changed_entries(installed, adopted), adopted.lanes, sound(adopted).lanes) == (0, 2, 2)
    assert adopt(fabric, installed.tables, RoutingOptions(max_lanes=1)) is None


@pytest.mark.parametrize(
    ("switch", "destination", "port", "kept"),
    [
        pytest.param("b", "h2", 255, False, id="no entry"),
        pytest.param("b", "h2", 1, False, id="loop"),
        pytest.param("b", "h2", 9, False, id="no cable"),
        pytest.param("c", "h2", 3, False, id="wrong host"),
        pytest.param("c", "h2", 0, False, id="to the switch itself"),
        pytest.param("b", "b", 255, False, id="a switch's own LID"),
        pytest.param("d", "h2", 255, True, id="an entry that no path meets"),
    ],
)
def test_only_tables_that_reach_everything_are_kept(switch, destination, port, kept):
    fabric = wired("h1 a", "a b", "b c", "h2 c", "h3 c", "b d")
    tables = route(fabric, "minhop").tables
    tables.ports[tables.rows[fabric.node(switch).guid], fabric.node(destination).address(1).lid] = port
    assert (adopt(fabric, tables, OPTIONS) is not None) == kept


def test_fresh_switches_offer_nothing_to_adopt():
    for fabric in (ready(torus([3])), wired("h1 h2")):
        assert adopt(fabric, Tables.empty(fabric), OPTIONS) is None
