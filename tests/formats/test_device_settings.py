"""`emu check` judges the ports' settings, LinearFDBTop and hosts' lane maps where a dump holds them."""

import re

import pytest

import emu
from emu.base.files import write_file, write_files
from emu.formats.fabrics import ibnetdiscover
from emu.formats.tables.dumps import dump_files
from tests.formats.test_omissions import printed, routed

TREE = "fattree:radix=4,levels=2"
IBROUTE = "DR path slid 65535; dlid 65535; 0,1"
USUAL = {"PortState": 4, "NMTU": 5, "OpVLs": 4}


def db_csv(fabric, usual=USUAL, changes=None, tops=None):
    """`changes` has the cells that differ, by port. `tops` is by switch."""
    changed = {fabric.end(port): cells for port, cells in (changes or {}).items()}
    top = max(node.address(port).lid for node, port in fabric.end_ports())
    nodes = [f'"{node.name}",{node.port_count},{int(node.kind)},{node.guid:#x}' for node in fabric.nodes.values()]
    ports = []
    for node in fabric.nodes.values():
        for port in range(not node.is_switch, node.port_count + 1):
            cells = usual if port in node.links else {"PortState": 1, "NMTU": 1, "OpVLs": 1}
            values = ",".join(map(str, (cells | changed.get((node.guid, port), {})).values()))
            ports.append(f"{node.guid:#x},{node.address(port).guid:#x},{port},{node.address(port).lid},2,512,{values}")
    sections = {
        "NODES": ["NodeDesc,NumPorts,NodeType,NodeGUID", *nodes],
        "PORTS": ["NodeGuid,PortGuid,PortNum,LID,LinkWidthActv,LinkSpeedActv,PortState,NMTU,OpVLs", *ports],
        "SWITCHES": [
            "NodeGUID,LinearFDBTop",
            *(f"{each.guid:#x},{(tops or {}).get(each.name, top)}" for each in fabric.switches),
        ],
        "LINKS": [
            "NodeGuid1,PortNum1,NodeGuid2,PortNum2",
            *(f"{each.a.guid:#x},{each.a.port},{each.b.guid:#x},{each.b.port}" for each in fabric.cables()),
        ],
    }
    return "".join("\n".join([f"START_{name}", *rows, f"END_{name}\n\n"]) for name, rows in sections.items())


def net_dump(fabric, usual=USUAL, changes=None):
    changed = {fabric.end(port): cells for port, cells in (changes or {}).items()}
    lines = []
    for switch in fabric.switches:
        lines.append(f'"{switch.name}", Mellanox, {switch.guid:#018x}, LID {switch.address(0).lid}')
        lines.append("# : IB# : Sta : MTU : LWA : LSA : Neighbor Guid : N# : NLID : Neighbor Description")
        for port, link in sorted(switch.links.items()):
            cells = usual | changed.get((switch.guid, port), {})
            state = {2: "INI", 3: "ARM", 4: "ACT"}[cells["PortState"]]
            peer = fabric.nodes[link.peer_guid]
            far = f'{peer.guid:#018x} : {link.peer_port} : {peer.address(link.peer_port).lid} : "{peer.name}"'
            lines.append(f"{port} : {port} : {state} : {cells['NMTU']} : 4x : 25 : {far}")
    return "\n".join(lines) + "\n"


def problems(fabric_file, tables_path):
    fabric = emu.load_fabric(fabric_file)
    verdict = emu.check(fabric, emu.load_tables(tables_path, fabric))
    return "sound" if verdict.sound else " ".join(verdict.problems)


@pytest.fixture(params=["as the fabric", "beside the tables"])
def judge(request, tmp_path):
    def judged(form, spec=TREE, engine="auto", **details):
        fabric, tables = routed(spec, engine)
        write_files(tmp_path / "tables", dump_files(fabric, tables))
        is_beside = request.param == "beside the tables"
        dump = tmp_path / ("tables" if is_beside else "") / f"ibdiagnet2.{form.__name__}"
        dump.write_text(form(fabric, **details))
        write_file(tmp_path / "net", ibnetdiscover.write(fabric))
        return problems(tmp_path / "net" if is_beside else dump, tmp_path / "tables")

    return judged


FORMS = pytest.mark.parametrize("form", [db_csv, net_dump])


@FORMS
@pytest.mark.parametrize("code", [4, 5, "N/A", 0, 9])
def test_one_mtu_throughout_is_sound(judge, form, code):
    assert judge(form, usual=USUAL | {"NMTU": code}) == "sound"


@FORMS
@pytest.mark.parametrize("port", ["leaf-1:3", "leaf-1:1"])
def test_one_narrow_link_is_not(judge, form, port):
    found = judge(form, usual=USUAL | {"NMTU": 4}, changes={port: {"NMTU": 3}})
    assert f"{port} has a NeighborMTU of 1,024 bytes, and hosts send packets of 2,048" in found


@FORMS
def test_wide_links_between_narrower_hosts_are_sound(judge, form):
    wide = {f"{leaf}:{port}": {"NMTU": 5} for leaf in ("leaf-0", "leaf-1", "spine-0", "spine-1") for port in (3, 4)}
    assert judge(form, usual=USUAL | {"NMTU": 4}, changes=wide) == "sound"


@FORMS
@pytest.mark.parametrize(("code", "word"), [(2, "Init"), (3, "Armed")])
def test_a_port_that_is_not_active_is_named_with_its_state(judge, form, code, word):
    assert f"leaf-1:3 is in state {word}" in judge(form, changes={"leaf-1:3": {"PortState": code}})


def test_lanes_that_are_off_count_only_if_the_routes_use_them(judge):
    assert judge(db_csv, usual=USUAL | {"OpVLs": 1}) == "sound"
    assert judge(db_csv, "torus:6", "lash", usual=USUAL | {"OpVLs": 2}) == "sound"
    assert "OperationalVLs turn on only 1 lane" in judge(db_csv, "torus:6", "lash", usual=USUAL | {"OpVLs": 1})


def test_a_low_top_hides_the_routes_that_the_manager_dumped(judge):
    assert "leaf-1 has LinearFDBTop 5, which is below LID" in judge(db_csv, tops={"leaf-1": 5})
    assert judge(db_csv, tops={"leaf-1": "N/A", "leaf-2": 4000}) == "sound"


@pytest.mark.parametrize(
    ("by", "listed_top", "is_named"),
    [("DR path slid 0; dlid 0; 0,1", None, True), (IBROUTE, None, False), (IBROUTE, 5, True)],
    ids=["dump_fts", "ibroute, which may have been given a range", "ibroute with a db_csv"],
)
def test_a_short_range_shows_the_top_only_where_nothing_else_explains_it(tmp_path, by, listed_top, is_named):
    fabric, tables = routed(TREE)
    short = fabric.node("leaf-1").guid
    write_file(
        tmp_path / "t", [printed(tables, guid, by=by, last=5 if guid == short else None) for guid in tables.rows]
    )
    (tmp_path / "f").write_text(db_csv(fabric, tops={"leaf-1": listed_top or "N/A"}))
    found = problems(tmp_path / "f", tmp_path / "t")
    assert found != "sound"
    assert ("leaf-1 has LinearFDBTop 5" in found) == is_named


def test_a_table_that_was_read_beyond_a_listed_top_outdates_it(tmp_path):
    fabric, tables = routed(TREE)
    write_file(tmp_path / "t", [printed(tables, guid, by=IBROUTE) for guid in tables.rows])
    (tmp_path / "f").write_text(db_csv(fabric, tops={"leaf-1": 5}))
    assert problems(tmp_path / "f", tmp_path / "t") == "sound"


def test_a_damaged_file_beside_the_tables_is_named_and_not_judged(tmp_path):
    fabric, tables = routed(TREE)
    write_files(tmp_path, dump_files(fabric, tables))
    (tmp_path / "ibdiagnet2.db_csv").write_text(db_csv(fabric)[:700])
    (warning,) = emu.load_tables(tmp_path, fabric).warnings
    assert re.search(r"ibdiagnet2.db_csv.*cut short.*not judged", warning)


async def test_a_hosts_lane_map_goes_into_the_dump_and_is_judged(emulator, tmp_path):
    async with emulator.run("torus:6", engine="lash") as net:
        await net.settle()
        await net.scribble("host-3", "SLtoVLMappingTable", lanes=bytes([15]) * 16)
        net.result().write(tmp_path)
    assert re.search(r"host-3\S* maps SL \d to VL15", problems(tmp_path, tmp_path))


@pytest.mark.parametrize("by_node_guid", [True, False])
def test_ibdiagnets_row_for_a_host_is_judged(tmp_path, by_node_guid):
    fabric, tables = routed(TREE)
    write_files(tmp_path, dump_files(fabric, tables))
    host = fabric.node("host-3")
    guid = host.guid if by_node_guid else host.address(1).guid
    (tmp_path / "ibdiagnet2.slvl").write_text(f"{guid:#018x} 0 1{' 0xff' * 8}\n")
    assert re.search(r"host-3\S* maps SL 0 to VL15", problems(tmp_path, tmp_path))
