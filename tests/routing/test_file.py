import numpy as np
import pytest

from emu.base.errors import RoutingError, UsageError
from emu.base.files import write_files
from emu.fabric.generators import fat_tree, torus
from emu.formats.tables.dumps import dump_files
from emu.formats.tables.load import load_tables
from emu.routing.contract import Routing, RoutingOptions, TooManyLanesError
from emu.routing.registry import route
from tests import peers
from tests.routing.subnets import changed_entries, ready, relisted, sound, wired, without


def install(fabric, tables, **options):
    return route(fabric, "file", RoutingOptions(tables=tables, **options))


def test_ports_and_service_levels_follow_the_guids_to_other_lids():
    made = route(ready(torus([5])), "dfsssp")
    fabric = relisted(made.fabric)
    routing = install(fabric, made.tables)
    assert routing.tables.digest(fabric) == made.tables.digest(made.fabric)
    assert (routing.lanes, sound(routing).lanes, routing.warnings) == (2, 2, [])
    assert "matched by GUID" in routing.notes[0]
    with pytest.raises(TooManyLanesError):
        install(fabric, made.tables, max_lanes=1)


def test_lanes_are_counted_after_the_sl_to_vl_maps():
    made = route(ready(torus([5])), "dfsssp")
    made.tables.sl_to_vl = {
        guid: np.tile(np.arange(16, dtype=np.uint8) * 3 % 16, (4, 4, 1)) for guid in made.tables.rows
    }
    assert install(made.fabric, made.tables).lanes == 4


def test_what_the_tables_lack_is_named():
    fabric = wired("h1 a", "a b", "a b", "h2 b", "h4 b", "b c", "h3 c")
    tables = route(without(fabric, "c:1"), "minhop").tables
    assert install(without(fabric, "a:2"), tables).warnings == [
        "the tables leave out 1 switch: c",
        "the tables have no LID for 2 ports: c:0, h3:1",
        "the tables send packets to 2 ports with no cable: a:2, b:1",
    ]


def test_no_tables_and_the_tables_of_another_fabric_are_refused():
    fabric = wired("h1 a", "h2 a")
    with pytest.raises(UsageError, match="needs tables"):
        route(fabric, "file")
    with pytest.raises(RoutingError, match="for another fabric"):
        install(fabric, route(ready(torus([3])), "minhop").tables)


def test_opensm_loads_the_dump_and_ends_with_the_same_tables(tmp_path):
    fabric = ready(fat_tree(radix=6, levels=3, cut=3, shuffle="all"))
    ours, theirs = tmp_path / "ours", tmp_path / "theirs"
    theirs.mkdir()
    routing = route(fabric)
    write_files(ours, dump_files(fabric, routing.tables))
    with peers.ibsim(ours / "fabric.net", theirs) as environment:
        log = peers.opensm_once(environment, theirs, "-R", "file", "-U", ours / "opensm-lfts.dump")
    assert "file tables configured on all switches" in log
    assert changed_entries(Routing(fabric, load_tables(theirs / "opensm-lfts.dump", fabric)), routing) == 0
    assert changed_entries(route(fabric, "minhop"), routing) > 0
