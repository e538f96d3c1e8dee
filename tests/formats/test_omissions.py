"""Sound tables are never called unsound for what a tool left out of their dump."""

import os
import re
import subprocess
import tracemalloc

import pytest

import emu
from emu.base.files import write_file, write_files
from emu.fabric.lids import assign_lids
from emu.fabric.model import Address
from emu.formats.fabrics import ibnetdiscover
from emu.formats.tables import scan
from emu.formats.tables.dumps import dump_files
from tests import peers

TOP_LIDS = range(60, 131) if "EMU_EXAMPLES" in os.environ else (63, 64, 65, 128)


def routed(spec, engine="auto"):
    fabric = emu.load_fabric(spec)
    assign_lids(fabric)
    return fabric, emu.route(fabric, engine).tables


def printed(tables, guid, *, by="DR path slid 0; dlid 0; 0,1", first=0, last=None, entry=lambda lid, port: port):
    """One table as the tools print it. `entry` gives the port to print, or 255 to leave the line out."""
    last = tables.ports.shape[1] - 1 if last is None else last
    ports = ((lid, entry(lid, tables.port(guid, lid))) for lid in range(first, last + 1))
    lines = [f"{lid:#06x} {port:03} \n" for lid, port in ports if port != 255]
    heading = f"Unicast lids [{first:#x}-{last:#x}] of switch {by} guid {guid:#018x} (sw):\n"
    return "".join([heading, *lines, f"{len(lines)} valid lids dumped \n"])


def judged(tmp_path, fabric, pieces):
    write_file(tmp_path / "tables", pieces)
    tables = emu.load_tables(tmp_path / "tables", fabric)
    verdict = emu.check(fabric, tables)
    is_unsound = verdict.unreachable_pairs or verdict.unreachable_switches or verdict.credit_loop
    return "unsound" if is_unsound else "sound" if verdict.sound else "unproven", " ".join(tables.warnings)


@pytest.mark.parametrize("top", TOP_LIDS)
def test_what_the_real_tools_print(tmp_path, top):
    peers.require("dump_fts", "ibroute")
    fabric = emu.load_fabric("fattree:radix=4")
    last = (fabric.hosts if top % 3 else fabric.switches)[-1]
    port = 0 if last.is_switch else 1
    last.addresses[port] = Address(last.address(port).guid, top)
    write_file(tmp_path / "net", ibnetdiscover.write(fabric))
    with peers.ibsim(tmp_path / "net", tmp_path) as environment:

        def run(*tool):
            command = ["ibsim-run", *map(str, tool)]
            return subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True, check=True).stdout

        peers.opensm_once(environment, tmp_path, "-R", "updn")
        seen = emu.load_fabric(tmp_path)
        lids = [switch.address(0).lid for switch in seen.switches]
        whole = [[run("dump_fts", *flags)] for flags in ([], ["-a"], ["-n"])] + [[run("ibroute", lid) for lid in lids]]
        parts = [[run("ibroute", lid, 1, 10) for lid in lids], [run("dump_fts", 0, 10)]]
    for described in (seen, emu.load_fabric("fattree:radix=4")):
        for dump in whole:
            result, warnings = judged(tmp_path, described, dump)
            assert result == "sound" or (result == "unproven" and top % 64 == 0 and "multiple of 64" in warnings)
        for dump in parts:
            result, warnings = judged(tmp_path, described, dump)
            assert result == "unproven" and "that range" in warnings


def test_a_top_lid_that_is_a_multiple_of_64(tmp_path):
    fabric, tables = routed("mesh:1,hosts=63")
    [guid] = tables.rows
    for lost, expected in ((64, "unproven"), (63, "unsound"), (None, "sound")):
        dump = printed(tables, guid, entry=lambda lid, port, lost=lost: 255 if lid == lost else port)
        assert judged(tmp_path, fabric, dump)[0] == expected


def test_ports_from_128_up(tmp_path):
    fabric, tables = routed("mesh:1,hosts=128")
    [guid] = tables.rows

    def without(lost, **options):
        dump = printed(tables, guid, entry=lambda _, port: 255 if port in lost else port, **options)
        return judged(tmp_path, fabric, dump)

    result, warnings = without({128, 129, 130})
    assert result == "unproven" and "use dump_fts -a" in warnings
    result, warnings = without({128, 129, 130}, by="Lid 2")
    assert result == "unproven" and "ibroute before 2021 omits ports from 128 up" in warnings
    assert without({129})[0] == without({129}, by="Lid 2")[0] == "unsound"


@pytest.mark.parametrize("says_so", [True, False])
@pytest.mark.parametrize("block", [0, 1, 2])
@pytest.mark.parametrize("name", ["leaf-3", "spine-2"])
def test_a_block_that_could_not_be_read(tmp_path, name, block, says_so):
    fabric, tables = routed("fattree:radix=16,shuffle=guids")
    failed = fabric.node(name).guid

    def stale(lid, port):
        return port if lid // 64 != block else tables.port(failed, lid - 64) if block else 0

    dump = [printed(tables, guid, **({"entry": stale} if guid == failed else {})) for guid in tables.rows]
    message = f"SubnGet(LFT) failed on switch 'x' Node GUID {failed:#x} SMA LID 3; MAD status 0x0 AM {block:#x}\n"
    result, warnings = judged(tmp_path, fabric, dump + [message] * says_so)
    assert result == "unproven" and f"the table of {name} could not be read" in warnings


@pytest.mark.parametrize(
    "sign", ["+ dump_fts -a\n", "$ dump_fts > tables 2>&1\n", "ibwarn: [7] mad_rpc: _do_madrpc failed\n"]
)
def test_a_repeat_that_looks_right_is_believed_only_if_errors_were_kept(tmp_path, sign):
    fabric, tables = routed("fattree:down=4x40,up=1")
    dump = [printed(tables, guid) for guid in tables.rows]
    result, warnings = judged(tmp_path, fabric, dump)
    assert result == "unproven" and "repeats the last" in warnings and "2>&1" in warnings
    assert judged(tmp_path, fabric, [sign, *dump]) == ("sound", "")


@pytest.mark.parametrize("by", ["Lid 0", "DR path slid 65535; dlid 65535; 0,1"])
def test_ibroute_shows_that_a_repeat_is_true(tmp_path, by):
    fabric, tables = routed("fattree:down=4x40,up=1")
    again = [printed(tables, guid, by=by, first=64) for guid in tables.rows]
    assert judged(tmp_path, fabric, [printed(tables, guid) for guid in tables.rows] + again) == ("sound", "")


def test_a_wrong_repeat_is_a_fault_if_errors_were_kept(tmp_path):
    fabric, tables = routed("mesh:1,hosts=100")
    [guid] = tables.rows
    dump = printed(tables, guid, entry=lambda lid, _: tables.port(guid, lid % 64))
    assert judged(tmp_path, fabric, [dump])[0] == "unproven"
    assert judged(tmp_path, fabric, ["+ dump_fts\n", dump]) == ("unsound", "")


def test_the_first_block_of_a_range_may_be_zeros_and_an_empty_block_may_repeat(tmp_path):
    fabric, tables = routed("mesh:1,hosts=100")
    [guid] = tables.rows
    zeros = [printed(tables, guid, by="Lid 0", last=63), printed(tables, guid, first=70, entry=lambda *_: 0)]
    assert judged(tmp_path, fabric, zeros)[0] == "unproven"
    fabric = emu.load_fabric("mesh:1,hosts=2")
    fabric.hosts[1].addresses[1] = Address(fabric.hosts[1].address(1).guid, 130)
    assign_lids(fabric)
    dump = printed(emu.route(fabric).tables, guid, entry=lambda lid, port: 255 if lid == 130 else port)
    assert judged(tmp_path, fabric, dump)[0] == "unproven"


@pytest.mark.parametrize("chunk", [7, 1 << 20])
def test_an_error_in_the_middle_of_a_line_costs_no_entry(tmp_path, monkeypatch, chunk):
    monkeypatch.setattr("emu.formats.text._CHUNK", chunk)
    monkeypatch.setattr("emu.formats.tables.load._SIGNATURE_WITHIN_PIECES", 9)
    fabric, tables = routed("mesh:1,hosts=2")
    dump = printed(tables, *tables.rows)
    for at in range(dump.index("guid"), len(dump)):
        assert judged(tmp_path, fabric, [dump[:at], "ibwarn: [7] mad_rpc: retry\n" * 2, dump[at:]]) == ("sound", "")


@pytest.mark.parametrize(
    ("by", "errors", "expected"),
    [
        ("DR path slid 0; dlid 0; 0,1", "", "unproven"),
        (
            "DR path slid 0; dlid 0; 0,1",
            "query_smp.c:9; umad (0,1 Attr 0x12:0) bad status 110; timed out\n",
            "unproven",
        ),
        ("DR path slid 0; dlid 0; 0,1", "+ dump_fts\n", "unsound"),
        ("Lid 0", "", "unsound"),
    ],
)
def test_a_top_lid_of_0_may_be_a_switch_info_that_was_not_read(tmp_path, by, errors, expected):
    fabric, tables = routed("mesh:3")
    dump = [printed(tables, guid, by=by, last=0 if row == 1 else None) for guid, row in tables.rows.items()]
    assert judged(tmp_path, fabric, [errors, *dump])[0] == expected


def test_ranges_fill_each_other_in_and_a_low_top_among_whole_tables_is_a_fault(tmp_path):
    fabric, tables = routed("mesh:3")
    low = [printed(tables, guid, by="Lid 0", first=1, last=3) for guid in tables.rows]
    high = [printed(tables, guid, by="Lid 0", first=4) for guid in tables.rows]
    result, warnings = judged(tmp_path, fabric, low)
    assert result == "unproven" and "only LIDs 1 to 3" in warnings
    assert judged(tmp_path, fabric, low + high) == ("sound", "")
    one_short = [printed(tables, guid, last=3 if row == 1 else None) for guid, row in tables.rows.items()]
    assert judged(tmp_path, fabric, one_short) == ("unsound", "")


@pytest.fixture
def ibdiagnet_folder(tmp_path):
    write_files(tmp_path, dump_files(*routed("torus:5x5", "lash")))
    names = {"opensm.fdbs": "fdbs", "opensm-subnet.lst": "lst", "path-sl.dump": "psl"}
    for file in list(tmp_path.iterdir()):
        file.rename(tmp_path / f"ibdiagnet2.{names[file.name]}") if file.name in names else file.unlink()
    return tmp_path


def test_ibdiagnets_folder_with_its_levels_and_lanes(cli, ibdiagnet_folder):
    found = cli("check", ibdiagnet_folder, "--json").json
    assert (found["sound"], found["lanes"], found["warnings"]) == (True, 2, [])
    switches = emu.load_fabric(ibdiagnet_folder).switches
    one_lane = (f"{s.guid:#018x} {a} {b}{' 0x00' * 8}\n" for s in switches for a in range(6) for b in range(6))
    write_file(ibdiagnet_folder / "ibdiagnet2.slvl", one_lane)
    assert cli("check", ibdiagnet_folder, "--json").json["credit_loop"]


@pytest.mark.parametrize("lines_kept", [0, 36, 3 * 36 + 20, 24 * 36 + 8])
def test_lanes_that_a_cut_hides_are_never_taken_for_sound(cli, ibdiagnet_folder, lines_kept):
    switches = emu.load_fabric(ibdiagnet_folder).switches
    one_lane = [f"{s.guid:#018x} {a} {b}{' 0x00' * 8}\n" for s in switches for a in range(6) for b in range(6)]
    (ibdiagnet_folder / "ibdiagnet2.slvl").write_text("".join(one_lane[:lines_kept]))
    found = cli("check", ibdiagnet_folder, "--json").json
    assert not found["sound"] and found["unknown_pairs"] and not found["unreachable_pairs"]


@pytest.mark.parametrize("hosts_kept", [1, 12, 24])
def test_levels_that_a_cut_hides_give_no_false_credit_loop(cli, ibdiagnet_folder, hosts_kept):
    levels = ibdiagnet_folder / "ibdiagnet2.psl"
    lines = levels.read_text().splitlines(keepends=True)
    levels.write_text("".join(lines[: len(lines) // 25 * hosts_kept]))
    found = cli("check", ibdiagnet_folder, "--json").json
    assert not found["sound"] and found["unknown_pairs"] and not found["credit_loop"]
    assert f"the SLs of {25 - hosts_kept} host port" in found["warnings"][0]


def test_opensms_lane_dump_must_list_every_host(cli, tmp_path):
    write_files(tmp_path, dump_files(*routed("torus:5", "lash")))
    dump = tmp_path / "opensm-sl2vl.dump"
    dump.write_text("\n\n".join(table for table in dump.read_text().split("\n\n") if '"host-3"' not in table))
    found = cli("check", tmp_path, "--json").json
    assert found["unknown_pairs"] and "the lanes of 1 host port are not listed: host-3:1" in found["warnings"][0]


def test_multicast_trees_that_lead_to_an_unlisted_switch_are_in_doubt(cli, tmp_path):
    emu.run("torus:3x3", partitions=["Default=0x7fff, ipoib : ALL=full ;"]).write(tmp_path)
    assert cli("check", tmp_path, "--json").json["sound"]
    dump = tmp_path / "opensm.mcfdbs"
    dump.write_text(dump.read_text().rpartition("Switch")[0])
    found = cli("check", tmp_path, "--json").json
    assert not found["sound"] and "seems cut short" in found["warnings"][0]


def test_an_empty_lane_dump_leaves_tables_without_levels_sound(cli, tmp_path):
    write_files(tmp_path, dump_files(*routed("fattree:radix=4,levels=2", "ftree")))
    (tmp_path / "ibdiagnet2.slvl").write_text("# no rows\n")
    assert cli("check", tmp_path, "--json").json["sound"]


@pytest.mark.parametrize("state", ["INI", "ARM"])
def test_a_cable_that_is_not_active_carries_nothing(cli, ibdiagnet_folder, state):
    listed = ibdiagnet_folder / "ibdiagnet2.lst"
    listed.write_text(re.sub("LOG=ACT", f"LOG={state}", listed.read_text(), count=1))
    found = cli("check", ibdiagnet_folder, "--json").json
    assert found["unreachable_pairs"] == 48 and {path["outcome"] for path in found["failed_paths"]} == {
        "inactive_cable"
    }
    assert "is not active" in cli("trace", listed, "host-1", "host-0", "--tables", ibdiagnet_folder).out
    assert cli("run", listed).status == 0  # a manager activates it


def test_the_list_beside_the_tables_tells_what_was_not_active(cli, tmp_path):
    fabric, tables = routed("mesh:2")
    tables.inactive = frozenset({fabric.end("sw-0:1")})
    write_files(tmp_path, dump_files(fabric, tables))
    found = cli("check", tmp_path / "fabric.net", "--tables", tmp_path, "--json").json
    assert found["unreachable_pairs"] == 2 and "not Active" in found["warnings"][0]


def test_a_dump_may_be_as_large_as_its_fabric_needs_and_is_not_held_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(scan, "MAX_TABLE_FILE_BYTES", 1000)
    monkeypatch.setattr(scan, "MAX_TABLE_FILE_LINES", 1000)
    monkeypatch.setattr(scan, "_REMEMBERED_LINES", 1000)
    monkeypatch.setattr("emu.formats.text._CHUNK", 1 << 14)
    fabric, tables = routed("fattree:down=1x200,up=1")
    write_files(tmp_path, dump_files(fabric, tables))
    tracemalloc.start()
    found = emu.load_tables(tmp_path, fabric)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (found.ports == tables.ports).all() and peak_bytes < (tmp_path / "opensm-lfts.dump").stat().st_size / 3


@pytest.mark.parametrize(("name", "unknown"), [("top-lid-64", 62), ("port-128", 2), ("failed-read", 26)])
def test_the_reported_dumps(cli, corpus, name, unknown):
    found = cli("check", corpus / f"reported/{name}.net", "--tables", corpus / f"reported/{name}.fts", "--json").json
    assert (found["unreachable_pairs"], found["unknown_pairs"], len(found["warnings"])) == (0, unknown, 1)
