"""Port groups in files, and the dumps that show adaptive routing without them."""

import gzip
import re
import shutil

import pytest

import emu

TREE = "fattree:radix=4,levels=2"
FAR = "ibdiagnet2.far"


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    result = emu.run(TREE, engine="ar_ftree")
    result.write(folder := tmp_path_factory.mktemp("far"))
    return result, folder


@pytest.fixture
def folder(written, tmp_path):
    return shutil.copytree(written[1], tmp_path / "site")


def loaded(folder, name=""):
    fabric = emu.load_fabric(folder / "fabric.net")
    return fabric, emu.load_tables(folder / name, fabric)


def word(folder, name=""):
    verdict = emu.check(*loaded(folder, name))
    return "sound" if verdict.sound else "unsound" if verdict.unreachable_pairs or verdict.credit_loop else "unproven"


def edit(folder, old, new, count=1):
    text, changes = re.subn(old, new, (folder / FAR).read_text(), count=count)
    assert changes
    (folder / FAR).write_text(text)


def without_groups(folder):
    (folder / FAR).unlink()
    (folder / "summary.json").unlink()


def db_csv(fabric, ar_info):
    nodes = [f'"{node.name}",{node.port_count},{int(node.kind)},{node.guid:#x}' for node in fabric.nodes.values()]
    ends = [(node, port, node.address(port)) for node, port in fabric.end_ports()]
    ports = [f"{node.guid:#x},{port},{address.guid:#x},{address.lid}" for node, port, address in ends]
    links = [f"{cable.a.guid:#x},{cable.a.port},{cable.b.guid:#x},{cable.b.port}" for cable in fabric.cables()]
    tables = {
        "NODES": ["NodeDesc,NumPorts,NodeType,NodeGUID", *nodes],
        "PORTS": ["NodeGuid,PortNum,PortGuid,LID", *ports],
        "LINKS": ["NodeGuid1,PortNum1,NodeGuid2,PortNum2", *links],
        "AR_INFO": ["NodeGUID,e,by_sl_en,enable_by_sl_mask", *ar_info],
    }
    return "".join("\n".join([f"START_{name}", *rows, f"END_{name}\n"]) for name, rows in tables.items())


@pytest.mark.parametrize("options", [{}, {"lmc": 2, "ar_sl_mask": 0x00F1}, {"ar_sl_mask": 0}])
def test_groups_come_back_from_a_folder_from_beside_a_table_and_alone(tmp_path, options):
    result = emu.run("fattree:radix=4,levels=3,cut=1", engine="ar_updn", **options)
    result.write(tmp_path / "out")
    (tmp_path / "alone").mkdir()
    (tmp_path / "alone/groups.gz").write_bytes(gzip.compress((tmp_path / "out" / FAR).read_bytes()))
    for name in ("", "opensm.fdbs", FAR, "../alone/groups.gz", "../alone"):
        fabric, tables = loaded(tmp_path / "out", name)
        assert (tables.digest(fabric), tables.warnings) == (result.routes_digest, [])
        assert tables.groups.sl_masks == result.tables.groups.sl_masks


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (" +", "\t"),
        ("Free", "HBF"),
        ("Free", "Bounded"),
        ("SL mask: 0xffff", "en_sl: 0,1,2\n7 more settings"),
        (r"(\d),", r"\1, "),
        (r"\n\Z", ""),
    ],
)
def test_spacing_states_and_strange_settings_change_nothing(written, folder, old, new):
    edit(folder, old, new, count=0)
    fabric, tables = loaded(folder)
    assert (tables.digest(fabric), tables.warnings) == (written[0].routes_digest, [])


@pytest.mark.parametrize("new", ["0 0 0 1,3,4,", "0 0 0 3,4,\n0 1 0 1,"])
def test_a_bad_member_of_any_sub_group_is_unsound(folder, new):
    edit(folder, r"0 +0 +0 +3,4,", new)
    assert word(folder) == "unsound"


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (r"0 +0 +0 +3,4,\n", "", "a group that is not listed"),
        (r"3,4,", "3,4,9,", "a port that the switch lacks"),
        (r"3,4,", "3,4,\n0 1 x 1,", "cannot be read"),
        (r"Free", "Loose", "cannot be read"),
        (r"0x0001 .*\n", "", "different moments"),
        (r"(0x0001 .*\n)", r"\g<1>0x0002 001 Free 0\n", "not known"),
        (r"\Z", "PLFT_NUM: 1, top: 0x0001\n0x0001 2 Static 0\n", "several pLFTs"),
        (r"(?s)\nSwitch.*?(?=\nSwitch)", "", "not listed"),
    ],
)
def test_groups_in_doubt_are_unproven(folder, old, new, cause):
    edit(folder, old, new)
    assert word(folder) == "unproven"
    assert cause in loaded(folder)[1].warnings[0]


def test_no_cut_of_the_file_is_sound_unless_nothing_is_lost(written, folder):
    text = (folder / FAR).read_text()
    for size in range(0, len(text) - 20, 131):
        (folder / FAR).write_text(text[:size])
        assert word(folder) == "unproven"
        if size > 200:
            assert word(folder, FAR) == "unproven"


def test_a_group_number_that_may_have_lost_a_digit_is_in_doubt(folder):
    head, mark, last = (folder / FAR).read_text().rpartition("Groups Definition:\n")
    last = re.sub(r"\S+ +\S+\n\Z", "Free 1", last)
    (folder / FAR).write_text(f"{head}{mark}1 0 0 1,\n12 0 0 2,\n{last}")
    assert "may be cut short" in loaded(folder)[1].warnings[0]


def test_a_runs_folder_that_has_lost_its_groups_is_unproven(folder):
    (folder / FAR).unlink()
    assert word(folder) == word(folder, "opensm-lfts.dump") == "unproven"


def test_a_static_run_removes_or_disowns_the_groups_of_the_last(folder):
    static, text = emu.run(TREE, engine="ftree"), (folder / FAR).read_text()
    static.write(folder)
    assert not (folder / FAR).exists()
    (folder / FAR).write_text(text)
    static.write(folder)
    assert (word(folder), loaded(folder)[1].groups) == ("sound", None)


def test_an_ar_file_is_unproven(folder):
    without_groups(folder)
    assert word(folder) == "sound"
    (folder / "ibdiagnet2.ar").write_text("dump_ar: Switch 0x0002c90200000001\n")
    assert word(folder) == "unproven"


@pytest.mark.parametrize(("enabled", "cut", "status"), [(1, 0, 1), (0, 0, 0), (0, 14, 1)])
def test_ar_info_shows_adaptive_routing_as_the_fabric_and_beside_the_tables(cli, folder, enabled, cut, status):
    fabric = loaded(folder)[0]
    without_groups(folder)
    text = db_csv(fabric, [f"{fabric.node('leaf-0').guid:#x},{enabled},0,0"])
    (file := folder.parent / "ibdiagnet2.db_csv").write_text(text[: len(text) - cut])
    outcomes = [cli("check", file, "--tables", folder, "--json")]
    shutil.move(file, folder)
    outcomes.append(cli("check", folder / "fabric.net", "--tables", folder, "--json"))
    for outcome in outcomes:
        assert (outcome.status, outcome.json["unreachable_pairs"]) == (status, 0)
        assert bool(outcome.json["unknown_pairs"]) == bool(status)


@pytest.mark.parametrize("row", ["{guid},1", "{guid}"])
def test_ar_info_counts_in_a_db_csv_that_is_otherwise_unreadable(folder, row):
    guid = hex(loaded(folder)[0].node("leaf-0").guid)
    without_groups(folder)
    (folder / "ibdiagnet2.db_csv").write_text(f"START_AR_INFO\nNodeGUID,e\n{row.format(guid=guid)}\nEND_AR_INFO\n")
    assert word(folder) == "unproven"


def test_an_empty_far_is_believed_if_ar_info_shows_no_switch_to_adapt(folder):
    (folder / FAR).write_text("# nothing\nFile version: 2\n")
    assert word(folder) == "unproven"
    (folder / "ibdiagnet2.db_csv").write_text(db_csv(emu.load_fabric(folder / "fabric.net"), []))
    assert word(folder) == "sound"


@pytest.mark.parametrize(("settings", "status"), [("ar_ftree,ar_updn", 1), ("ar_updn\nar_mode 0", 0), ("ftree", 0)])
@pytest.mark.parametrize("command", [["check"], ["compare"], ["trace", "host-0", "host-7"]])
def test_static_tables_are_unproven_under_an_adaptive_opensm_conf(cli, folder, command, settings, status):
    without_groups(folder)
    (config := folder.parent / "opensm.conf").write_text(f"routing_engine {settings}\n")
    outcome = cli(command[0], folder / "fabric.net", *command[1:], "--tables", folder, "-F", config)
    assert (outcome.status, outcome.err.count("port groups of 6 switches are not known")) == (status, status)
