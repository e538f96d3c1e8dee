import numpy as np

from emu.fabric.generators import torus
from emu.fabric.model import Address
from emu.fabric.tables import ServiceLevels
from tests.formats.samples import shortest_path_tables


def test_what_is_not_listed_has_no_route_and_level_0():
    fabric = torus((3,))
    tables, switch = shortest_path_tables(fabric), fabric.node("sw-0").guid
    tables.service_levels = ServiceLevels({5: 0}, np.array([[0, 3]], np.uint8))
    assert [tables.port(switch, 1), tables.port(switch, 999), tables.port(7, 1)] == [3, 255, 255]
    assert [tables.level(5, 1), tables.level(5, 999), tables.level(7, 1)] == [3, 0, 0]


def test_the_digest_follows_ports_and_levels_but_not_lids():
    fabric, renumbered = torus((3,)), torus((3,))
    host = renumbered.node("host-1").address(1).guid
    renumbered.node("host-1").addresses[1] = Address(host, 99)
    tables = shortest_path_tables(fabric)
    digests = [tables.digest(fabric)]
    assert digests == [shortest_path_tables(renumbered).digest(renumbered)]
    tables.ports[0, 1] = 2
    digests.append(tables.digest(fabric))
    tables.service_levels = ServiceLevels({host: 0}, np.ones_like(tables.ports[:1]))
    assert len({*digests, tables.digest(fabric)}) == 3
