import contextlib
import gzip
import re

import numpy as np
import pytest
from hypothesis import example, given, settings, strategies as st

from emu.base.errors import EmuError, InputError, LimitError
from emu.base.files import write_files
from emu.base.randomness import Stream
from emu.fabric.model import Address
from emu.formats.tables import scan
from emu.formats.tables.dumps import dump_files
from emu.formats.tables.load import load_tables
from emu.verify.checker import check
from tests.verify.builders import cabled, guid_of, line, point, random_case, random_levels, shortest_tables

FABRIC = line(3)
TABLES = shortest_tables(FABRIC)


def ibroute(switch, *, named=True, fabric=FABRIC, tables=TABLES):
    node = fabric.node(switch)
    lines = [
        f"Unicast lids [0x0-{len(tables.lids):#x}] of switch DR path slid 0; dlid 0; 0,1 guid {node.guid:#018x} (sw):",
        "  Lid  Out   Destination",
        "       Port     Info ",
    ]
    for guid, lid in sorted(tables.lids.items(), key=lambda item: item[1]):
        owner = f": (Channel Adapter portguid {guid:#018x}: 'a name')" if named else ""
        lines.append(f"{lid:#06x} {tables.port(node.guid, lid):03} {owner}")
    return "\n".join([*lines, f"{len(tables.lids)} valid lids dumped \n"])


def dump_fts(**options):
    return "ibwarn: [1] sim_connect: attached\n" + "".join(ibroute(name, **options) for name in ("s0", "s1", "s2"))


def without_lids(fabric):
    bare = fabric.copy()
    for node, port in bare.end_ports():
        node.addresses[port] = Address(node.address(port).guid)
    return bare


def assert_intact(found):
    assert (found.rows, found.lids, found.unknown, found.warnings) == (TABLES.rows, TABLES.lids, None, [])
    assert np.array_equal(found.ports, TABLES.ports)


@pytest.fixture
def dumps(tmp_path):
    write_files(tmp_path, dump_files(FABRIC, TABLES))
    return tmp_path


@pytest.fixture
def routes(tmp_path):
    for name in ("s0", "s1", "s2"):
        (tmp_path / f"{name}.txt").write_text(ibroute(name))
    return tmp_path


def edit(file, pattern, replacement):
    text, count = re.subn(pattern, replacement, file.read_text(), count=1)
    assert count
    file.write_text(text)


@pytest.mark.parametrize("name", [".", "opensm-lfts.dump", "opensm.fdbs"])
def test_opensm_dumps_bring_their_own_lids(dumps, name):
    assert_intact(load_tables(dumps / name, without_lids(FABRIC)))


def test_a_folder_of_ibroute_files(routes):
    (routes / "notes").write_text("taken on a Tuesday\n")
    assert_intact(load_tables(routes, without_lids(FABRIC)))


@pytest.mark.parametrize(
    "save",
    [
        str.encode,
        lambda text: text.replace(" ", "\xa0").encode(),
        lambda text: re.sub("Unicast.*", "\x1b[32m\\g<0>\x1b[0m", text).encode(),
        lambda text: gzip.compress(text.encode(), mtime=0),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: text.replace("\n", " \n\n\t").replace(" ", "\t").rstrip().encode(),
        lambda text: text.replace("0x0003", "ibwarn: [1] mad_rpc: retrying\n0x0003").encode(),
    ],
)
def test_dump_fts_output_as_people_save_it(tmp_path, save):
    (tmp_path / "all").write_bytes(save(dump_fts()))
    assert_intact(load_tables(tmp_path / "all", without_lids(FABRIC)))


def test_tables_that_span_pieces_of_the_text(dumps, monkeypatch):
    monkeypatch.setattr("emu.formats.text._CHUNK", 90)
    monkeypatch.setattr(scan, "_REMEMBERED_LINES", 2)
    assert_intact(load_tables(dumps, FABRIC))


def test_lids_come_from_guid2lid_then_subnet_lst_then_the_fabric(dumps):
    fdbs = dumps / "opensm.fdbs"
    for spare in ("guid2lid", "opensm-subnet.lst"):
        assert_intact(load_tables(fdbs, without_lids(FABRIC)))
        (dumps / spare).unlink()
    assert_intact(load_tables(fdbs, FABRIC))
    with pytest.raises(InputError, match="nothing tells which LID"):
        load_tables(fdbs, without_lids(FABRIC))


def test_a_bad_guid2lid_is_passed_over_with_a_warning(dumps):
    (dumps / "guid2lid").write_text("0x1 0x2 0x2\nnonsense\n")
    found = load_tables(dumps / "opensm.fdbs", without_lids(FABRIC))
    assert found.lids == TABLES.lids and "guid2lid:2: expected a GUID" in found.warnings[0]


def test_stale_lids_in_the_fabric_lose_to_the_dump_or_are_warned_of(tmp_path):
    stale = FABRIC.copy()
    for host, other in zip(stale.hosts, ("h1", "h2", "h0"), strict=True):
        host.addresses[1] = Address(host.address(1).guid, FABRIC.node(other).address(1).lid)
    (tmp_path / "named").write_text(dump_fts())
    (tmp_path / "bare").write_text(dump_fts(named=False))
    assert_intact(load_tables(tmp_path / "named", stale))
    assert "LIDs were taken from the fabric" in load_tables(tmp_path / "bare", stale).warnings[0]


def test_a_new_host_does_not_borrow_the_lid_of_another(dumps):
    grown = cabled(3, [(0, 1), (1, 2)], [0, 1, 2, 2])
    grown.node("h3").addresses[1] = Address(guid_of(grown, "h3"), 2)
    assert load_tables(dumps, grown).lids == TABLES.lids


def test_port_guids_that_ibsim_rewrote(dumps):
    real = without_lids(FABRIC)
    for host in real.hosts:
        host.addresses[1] = Address(host.guid)
    for name in ("opensm-lfts.dump", "opensm.fdbs"):
        assert check(real, load_tables(dumps / name, real)).sound


def test_the_lines_of_a_dump_tell_the_lmc(tmp_path):
    fabric, host = cabled(1, [], [0]), 0x100001
    (tmp_path / "lmc").write_text(
        "Unicast lids [0x0-0x5] of switch Lid 1 guid 0x0000000000001000 (s0):\n"
        "0x0001 000 : (Switch portguid 0x0000000000001000: 's0')\n"
        f"0x0004 001 : (Channel Adapter portguid {host:#018x}: 'h0')\n"
        f"0x0005 001 : (path #2 out of 2: portguid {host:#018x})\n"
        "3 valid lids dumped\n"
    )
    found = load_tables(tmp_path / "lmc", fabric)
    assert (found.lids, found.lmcs, found.warnings) == ({0x1000: 1, host: 4}, {host: 1}, [])


def test_a_missing_entry_in_a_whole_table_is_no_route(tmp_path):
    tables = shortest_tables(FABRIC)
    point(FABRIC, tables, "s1", "h2", 255)
    write_files(tmp_path, dump_files(FABRIC, tables))
    for name in ("opensm-lfts.dump", "opensm.fdbs"):
        verdict = check(FABRIC, load_tables(tmp_path / name, FABRIC))
        assert (verdict.unreachable_pairs, verdict.unknown_pairs) == (2, 0)


@pytest.mark.parametrize(
    ("pattern", "replacement", "words", "doubtful"),
    [
        (r"(?s)0x0005.*", "", "it is cut short after LID 4", [5, 6]),
        (r"(?s)(0x0005 00).*", r"\1", "it is cut short after LID 4", [5, 6]),
        (r"0x0004.*\n", r"\g<0>0x0004 009\n", "its entries for LID 4 disagree", [4]),
        (r"0x0004.*\n", "", "it has 5 entries of 6", [4]),
        (r"0x0004 0", "0x0004 9", "it has 5 entries of 6", [4]),
    ],
)
def test_a_damaged_table_is_named_and_left_in_doubt(routes, pattern, replacement, words, doubtful):
    edit(routes / "s1.txt", pattern, replacement)
    found = load_tables(routes, FABRIC)
    [warning] = found.warnings
    assert "s1.txt:1: the table of s1 is damaged" in warning and words in warning
    assert np.argwhere(found.unknown[:, 1:]).tolist() == [[1, lid - 1] for lid in doubtful]
    verdict = check(FABRIC, found)
    assert not verdict.sound and verdict.unreachable_pairs == verdict.unreachable_switches == 0


def test_a_garbled_line_is_named(dumps):
    edit(dumps / "opensm-lfts.dump", "0x0002 0", "0x00?2 0")
    assert "line 3 cannot be read" in load_tables(dumps, FABRIC).warnings[0]


@pytest.mark.parametrize("name", ["opensm-lfts.dump", "opensm.fdbs"])
def test_a_dump_cut_anywhere_makes_no_pair_unreachable(dumps, name):
    text = (dumps / name).read_text()
    for length in range(text.index("\n"), len(text), 11):
        (dumps / name).write_text(text[:length])
        found = load_tables(dumps / name, FABRIC)
        verdict = check(FABRIC, found)
        assert verdict.unreachable_pairs == verdict.unreachable_switches == 0, length
        assert verdict.sound or found.warnings, length


@pytest.mark.parametrize("content", [b"", b"ibroute: iberror: failed\n", gzip.compress(b"x" * 99, mtime=0)[:20]])
def test_a_switch_with_no_table_is_unknown(routes, content):
    (routes / "s2.txt").write_bytes(content)
    found = load_tables(routes, FABRIC)
    assert "there is no table for 1 switch: s2" in found.warnings and "s2.txt" in "".join(found.warnings)
    verdict = check(FABRIC, found)
    assert (verdict.unreachable_pairs, verdict.unknown_pairs) == (0, 4)


def test_two_dumps_of_a_switch_must_agree(routes):
    (routes / "s3.txt").write_text(ibroute("s1"))
    assert_intact(load_tables(routes, FABRIC))
    edit(routes / "s3.txt", r"0x0002 \d+", "0x0002 009")
    found = load_tables(routes, FABRIC)
    assert "s3.txt:1" in found.warnings[0] and np.argwhere(found.unknown).tolist() == [[1, 2]]


def test_entries_that_lost_their_heading_are_not_given_to_another_switch(dumps):
    edit(dumps / "opensm-lfts.dump", r"dumped\nUnicast.*", "dumped")
    found = load_tables(dumps, FABRIC)
    assert "opensm-lfts.dump:9: entries under no switch's heading" in found.warnings[0]
    assert check(FABRIC, found).unreachable_pairs == 0


def test_tables_of_switches_that_are_gone_are_skipped(dumps):
    assert "1 switch not in the fabric: 0x0000000000001002" in load_tables(dumps, line(2)).warnings[0]


def test_files_that_hold_no_tables_for_the_fabric_are_refused(dumps):
    with pytest.raises(InputError, match=r"fabric\.net: no forwarding table was found"):
        load_tables(dumps / "fabric.net", FABRIC)
    with pytest.raises(InputError, match="absent: cannot be read"):
        load_tables(dumps / "absent", FABRIC)
    (dumps / "other").write_text(ibroute("s2"))
    with pytest.raises(InputError, match="for another fabric"):
        load_tables(dumps / "other", line(2))


@pytest.mark.parametrize("limit", ["MAX_TABLE_FILE_BYTES", "MAX_TABLE_FILE_LINES"])
def test_a_dump_past_a_limit_is_refused(routes, monkeypatch, limit):
    monkeypatch.setattr(scan, limit, 5)
    monkeypatch.setattr("emu.formats.tables.load.MAX_UNICAST_LID", 0)
    with pytest.raises(LimitError, match="limit of 5"):
        load_tables(routes, FABRIC)


def test_a_path_sl_line_names_a_host_or_one_of_its_ports(dumps):
    fabric = FABRIC.copy()
    fabric.connect("h0:2", "s2:9")
    (dumps / "path-sl.dump").write_text("# by hand\n0x100000 4 3\n0x100000 5 2\n\n0x100002 5 7\n0xdead 4 1\n")
    found = load_tables(dumps, fabric)
    assert [found.level(guid, lid) for guid in (0x100001, 0x100002) for lid in (4, 5, 6)] == [3, 2, 0, 3, 7, 0]
    assert "no SL is listed for" in found.warnings[-1]


@pytest.mark.parametrize(
    ("name", "text"),
    [("path-sl.dump", "0x1 2 3\n0x1 2 16\n"), ("opensm-sl2vl.dump", 'Switch 0x1000, base LID 1, "s0"\n1 2 : 0 1 2\n')],
)
def test_a_bad_line_about_lanes_is_an_error(dumps, name, text):
    (dumps / name).write_text(text)
    with pytest.raises(InputError, match=f"{name}:2: expected"):
        load_tables(dumps, FABRIC)


def test_switches_that_the_lane_dump_leaves_out_are_in_doubt(dumps):
    (dumps / "opensm-sl2vl.dump").write_text('Switch 0x1000, base LID 1, "s0"\n1 2 :' + " 3" * 16)
    found = load_tables(dumps, FABRIC)
    assert found.sl_to_vl[0x1000][1:3, 2, 5].tolist() == [3, 5]
    assert "the lanes of 3 switches are not all listed: s0, s1" in found.warnings[0]
    assert check(FABRIC, found).unknown_pairs == 6


def figures(verdict):
    numbers = {key: value for key, value in verdict.to_json().items() if not isinstance(value, list)}
    return numbers, verdict.credit_loop, verdict.channel_routes


@given(seed=st.integers(0, 1 << 32))
@example(seed=3265)
def test_written_dumps_get_the_verdict_of_their_tables(tmp_path_factory, seed):
    _, fabric, tables = random_case(seed)
    folder = tmp_path_factory.mktemp("dumps")
    write_files(folder, dump_files(fabric, tables))
    for name in ("opensm-lfts.dump", "opensm.fdbs"):
        assert figures(check(fabric, load_tables(folder / name, fabric))) == figures(check(fabric, tables))


NAMES = ["opensm-lfts.dump", "opensm.fdbs", "routes", "guid2lid", "path-sl.dump", "opensm-sl2vl.dump"]
SCRAPS = [b"", b"\n", b"0", b"9999", b"ffff", b"0xbfff 255\n", b"-", b":", b"\xff", b"\0", "\u0663".encode(), b" " * 99]


@settings(max_examples=4 * settings().max_examples)
@given(st.sampled_from(NAMES), st.integers(0, 1 << 32))
def test_fuzz_table_readers(tmp_path_factory, name, seed):
    stream, tables, folder = Stream(seed, "fuzz"), shortest_tables(FABRIC), tmp_path_factory.mktemp("fuzz")
    random_levels(stream, FABRIC, tables)
    write_files(folder, dump_files(FABRIC, tables) | {"routes": lambda: [dump_fts()]})
    data = bytearray((folder / name).read_bytes() if (folder / name).exists() else b"")
    for _ in range(stream.between(1, 5)):
        at, other = stream.below(len(data) + 1), stream.below(len(data) + 1)
        data[at : at + stream.choice([0, 1, 4, 80, 9999])] = stream.choice([*SCRAPS, data[other : other + 150]])
    (folder / name).write_bytes(data)
    with contextlib.suppress(EmuError):
        found = load_tables(folder / (name if name in NAMES[:3] else "opensm.fdbs"), without_lids(FABRIC))
        verdict = check(FABRIC, found)
        assert verdict.sound != bool(verdict.to_json()["problems"])
