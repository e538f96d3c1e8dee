"""The real OpenSM with a site's opensm.conf and partitions."""

import re
import shlex
import subprocess
from pathlib import Path

import pytest
import trio

import emu
from emu.formats.settings import opensm_conf
from emu.formats.settings.opensm_conf import read_settings
from emu.scenario.config.setup import resolve
from tests import peers

TREE = "fattree:radix=4,levels=2"
RING = "torus:5"
HALVES = "Default=0x7fff : ALL=limited, SELF=full ;\nblue=0x12, ipoib, sl=3 : {}=full, {}=full ;\n"


@pytest.fixture(autouse=True)
def _in_a_folder_with_opensm(tmp_path, monkeypatch):
    peers.require("cc", "opensm")
    monkeypatch.chdir(tmp_path)


def saved(text, name="opensm.conf"):
    Path(name).write_text(text)
    return name


def stock_file(folder):
    command = ["opensm", "-F", "/dev/null", "-c", "stock.conf"]
    subprocess.run(command, env=peers.peer_environment(folder), capture_output=True, check=True)
    return Path("stock.conf")


def partitions(name="parts"):
    """host-2 and host-3 may talk, and each host with the manager's: 16 pairs."""
    fabric = emu.load_fabric(TREE)
    return saved(HALVES.format(*(hex(fabric.node(host).address(1).guid) for host in ("host-2", "host-3"))), name)


def test_every_key_that_opensm_writes_is_known_with_its_default(tmp_path):
    settings = read_settings(stock_file(tmp_path)).values()
    known = opensm_conf.SUBNET_KEYS | opensm_conf.INPUT_KEYS | opensm_conf.MACHINE_KEYS
    assert not [each.key for each in settings if each.key not in known]
    assert [each.key for each in settings if not each.is_default] == ["dump_files_dir"]  # the environment sets it


def test_a_stock_file_runs_opensm_and_the_verdict_names_the_absent_partitions(cli):
    outcome = cli("run", TREE, "-F", stock_file("/var/log/"))
    assert outcome.status == 0 and not outcome.err
    assert re.search(r"Manager +opensm", outcome.out)
    assert re.search(r"loop; this was judged without the absent \S+/partitions.conf", " ".join(outcome.out.split()))


@pytest.mark.parametrize(
    ("text", "engine", "sound"),
    [
        ("lash", "lash", False), ("lash\nqos TRUE", "lash", True), ("dfsssp", "dfsssp", False), ("dor", "dor", False),
        ("lash\nqos TRUE\nmax_op_vls 1", "minhop", False), ("updn\nroot_guid_file /site/roots", "updn", True),
        ("ftree,no_fallback\nsweep_interval 0", "opensm", False), ("nue\nsm_inactive TRUE", "opensm", False),
        ("nue\nlmc 1\nm_key 0x7\nm_key_protection_level 2\nsm_key 0x8\nsa_key 0x9", "nue", True),
    ],
)  # fmt: skip
def test_the_verdict_is_opensms(text, engine, sound):
    saved(hex(emu.load_fabric(RING).switches[0].guid), "roots")
    result = emu.run(RING, config=saved(f"routing_engine {text}"))
    assert (result.manager, result.engine, result.sound, result.caveat) == ("opensm", engine, sound, None)


def test_torus_2qos_gets_its_file_from_beside_or_the_verdict_says_that_it_is_absent():
    config = saved("routing_engine torus-2QoS\nqos TRUE")
    without = emu.run("torus:5x5", config=config)
    assert without.conclusion == "NOT SOUND; this was judged without the absent torus-2QoS.conf (torus_config)."
    seed, x, y = (hex(without.verdict.fabric.node(name).guid) for name in ("sw-0-0", "sw-1-0", "sw-0-1"))
    saved(f"torus 5 5 1\nxp_link {seed} {x}\nyp_link {seed} {y}\n", "torus-2QoS.conf")
    result = emu.run("torus:5x5", config=config)
    assert result.sound and result.engine == "torus-2QoS" and result.caveat is None


def test_the_file_engine_loads_the_sites_dump():
    made = emu.run(TREE, engine="updn")
    made.write(".")
    result = emu.run(TREE, config=saved("routing_engine file\nlfts_file /site/opensm-lfts.dump"))
    assert (result.manager, result.routes_digest) == ("opensm", made.routes_digest)


def test_nothing_about_the_machine_reaches_opensm(tmp_path):
    lines = [
        f"log_file {tmp_path}/log", f"dump_files_dir {tmp_path}", "log_flags 0xff", "sa_db_dump TRUE", "daemon TRUE",
        "console local", "event_plugin_name absent", "perfmgr TRUE", f"event_db_dump_file {tmp_path}/events",
        "a_newer_key yes",
    ]  # fmt: skip
    config = saved("\n".join([*lines, "lmc 1"]))
    assert resolve(TREE, {"config": config}).launcher.files == {"opensm.conf": b"lmc 1\n"}
    result = emu.run(TREE, config=config)
    [warning] = result.warnings
    assert all(line.split()[0] in warning for line in lines)
    assert result.sound and [path.name for path in tmp_path.iterdir()] == [config]


@pytest.mark.parametrize("line", ["qos_sl2vl " + "0," * 506 + " daemon TRUE", "part_enforce both\fdaemon TRUE"])
def test_no_value_can_hold_a_second_line(line):
    with pytest.raises(emu.InputError, match=r"opensm\.conf:1: "):
        emu.run(TREE, config=saved(line))


def test_options_beside_the_file_override_it(cli):
    saved(hex(emu.load_fabric(RING).switches[0].guid), "mine")
    config = saved("routing_engine updn\nroot_guid_file /absent/roots\nlmc 2\nmax_wire_smps 1\nsweep_interval 3")
    flags = ["-a", "mine", "--lmc", 1, "--max-smps", 4, "--smp-timeout-s", 0.05, "--max-lanes", 3]
    by_options = cli("run", RING, "-F", config, *flags, "--json").json
    same = saved(
        "routing_engine updn\nroot_guid_file mine\nlmc 1\nsweep_interval 3\ntransaction_timeout 50\nmax_op_vls 2"
    )
    assert by_options == cli("run", RING, "-F", same, "--json").json
    assert by_options["sound"] and by_options["manager"] == "opensm"
    assert "in whole seconds" in cli("run", RING, "-F", same, "--sweep-interval-s", 0.5).err


def test_a_command_names_the_build_that_runs_with_the_file(cli):
    config = saved("routing_engine lash")
    assert cli("run", RING, "-F", config, "--", "opensm", "-Q").status == 0
    assert "not both" in cli("run", RING, "-F", config, "--", "opensm", "-F", config).err
    assert "give true its file in its command" in cli("run", RING, "-F", config, "--", "true").err


@pytest.mark.parametrize(
    "words",
    [
        "-F site/opensm.conf", "-P parts -- opensm", "-- opensm -P parts", "-- env A=b opensm --Pconfig=parts",
        "-- opensm -F opensm.conf", "-P parts -- opensm -F opensm.conf",
    ],
)  # fmt: skip
def test_the_judge_and_opensm_have_the_same_partitions(cli, words):
    Path("site").mkdir()
    saved("partition_config_file /etc/opensm/partitions.conf", "site/opensm.conf")
    partitions("site/partitions.conf")
    saved(f"partition_config_file {partitions()}")
    summary = cli("run", TREE, "--json", *words.split()).json
    assert summary["sound"] and summary["partitions"]["allowed_pairs"] == 16 and summary["caveat"] is None


@pytest.mark.parametrize(
    ("words", "found"),
    [
        ("-Pp", "p"), ("-oQP p", "p"), ("-Pconfig p", "p"), ("--Pc p", "p"), ("-P a -P p", "p"), ("-f -P p", None),
        ("--log_prefix -P", None), ("-p 3 -d2 -P p", "p"), ("-priority 3 -once -P p", "p"), ("-- -P p", None),
    ],
)  # fmt: skip
def test_flags_are_read_as_opensm_reads_them(tmp_path, words, found):
    flags = shlex.split(words)
    assert opensm_conf.opensm_flags(["opensm", *flags]).get("partition_config_file") == found
    command = ["opensm", "-F", "/dev/null", "-c", "made.conf", *flags]
    subprocess.run(command, env=peers.peer_environment(tmp_path), capture_output=True, check=True)
    made = read_settings("made.conf")["partition_config_file"]
    assert (None if made.is_default else made.value) == found


def test_partitions_that_differ_or_are_absent_are_refused(cli):
    saved("Default=0x7fff : ALL=full ;\n", "open")
    differing = cli("run", TREE, "-P", "open", "--", "opensm", "-P", partitions())
    assert differing.status == 2 and "parts, which differs from open" in differing.err
    absent = cli("run", TREE, "--", "opensm", "-P", "typo")
    assert absent.status == 2 and "typo, which is no file" in absent.err


def test_a_partitions_sl_counts_only_with_qos(cli):
    for flags, level in (([], 0), (["-Q"], 3)):
        result = emu.run(TREE, command=["opensm", "-P", partitions(), *flags])
        assert [group.service_level for group in result.verdict.multicast.groups] == [level]
        assert any("its groups get SL 0" in warning for warning in result.warnings) == (level == 0)


async def test_the_judge_follows_a_manager_that_is_restarted_with_partitions(emulator):
    async with emulator.run(TREE, command=["opensm"]) as net:
        await net.settle()
        await net.stop_manager()
        await net.start_manager(command=["opensm", "-P", partitions()])
        await net.settle()
        net.assert_healed()
        assert net.check().access.allowed_pairs == 16


async def test_a_port_that_holds_both_forms_of_a_key_has_the_files_keys(emulator):
    saved("Default=0x7fff : ALL=both ;\n", "parts")
    async with emulator.run(TREE, config=saved("allow_both_pkeys TRUE\npartition_config_file parts")) as net:
        await net.settle()
        net.assert_healed()


@pytest.mark.parametrize(
    "words",
    [
        "--report parts -- opensm -Pparts", "--pcap roots -- opensm -F opensm.conf",
        "--report opensm.conf -- opensm --config=opensm.conf", "-- opensm -e -f roots -a roots",
    ],
)  # fmt: skip
def test_no_output_overwrites_a_file_that_the_command_names(cli, words):
    names = [partitions(), saved("0x1\n", "roots"), saved("root_guid_file roots")]
    before = [Path(name).read_bytes() for name in names]
    outcome = cli("run", TREE, *words.split())
    assert outcome.status == 2 and "it is the input file" in outcome.err
    assert [Path(name).read_bytes() for name in names] == before


@pytest.mark.parametrize(
    "words",
    ["order --seeds 1 --exhaustive", "order --seeds 1 --max-smps 4,8 --lmc 0", "failures --samples 1 --parts switch"],
)
def test_a_studys_replay_repeats_the_run_of_opensm(cli, words):
    config = saved(
        f"routing_engine ftree\nmax_wire_smps 1\nlmc 1\ncn_guid_file cn\npartition_config_file {partitions()}"
    )
    kind, *flags = words.split()
    study = cli("study", kind, TREE, "-F", config, *flags, "-j", 1, "--out", "out", "--json").json
    assert study["caveat"] == "this was judged without the absent cn (cn_guid_file)"
    assert study["caveat"] in Path("out/report.html").read_text()
    stored = emu.load_study("out")
    assert len({row.routes_digest + row.trace_digest for row in stored.rows}) == len(stored.rows)
    for row in stored.rows:
        again = cli(*shlex.split(stored.replay(row))[1:], "--json").json
        assert (again["manager"], again["trace_digest"]) == ("opensm", row.trace_digest)


@pytest.mark.parametrize("words", ["-P parts -- opensm -o -f log", "-- opensm -o -f log -P parts"])
def test_a_served_opensm_and_the_judge_have_the_same_partitions(cli, words):
    peers.require("ibsim-run")
    partitions()
    summary = cli("serve", TREE, "--json", *words.split()).json
    assert summary["partitions"]["allowed_pairs"] == 16 and summary["partitions"]["wrongly_allowed_pairs"] == 0


def test_a_hunts_script_repeats_the_run_of_opensm_from_any_folder(cli, tmp_path, monkeypatch):
    guid = emu.load_fabric(RING).hosts[2].address(1).guid
    saved("Default=0x7fff : ALL=full ;\n", "parts")
    config = saved(f"routing_engine lash\nmax_wire_smps 3\nguid {guid:#x}\npartition_config_file parts")
    saved("async def one_lane(net):\n    assert net.check().lanes == 1\n", "rule.py")
    flags = [
        "--seeds",
        1,
        "--kinds",
        "reboot",
        "--faults",
        1,
        "--invariant",
        "rule.py:one_lane",
        "--no-traffic",
        "-j",
        1,
    ]
    [failure] = cli("hunt", RING, "-F", config, *flags, "--json", "--", "opensm", "-Q").json["failures"]
    script = Path(failure["scenario"]).absolute()
    monkeypatch.chdir(tmp_path.parent)
    assert cli("scenario", script, "--json").json["trace_digest"] == failure["trace_digest"]


def with_a_dead_lane(fabric, **groups):
    """A policy that gives SL 1, whose lane has no weight, to the paths that match the groups of one host each."""
    guids = {role: emu.load_fabric(fabric).node(host).address(1).guid for role, host in groups.items()}
    port_groups = "".join(
        f"port-group\nname: {role}s\nport-guid: {guids[role]:#x}\nend-port-group\n" for role in groups
    )
    levels = "".join(f"qos-level\nname: {name}\nsl: {sl}\nend-qos-level\n" for sl, name in enumerate(["DEFAULT", "x"]))
    rule = "".join(f"{role}: {role}s\n" for role in groups)
    saved(
        f"port-groups\n{port_groups}end-port-groups\nqos-levels\n{levels}end-qos-levels\n"
        f"qos-match-rules\nqos-match-rule\n{rule}qos-level-name: x\nend-qos-match-rule\nend-qos-match-rules\n",
        "policy",
    )
    return saved("qos TRUE\nqos_policy_file policy\nqos_vlarb_high 0:4\nqos_vlarb_low 0:4\n")


@pytest.mark.parametrize("seed", range(3))
def test_one_pair_on_a_dead_lane_is_found_whatever_the_sample(seed):
    fabric = "fattree:radix=8,levels=2"
    result = emu.run(fabric, config=with_a_dead_lane(fabric, source="host-3", destination="host-7"), seed=seed)
    assert (result.sound, result.verdict.unreachable_pairs) == (False, 1)


@pytest.mark.parametrize("role", ["source", "destination"])
def test_one_host_on_a_dead_lane_is_found_without_asking_for_every_pair(monkeypatch, role):
    monkeypatch.setattr("emu.judge.path_queries._MOST_PAIRS_ASKED_SINGLY", 100)
    monkeypatch.setattr("emu.judge.path_queries._MOST_PAIRS_ASKED", 300)
    fabric = "fattree:radix=8,levels=2"
    verdict = emu.run(fabric, config=with_a_dead_lane(fabric, **{role: "host-3"})).verdict
    assert verdict.unreachable_pairs == 31


def test_a_dead_lane_in_use_is_not_sound_if_the_sls_cannot_be_learned(monkeypatch):
    monkeypatch.setattr("emu.judge.path_queries._MOST_PAIRS_ASKED", 10)
    fabric = "fattree:radix=8,levels=2"
    result = emu.run(fabric, config=with_a_dead_lane(fabric, source="host-3"))
    assert not result.sound and "gives SL 1, on which some paths fail" in result.verdict.problems[0]


@pytest.mark.parametrize(("weights", "has_caveat"), [("qos_vlarb_high 0:4\nqos_vlarb_low 0:4\n", True), ("", False)])
def test_a_verdict_that_rests_on_a_sample_says_so_if_some_sl_is_dead(monkeypatch, weights, has_caveat):
    monkeypatch.setattr("emu.judge.path_queries._MOST_PAIRS_ASKED_SINGLY", 100)
    result = emu.run("fattree:radix=8,levels=2", config=saved(f"qos TRUE\n{weights}"))
    assert result.sound and ("that was not asked for" in result.conclusion) == has_caveat


def test_the_stand_in_names_the_qos_settings_that_it_was_judged_without():
    result = emu.run(TREE, config=with_a_dead_lane(TREE, source="host-3"), manager="emu")
    assert "judged without the file's qos_policy_file, qos_vlarb_high, qos_vlarb_low" in result.conclusion


def test_an_unknown_engine_behind_one_that_routes_is_no_fallback():
    result = emu.run(TREE, config=saved("routing_engine ftree,ar_updn\n"))
    assert "OpenSM could not route with ar_updn, and used ftree" in result.warnings


def test_one_pair_that_a_policy_refuses_a_path_is_found():
    fabric = "fattree:radix=8,levels=2"
    with_a_dead_lane(fabric, source="host-3", destination="host-7")
    saved(Path("policy").read_text().replace("sl: 1", "sl: 0\npkey: 0x33"), "policy")
    result = emu.run(fabric, command=["opensm", "-Q", "-Y", "policy"])
    assert "gives no path to 1 query, such as when host-3:1" in result.verdict.problems[0]


def test_every_conclusion_says_how_far_a_policy_was_judged(cli):
    with_a_dead_lane(TREE, source="host-3")
    config = saved("qos TRUE\nqos_policy_file policy\n")
    for words in (["run"], ["traffic", "--model", "flow"], ["study", "order", "--seeds", 1, "--jobs", 1]):
        done = cli(*words, TREE, "-F", config)
        assert done.status == 0 and "covers the QoS policy only in the paths" in " ".join(done.out.split())


@pytest.mark.parametrize(
    ("settings", "arrives"),
    [
        ("", True),
        ("qos_ca_sl2vl 0,15", False),
        ("qos_swe_sl2vl 0,15", False),
        ("qos_ca_vlarb_high 0:4\nqos_ca_vlarb_low 0:4", False),
        ("qos_swe_vlarb_high 0:4\nqos_swe_vlarb_low 0:4", False),
    ],
)
async def test_a_group_is_sound_exactly_if_its_lane_carries_packets(emulator, settings, arrives):
    saved("Default=0x7fff, ipoib :\n mgid=ff12::1,sl=1\n ALL=full;\n", "parts")
    async with emulator.run(TREE, config=saved(f"qos TRUE\npartition_config_file parts\n{settings}\n")) as net:
        await net.settle()
        sender, receiver = [await net.join(host, "ff12::1") for host in ("host-0", "host-1")]  # on one leaf
        await net.settle()
        assert net.check().sound == arrives
        await sender.send(b"hello")
        with trio.move_on_after(1) as waiting:
            await receiver.receive()
        assert waiting.cancelled_caught != arrives


@pytest.mark.parametrize(("level", "sound"), [(2, True), (3, False)])
def test_hosts_must_reach_the_sa_on_the_sl_that_they_are_told(level, sound):
    result = emu.run(TREE, config=saved(f"qos TRUE\nsm_sl {level}\nqos_sl2vl 0,1,2,15\n"))
    assert result.sound == sound and ("has MasterSMSL 3" in " ".join(result.verdict.problems)) != sound


def test_the_conclusion_says_what_an_opensm_that_has_ended_leaves_unknown():
    dead_lanes = saved("qos TRUE\nqos_vlarb_high 0:4\nqos_vlarb_low 0:4\n")
    assert "an SL that loses packets" in emu.run(TREE, config=dead_lanes, command=["opensm", "-o"]).conclusion
    assert "could not be judged" in emu.run(RING, command=["opensm", "-o", "-Q", "-R", "lash"]).conclusion
