import contextlib
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
from hypothesis import given, strategies as st

import emu
from emu.base.errors import EmuError, InputError
from emu.programs.launch import search_path
from emu.scenario.config.setup import configured
from tests import peers

TREE = "fattree:radix=4,levels=2"


def saved(folder, text, name="opensm.conf"):
    (folder / name).write_text(text)
    return folder / name


def options_of(folder, text, **flags):
    """For emu's manager, where it stands in."""
    options = configured({"config": saved(folder, text), **flags}, "a test")
    return options, options.pop("config").warnings


def guids(folder, name, *nodes):
    fabric = emu.load_fabric(TREE)
    return saved(folder, "".join(f"{fabric.node(node).guid:#x}\n" for node in nodes), name)


@pytest.mark.parametrize("engine", [None, "updn", "ftree,updn", "lash"])
def test_a_file_that_opensm_wrote_gives_what_its_flags_give(cli, tmp_path, engine):
    peers.require("opensm")
    flags = ["--maxsmps", "9", *(["-R", engine, "-a", guids(tmp_path, "roots", "spine-1")] if engine else [])]
    command = ["opensm", *flags, "--dump_files_dir", "/var/log/", "-c", tmp_path / "made.conf"]
    subprocess.run(command, env=peers.peer_environment(tmp_path), capture_output=True, check=True)
    by_file = cli("run", TREE, "-F", tmp_path / "made.conf", "--manager", "emu", "--json").json
    by_flags = cli("run", TREE, "-R", "minhop", "--priority", 0, "--sl2vl", 0, *flags, "--json").json
    for key in ("engine", "routes_digest", "trace_digest"):
        assert by_file[key] == by_flags[key]
    assert not any("not model" in warning or "absent" in warning for warning in by_file["warnings"])
    assert any("flatter" in warning for warning in by_file["warnings"]) == (engine in ("updn", "ftree,updn"))


def test_values_come_in_opensms_units(tmp_path):
    text = "transaction_timeout 0x32 # ms\n\tsweep_interval\t7\nmax_op_vls 3\nsm_priority 1\nsm_priority 2\nguid 0x0"
    options, warnings = options_of(tmp_path, text + "\nmax_wire_smps 0\ntransaction_retries 0\nroot_guid_file (null)")
    assert options.pop("max_smps") > 1e9
    assert options == {
        "smp_timeout_s": 0.05, "sweep_interval_s": 7, "max_lanes": 4, "priority": 2, "smp_retries": 0,
        "engine": "minhop", "sl2vl": "0",
    }  # fmt: skip
    assert not warnings


@pytest.mark.parametrize(
    ("listed", "engine"),
    [
        ("(null)", "minhop"), ('"ftree, updn"', "ftree,updn,minhop"), ("updn no_fallback", "updn"),
        ("dfp2,ar_updn", "ar_updn,minhop"), ("file,dor", "dor,minhop"), ("torus-2QoS,no_fallback", "dateline"),
    ],
)  # fmt: skip
def test_minhop_ends_the_list_unless_it_is_forbidden(tmp_path, listed, engine):
    saved(tmp_path, "torus 5 5 1", "torus-2QoS.conf")
    assert options_of(tmp_path, f"qos TRUE\nrouting_engine {listed}")[0]["engine"] == engine


def test_the_tables_count_only_for_the_file_engine(tmp_path):
    emu.run(TREE, engine="updn").write(tmp_path)
    text = f"lfts_file {tmp_path}/opensm-lfts.dump\nrouting_engine "
    assert "tables" not in options_of(tmp_path, text + "ftree")[0]
    assert emu.run(TREE, config=saved(tmp_path, text + "file"), manager="emu").engine == "file"
    assert emu.run(TREE, config=saved(tmp_path, text + "ftree"), engine="file").engine == "file"


def test_one_warning_lists_what_is_not_modelled(tmp_path):
    usual = (
        "qos TRUE\nconnect_roots true\nlog_flags 0x03\nsubnet_timeout 0x12\nqos_policy_file /etc/rdma/qos-policy.conf"
    )
    others = "scatter_ports 8\nsm_key 0x77\npacket_life_time 3\nshield_mode 0\nsweep_interval 0\nrouting_engine dfp"
    (warning,) = options_of(tmp_path, f"{usual}\n{others}")[1]
    assert warning.endswith(
        "model: scatter_ports 8, sm_key, packet_life_time 3, shield_mode 0, sweep_interval 0, routing_engine dfp"
    )


def test_an_absent_file_is_looked_for_beside_and_else_left_out(tmp_path):
    roots = guids(tmp_path, "roots", "spine-0")
    text = "root_guid_file /absent/roots\ncn_guid_file /absent/hosts\nrouting_engine "
    options, [warning] = options_of(tmp_path, text + "minhop")
    assert options == {"roots": str(roots), "engine": "minhop", "sl2vl": "0"}
    assert warning.endswith(f":1: {roots} was read for root_guid_file /absent/roots")
    for engine, matters in (("minhop", False), ("ftree", True), ("ar_ftree", True)):
        result = emu.run(TREE, config=saved(tmp_path, text + engine), manager="emu")
        assert ("judged without the absent /absent/hosts (cn_guid_file)" in result.conclusion) == matters


@pytest.mark.parametrize("code", [5, 8, 255])
def test_max_op_vls_is_only_an_upper_bound(tmp_path, code):
    assert options_of(tmp_path, f"max_op_vls {code}")[0]["max_lanes"] == 8


def test_io_nodes_are_no_compute_nodes(tmp_path):
    guids(tmp_path, "io", "host-0")
    emu.run(TREE, config=saved(tmp_path, "routing_engine ftree\nio_guid_file io"), manager="emu").write(tmp_path)
    order = (tmp_path / "opensm-ftree-ca-order.dump").read_text()
    assert "host-1" in order
    assert "host-0" not in order


def test_the_partitions_file_beside_it_is_enforced(cli, tmp_path):
    saved(tmp_path, "Default=0x7fff : ALL=limited ;", "partitions.conf")
    path = saved(tmp_path, "partition_config_file partitions.conf")
    by_file, by_flag = (
        cli("run", TREE, *flags, "--json").json
        for flags in (["-F", path, "--manager", "emu"], ["-R", "minhop", "-P", tmp_path / "partitions.conf"])
    )
    assert by_file["trace_digest"] == by_flag["trace_digest"] and by_file["partitions"]["allowed_pairs"] == 0


@pytest.mark.parametrize(
    "line",
    ["sm_priority 16", "max_wire_smps four", "LMC=2", "sweep_interval = 5", "max_op_vls 0", "transaction_timeout 0",
     "routing_engine dfp,no_fallback"],
)  # fmt: skip
def test_a_bad_line_is_an_error_with_its_place(tmp_path, line):
    with pytest.raises(InputError, match=r"opensm\.conf:2: "):
        options_of(tmp_path, f"# site\n{line}\n")


def test_a_flag_overrides_the_file_even_with_its_default_value(cli, tmp_path):
    path = saved(tmp_path, "routing_engine updn\nmax_wire_smps 1")
    overridden = cli("run", TREE, "-F", path, "-R", "auto", "--max-smps", 4, "--json").json
    assert overridden["trace_digest"] == cli("run", TREE, "--json").json["trace_digest"]
    assert cli("trace", TREE, "host-0", "host-7", "-F", path, "--json").json["engine"] == "updn"
    assert cli("compare", TREE, "-F", path, "-R", "ar_ftree").status == 0


def test_the_command_line_takes_lists_and_adaptive_engines(cli):
    summary = cli("run", "torus:3x3", "-R", "ftree,ar_updn", "--json").json
    assert summary["engine"] == "ar_updn"
    assert summary["adaptive_switches"] > 0
    assert cli("run", TREE, "-R", "ftree,best").status == 2


@pytest.mark.parametrize(
    ("words", "engines"),
    [
        (["order", "--seeds", 1, "--manager", "emu"], 1),
        (["order", "--seeds", 1, "-R", "auto,minhop", "--max-smps", 4], 2),
    ],
)
def test_a_studys_replay_needs_no_file(cli, tmp_path, words, engines):
    guids(tmp_path, "roots", "spine-1")
    path = saved(tmp_path, "routing_engine updn\nmax_wire_smps 1\nroot_guid_file roots\nscatter_ports 8")
    study = cli("study", words[0], TREE, *words[1:], "-F", path, "-j", 1, "--json").json
    assert len(study["settings"]) == engines
    assert sum("scatter_ports 8" in warning for warning in study["warnings"]) == 1
    path.unlink()
    again = cli(*shlex.split(study["worst"]["replay"])[1:], "--json").json
    assert again["trace_digest"] == study["worst"]["trace_digest"]


def test_a_hunts_script_needs_no_file(cli, tmp_path):
    path = saved(tmp_path, "routing_engine minhop\nmax_wire_smps 3")  # which leaves a credit loop on a ring
    flags = ["-F", path, "--manager", "emu", "--seeds", 1, "--kinds", "hang", "-j", 1]
    found = cli("hunt", "torus:6", *flags, "--out", tmp_path, "--json").json
    path.unlink()
    (failure,) = found["failures"]
    assert cli("scenario", failure["scenario"], "--json").json["trace_digest"] == failure["trace_digest"]


_KEYS = st.sampled_from(["routing_engine", "lmc", "max_op_vls", "lfts_file", "root_guid_file", "sweep_interval", "qos"])
_VALUES = st.sampled_from(["file", "0", "0x10", "-", "/", "no_fallback", '"', "9" * 19, "\0"]) | st.text(max_size=9)


@given(st.lists(st.tuples(_KEYS, _VALUES).map(" ".join) | st.text(max_size=9), max_size=4))
def test_fuzz_a_config_gives_options_or_one_message(tmp_path_factory, lines):
    with contextlib.suppress(EmuError):
        assert emu.routing.registry.engine_name(
            options_of(tmp_path_factory.getbasetemp(), "\n".join(lines))[0]["engine"]
        )


@pytest.mark.parametrize(
    ("text", "sound"),
    [
        ("lash", False), ("lash\nqos true", False), ("lash\nqos TRUE", True), ("dfsssp", False),
        ("lash\nqos TRUE\nqos_sl2vl 0,0,0,0,0,0,0,0", False), ("lash\nqos TRUE\nqos_sl2vl 3,2,1,0,4,5,6,7", True),
        ("torus-2QoS", False), ("torus-2QoS\nqos TRUE\ntorus_config absent", False),
        ("torus-2QoS\nqos TRUE\nqos_sl2vl 0", True), ("nue", True),
        ("nue\nnue_max_num_vls 4", False), ("dor\nqos TRUE", False),
    ],
)  # fmt: skip
def test_the_stand_in_has_only_the_lanes_that_opensm_would_give(tmp_path, text, sound):
    saved(tmp_path, "torus 5 5 1", "torus-2QoS.conf")
    result = emu.run("torus:5x5", config=saved(tmp_path, f"routing_engine {text}"), manager="emu")
    assert result.sound == sound
    assert (result.verdict.credit_loop is None) == sound


@pytest.mark.parametrize(
    ("words", "reason"),
    [
        (["run", "--manager", "emu"], "--manager asks for emu's manager"),
        (["run", "-R", "updn"], "--engine asks for emu's manager"),
        (["run", "--discovery", "dfs"], "--discovery asks for emu's manager"),
        (["run", "--drain", "spine-0"], "--drain asks for emu's manager"),
        (["traffic", "-R", "updn", "--shifts", 1, "--messages", 1], "--engine asks for emu's manager"),
        (["collective", "barrier", "-R", "updn"], "--engine asks for emu's manager"),
        (["hunt", "-R", "updn", "--seeds", 1, "--kinds", "cut", "-j", 1], "--engine asks for emu's manager"),
        (["trace", "host-0", "host-7"], "this command runs no manager"),
        (["compare", "-R", "updn", "--samples", 1], "this command runs no manager"),
        (["serve", "--manager", "--", "true"], "--manager asks for emu's manager"),
    ],
)
def test_each_conclusion_says_that_emu_stood_in_and_why(cli, tmp_path, words, reason, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = saved(tmp_path, "partition_config_file /absent/parts")
    caveat = (
        f"this is about emu's routing, as OpenSM was not run ({reason}),"
        " and was judged without the absent /absent/parts (partition_config_file)"
    )
    command, *rest = words
    assert f"; {caveat}." in " ".join(cli(command, TREE, "-F", path, *rest).out.split())
    assert cli(command, TREE, "-F", path, "--json", *rest).json["caveat"] == caveat


def test_emu_stands_in_for_an_absent_opensm_and_for_nvidias_engines(cli, tmp_path, monkeypatch):
    page = tmp_path / "report.html"
    summary = cli("run", TREE, "-F", saved(tmp_path, "routing_engine ar_updn,updn"), "--report", page, "--json").json
    assert summary["manager"] == "emu"
    assert "OpenSM has no engine ar_updn" in summary["conclusion"]
    assert "OpenSM has no engine ar_updn" in page.read_text()
    monkeypatch.setattr("emu.programs.launch.search_path", lambda: str(tmp_path))
    assert "OpenSM was not run (it is not installed)" in emu.run(TREE, config=saved(tmp_path, "lmc 0")).conclusion


def test_an_installed_opensm_may_list_engines_of_its_own(tmp_path, monkeypatch):
    peers.require("cc", "opensm")
    stock = Path(shutil.which("opensm", path=search_path())).read_bytes()
    assert b"nue, dfsssp, sssp" in stock
    (tmp_path / "opensm").write_bytes(stock.replace(b"nue, dfsssp, sssp", b"nue, ar_updn, dfp"))
    (tmp_path / "opensm").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")

    def applied(text):
        return configured({"config": saved(tmp_path, text)})["config"]

    assert applied("routing_engine ar_updn,dfp").opensm and not applied("routing_engine ar_updn,dfp").caveat
    assert "the engine dfp2, which OpenSM lacks" in applied("routing_engine ar_updn,dfp2").caveat
    assert "the absent /absent/roots" in applied("routing_engine ar_updn\nroot_guid_file /absent/roots").caveat
    assert "OpenSM has no engine ar_ftree" in applied("routing_engine ar_ftree").caveat
    result = emu.run(TREE, config=saved(tmp_path, "routing_engine ar_updn"))  # only the help text has this engine
    assert "OpenSM could not route with ar_updn, and fell back to minhop" in result.warnings
    assert "ar_updn" not in result.engine


def test_a_command_and_its_files_are_found_from_its_own_folder(tmp_path):
    peers.require("cc", "opensm")
    (tmp_path / "opensm").symlink_to(shutil.which("opensm", path=search_path()))
    (tmp_path / "parts").write_text("Default=0x7fff : ALL=full;")
    given = {"config": saved(tmp_path, "lmc 0"), "command": ["./opensm", "-P", "parts"], "cwd": tmp_path}
    assert configured(given)["partitions"] == str(tmp_path / "parts")


def test_an_empty_engine_is_refused_beside_a_file(tmp_path):
    with pytest.raises(emu.UsageError, match="engine"):
        emu.run(TREE, config=saved(tmp_path, "qos TRUE\nqos_sl2vl 0,1"), engine="")


@pytest.mark.parametrize(
    ("text", "is_flattered"),
    [("ar_updn", False), ("ar_ftree,updn", False), ("ar_updn\nar_mode 0", True), ("ar_ftree\nar_sl_mask 0", True)],
)
def test_better_static_routes_flatter_only_a_site_that_does_not_adapt(tmp_path, text, is_flattered):
    _, warnings = options_of(tmp_path, f"routing_engine {text}")
    assert any("flatter" in warning for warning in warnings) == is_flattered


def test_the_manager_sits_at_the_port_of_guid(tmp_path):
    fabric = emu.load_fabric(TREE)
    guid = fabric.node("host-5").address(1).guid
    assert emu.run(TREE, config=saved(tmp_path, f"guid {guid:#x}"), manager="emu").tables.lids[guid] == 1
    [warning] = emu.run(TREE, config=saved(tmp_path, "guid 0x77"), manager="emu").warnings
    assert warning.endswith("which no port has; the manager is at host-0:1")
