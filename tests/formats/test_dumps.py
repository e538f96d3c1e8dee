import re

import numpy as np
import pytest

import emu
from emu.base.enums import Speed
from emu.base.files import write_file, write_files
from emu.fabric.generators import fat_tree, mesh, torus
from emu.fabric.model import Address, End
from emu.fabric.tables import ServiceLevels, Tables
from emu.formats.fabrics import ibnetdiscover
from emu.formats.fabrics.load import load_fabric, parse_fabric
from emu.formats.folder import DUMP_FILES, write_run
from emu.formats.tables.dumps import dump_files
from emu.formats.tables.load import load_tables
from tests import peers
from tests.formats.samples import ODD_NAMES, shortest_path_tables


def entries(path):
    """Each switch's routes in an LFT dump, by its GUID."""
    blocks = re.split(r"^Unicast .*? guid (0x\w+).*$", path.read_text(), flags=re.MULTILINE)[1:]
    rows = (re.findall(r"^(0x\w{4}) (\d{3}) ", block, re.MULTILINE) for block in blocks[1::2])
    return {int(guid, 16): row for guid, row in zip(blocks[::2], rows, strict=True)}


def text_of(files, name):
    return b"".join(piece if isinstance(piece, bytes) else piece.encode() for piece in files[name]()).decode()


def opensm_on(net_file, folder, *flags):
    folder.mkdir()
    with peers.ibsim(net_file, folder) as environment:
        log = peers.opensm_once(environment, folder, *flags)
    assert "SUBNET UP" in log
    return log


def test_the_files_equal_opensms_byte_for_byte(tmp_path):
    fabric = torus((5,), hosts=2, shuffle="all", speed=Speed.QDR)
    fabric.node("host-3").addresses[1] = Address(fabric.node("host-3").guid + 1, 40)  # leaves a gap in the LIDs
    write_file(tmp_path / "net", ibnetdiscover.write(fabric))
    theirs, ours = tmp_path / "theirs", tmp_path / "ours"
    opensm_on(tmp_path / "net", theirs, "-R", "updn", "-a", _root_file(fabric, tmp_path))
    opensm_on(tmp_path / "net", tmp_path / "minhop")
    for folder, names in ((theirs, ()), (tmp_path / "minhop", ("opensm.fdbs", "opensm-lid-matrix.dump"))):
        seen = load_fabric(folder / "opensm-subnet.lst")
        tables = Tables.empty(seen)
        for guid, row in entries(folder / "opensm-lfts.dump").items():
            for lid, port in row:
                tables.ports[tables.rows[guid], int(lid, 16)] = int(port)
        costs = np.array([[seen.hops_from(End(a, 0))[b] for b in tables.rows] for a in tables.rows], np.int32)
        write_files(ours, dump_files(seen, tables, costs=costs))
        for name in ("opensm-lfts.dump", "opensm-subnet.lst", "opensm.mcfdbs", *names):
            assert (ours / name).read_text() == (folder / name).read_text(), name
        assert sorted((ours / "guid2lid").read_text().split("\n")) == sorted(
            (folder / "guid2lid").read_text().split("\n")
        )


def _root_file(fabric, folder):
    write_file(folder / "roots", [f"{fabric.switches[0].guid:#x}\n"])
    return folder / "roots"


def test_odd_names_break_no_file_for_any_peer(tmp_path):
    fabric = fat_tree(radix=4)
    for node, name in zip(list(fabric.nodes.values())[::-1], ODD_NAMES * 2, strict=False):
        node.name = name
    tables = shortest_path_tables(fabric)
    ours = tmp_path / "ours"
    write_files(ours, dump_files(fabric, tables))
    for name in ("fabric.net", "opensm-subnet.lst"):
        assert set(load_fabric(ours / name).cables()) == set(fabric.cables())
    report = peers.ibdmchk(ours)
    assert "Scanned:56 CA to CA paths" in report and "no credit loops" in report and "-E-" not in report
    log = opensm_on(ours / "fabric.net", tmp_path / "theirs", "-R", "file", "-U", ours / "opensm-lfts.dump")
    assert "file tables configured" in log
    assert entries(tmp_path / "theirs/opensm-lfts.dump") == entries(ours / "opensm-lfts.dump")


def test_each_port_of_a_host_has_its_own_levels_and_ibdmchk_reads_on(tmp_path):
    fabric = mesh((3,), hosts=2)
    fabric.remove("host-5")
    host = fabric.node("host-0")
    host.port_count = 2
    fabric.connect("host-0:2", "sw-2:4")
    tables = shortest_path_tables(fabric)
    levels = np.repeat(np.array([[1], [2]], np.uint8), tables.ports.shape[1], axis=1)
    tables.service_levels = ServiceLevels({host.address(1).guid: 0, host.address(2).guid: 1}, levels)
    write_files(tmp_path, dump_files(fabric, tables))
    lines = (tmp_path / "path-sl.dump").read_text().splitlines()
    assert lines.index(f"{host.guid:#018x} 3 1") < lines.index(f"{host.address(2).guid:#018x}\t3 2")
    assert f"{fabric.node('host-1').guid:#018x} 3 0" in lines
    assert "\n1   3   : 0  1  2  3  4 " in (tmp_path / "opensm-sl2vl.dump").read_text()
    report = peers.ibdmchk(tmp_path)
    assert "no credit loops" in report and "-E-" not in report


def test_lane_maps_are_written_even_if_every_path_has_level_0(tmp_path):
    fabric = mesh((2,))
    tables, switch = shortest_path_tables(fabric), fabric.node("sw-0")
    lanes = np.tile(np.arange(16, dtype=np.uint8), (switch.port_count + 1, switch.port_count + 1, 1))
    tables.sl_to_vl[switch.guid] = lanes
    assert dump_files(fabric, tables)["opensm-sl2vl.dump"] is None
    lanes[3, 1, 0] = 1
    write_files(tmp_path, dump_files(fabric, tables))
    assert np.array_equal(load_tables(tmp_path, fabric).sl_to_vl[switch.guid], lanes)


def test_detours_and_lost_routes():
    fabric = torus((5,))
    tables = shortest_path_tables(fabric)
    row, near, far = tables.rows[fabric.node("sw-0").guid], fabric.node("sw-1"), fabric.node("sw-2")
    tables.ports[row, near.address(0).lid], tables.ports[row, far.address(0).lid] = 2, 255
    files = dump_files(fabric, tables)
    fdbs = text_of(files, "opensm.fdbs")
    assert f"0x{near.address(0).lid:04X} : 002  : 03   : No 1 hop path possible via port 001!\n" in fdbs
    assert f"0x{far.address(0).lid:04X} : UNREACHABLE\n" in fdbs
    assert text_of(files, "opensm-lfts.dump").count("portguid") == 5 * 10 - 1


def test_the_lid_matrix_counts_weights_and_saturates():
    fabric = mesh((2,))
    a, b = fabric.switches
    tables = shortest_path_tables(fabric)
    files = dump_files(fabric, tables, costs=np.array([[0, 9], [255, 0]]), hop_weights={End(a.guid, 1): 9})
    matrix = text_of(files, "opensm-lid-matrix.dump")
    assert f": 09 09 ff ff # portguid {b.guid:#018x}" in matrix
    assert f": 00 fe ff ff # portguid {a.guid:#018x}" in matrix


def test_files_that_do_not_apply_are_removed(tmp_path):
    fabric = mesh((2,))
    tables = shortest_path_tables(fabric)
    host, switch = fabric.node("host-0").address(1).guid, fabric.node("sw-1").guid
    write_run(tmp_path, dump_files(fabric, tables, host_order=[host, None], roots=[switch], compute_nodes=[host]), {})
    assert (tmp_path / "opensm-ftree-ca-order.dump").read_text() == "0x0001\thost-0\n0xFFFF\tDUMMY\n"
    assert (tmp_path / "root-guids.txt").read_text() == f"{switch:#018x}\n"
    write_run(tmp_path, dump_files(fabric, tables), {})
    always = {"fabric.net", "guid2lid", "opensm-lfts.dump", "opensm-subnet.lst", "opensm.fdbs", "opensm.mcfdbs"}
    assert {path.name for path in tmp_path.iterdir()} == {*always, "summary.json"}
    assert set(dump_files(fabric, tables)) == set(DUMP_FILES)


@pytest.mark.parametrize("text", ['Hca 1 "a"\n[1] "b"[1]\nRt 1 "b"\n[1] "a"[1]\n', 'Switch 4 "s"\n'])
def test_a_subnet_without_switches_or_without_hosts(tmp_path, text):
    fabric = parse_fabric(text)
    for lid, (node, port) in enumerate(fabric.end_ports(), 1):
        node.addresses[port] = Address(node.address(port).guid, lid)
    tables = Tables.empty(fabric)
    write_files(tmp_path, dump_files(fabric, tables, costs=np.zeros((len(tables.rows),) * 2, np.int32)))
    assert load_fabric(tmp_path / "fabric.net") == fabric


def test_lane_maps_that_are_cut_at_the_end_of_a_line_are_refused(tmp_path):
    fabric = mesh((2,))
    tables, switch = shortest_path_tables(fabric), fabric.node("sw-0")
    tables.sl_to_vl[switch.guid] = np.ones((switch.port_count + 1, switch.port_count + 1, 16), np.uint8)
    write_files(tmp_path, dump_files(fabric, tables))
    dump = tmp_path / "opensm-sl2vl.dump"
    lines = dump.read_text().splitlines(keepends=True)
    heading = max(at for at, line in enumerate(lines) if line.startswith("Switch"))
    dump.write_text("".join(lines[: heading + 4]))
    with pytest.raises(emu.InputError, match=r"opensm-sl2vl.dump:\d+: the file is cut short"):
        load_tables(tmp_path, fabric)
