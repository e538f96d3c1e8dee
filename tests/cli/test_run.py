import csv
import gzip
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests import peers

FIXED_KEYS = {
    "schema", "seed", "switches", "hosts", "links", "engine", "mesh_dims", "lanes", "discovery_order", "trace_digest",
    "routes_digest", "smps_sent", "smps_retried", "unreachable_pairs", "credit_loop", "max_channel_routes", "warnings",
}  # fmt: skip
ALWAYS = {
    "opensm-lfts.dump",
    "opensm-subnet.lst",
    "opensm.fdbs",
    "opensm.mcfdbs",
    "guid2lid",
    "fabric.net",
    "summary.json",
}
EMU = [sys.executable, "-m", "emu"]


def test_the_summary_has_the_fixed_keys(cli):
    outcome = cli("run", "torus:5x3", "--json", "--seed", 2)
    summary = outcome.json
    assert outcome.status == 0
    assert summary.keys() >= FIXED_KEYS
    expected = {"seed": 2, "switches": 15, "hosts": 15, "links": 45, "engine": "lash", "mesh_dims": [5, 3]}
    assert {key: summary[key] for key in expected} == expected


def test_out_holds_the_files_of_this_run_and_none_of_the_last(cli, tmp_path):
    for spec, engine, extra in (
        ("torus:6x6", "lash", {"path-sl.dump", "opensm-sl2vl.dump"}),
        (
            "fattree:radix=4,levels=2",
            "ftree",
            {"opensm-ftree-ca-order.dump", "root-guids.txt", "compute-node-guids.txt"},
        ),
        ("mesh:3", "minhop", {"opensm-lid-matrix.dump"}),
    ):
        outcome = cli("run", spec, "-R", engine, "--out", tmp_path, "--json")
        assert {path.name for path in tmp_path.iterdir()} == ALWAYS | extra
        assert json.loads((tmp_path / "summary.json").read_text()) == outcome.json
        assert cli("check", tmp_path / "fabric.net", "--tables", tmp_path).status == 0


@pytest.mark.parametrize(
    ("engine", "status", "words"), [("lash", 0, "no credit loops found"), ("minhop", 1, "credit loop")]
)
def test_ibdmchk_agrees(cli, tmp_path, engine, status, words):
    outcome = cli("run", "torus:6x6", "--engine", engine, "--out", tmp_path, "--json")
    report = peers.ibdmchk(tmp_path)
    assert (outcome.status, outcome.json["credit_loop"] is None) == (status, not status)
    assert words in report.lower()
    assert ("-E-" in report) == bool(status)


def test_an_engine_that_cannot_route_says_what_it_lacks(cli):
    outcome = cli("run", "irregular:switches=12", "--engine", "dor")
    assert outcome.status == 1
    assert "mesh" in outcome.out


def test_a_what_if_lists_the_pairs_that_move(cli):
    outcome = cli("run", "fattree:radix=4,levels=2", "--cut", "leaf-1:3", "--fail", "host-7")
    assert outcome.status == 0
    assert "LFT blocks" in outcome.out
    assert "host-2:1" in outcome.out


def test_a_users_engine_is_named_by_file_and_function(cli, tmp_path):
    engines = tmp_path / "mine.py"
    engines.write_text(
        "import emu\ndef good(f, o, p):\n    return emu.route(f, 'updn')\ndef bad(f, o, p):\n    1 / 0\n"
    )
    assert cli("run", "mesh:2x2", "--engine", f"{engines}:good").status == 0
    outcome = cli("run", "mesh:2x2", "--engine", f"{engines}:bad")
    assert outcome.status == 1
    assert "mine.py:5: ZeroDivisionError" in outcome.out
    assert cli("run", "mesh:2x2", "--engine", f"{engines}:absent").status == 2


@pytest.mark.parametrize(
    "arguments",
    [
        ["no-such-file"],
        ["torus:1000x1000x1000"],
        ["mesh:70"],
        ["mesh:2x2", "--loss", "nan"],
        ["mesh:2x2", "--cut", "sw-0-0:2"],
        ["mesh:2x2", "--manager-at", "nobody"],
        ["mesh:2x2", "--out", "/dev/null/x"],
        ["mesh:2x2", "--events", "/dev/full"],
    ],
)
def test_bad_input_is_one_message_and_status_2(cli, arguments):
    outcome = cli("run", *arguments, "--json")
    assert (outcome.status, outcome.out) == (2, "")
    assert outcome.err


def test_one_seed_gives_one_trace_in_every_process():
    def digests(hash_seed):
        command = [*EMU, "run", "torus:4x5,shuffle=all", "--seed", "9", "--loss", "0.05", "--cut", "host-3", "--json"]
        environment = os.environ | {"PYTHONHASHSEED": hash_seed}
        summary = json.loads(subprocess.run(command, env=environment, capture_output=True, check=False).stdout)
        return summary["trace_digest"], summary["routes_digest"]

    assert digests("1") == digests("2")


def test_help_imports_nothing_heavy():
    code = "import sys; from emu.cli.main import execute; execute(['--help']); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"numpy", "trio", "rich", "networkx", "attrs"} & set(modules)


def test_ctrl_c_ends_a_run_with_no_traceback_and_no_file(tmp_path):
    command = [
        *EMU,
        "run",
        "fattree:radix=28,levels=3",
        "--events",
        "-",
        "--out",
        tmp_path / "out",
        "--pcap",
        tmp_path / "p",
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGINT)
        _, errors = process.communicate(timeout=60)
    assert (process.returncode, errors.strip()) == (130, "emu: interrupted")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("arguments", [["generate", "torus:12x12x4"], ["run", "mesh:2x2", "--events", "-"]])
def test_a_closed_pipe_and_a_full_disk_give_no_traceback(arguments):
    with subprocess.Popen([*EMU, *arguments], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)
    with Path("/dev/full").open("w") as full:
        done = subprocess.run([*EMU, *arguments], stdout=full, stderr=subprocess.PIPE, text=True, check=False)
    assert (done.returncode, done.stderr) == (2, "emu: No space left on device\n")


def test_every_real_fabric_is_discovered_whole_and_routed(cli, corpus):
    with (corpus / "real/SOURCES.tsv").open() as sources:
        for row in csv.DictReader(sources, delimiter="\t"):
            outcome = cli("run", corpus / "real" / row["file"], "--json")
            assert outcome.status == 0, row["file"]
            assert all(outcome.json[key] == int(row[key]) for key in ("switches", "hosts", "links")), row["file"]


def test_every_awkward_file_gives_its_result(cli, corpus):
    for name, expected in json.loads((corpus / "awkward/expected.json").read_text()).items():
        outcome = cli("run", corpus / "awkward" / name, "--json")
        assert outcome.status == expected["exit"], name
        if not outcome.status:
            assert all(outcome.json[key] == expected[key] for key in ("switches", "hosts", "links")), name
            assert bool(outcome.json["warnings"]) == ("warning" in expected["right"]), name


@pytest.mark.parametrize("weighted", [False, True])
def test_minhop_in_guid_order_writes_opensms_own_dumps(cli, corpus, tmp_path, weighted):
    for case in sorted((corpus / "minhop").iterdir()):
        weights = ["-w", case / "hop-weights"] * weighted
        cli("run", case / "fabric.net", "-R", "minhop", "--switch-order", "guid", "--out", tmp_path, *weights)
        for name in ("opensm-lfts.dump", "opensm-lid-matrix.dump"):
            recorded = case / ("weighted" if weighted else "plain") / f"{name}.gz"
            assert (tmp_path / name).read_bytes() == gzip.decompress(recorded.read_bytes()), (case.name, name)


@pytest.mark.parametrize(
    ("arguments", "digest"),
    [
        (
            "run torus:5x4,shuffle=all,cut=2 --seed 3 --loss 0.05 --duplicate 0.05 --fail sw-2-2",
            "c18e62dad83f15d89a6da445798eec8b",
        ),
        ("run fattree:radix=6,levels=3,shuffle=all,cut=5 --seed 4", "2a81a937cb31341e47c0ef13a0db31cb"),
        (
            "traffic irregular:switches=9 --pattern all-to-all --bytes 9000 --loss 0.05 --corrupt 0.02",
            "a33ff4d4dd82079fa16c258366b6a1cd",
        ),
    ],
)
def test_the_trace_of_a_seed_is_the_same_on_every_python(cli, arguments, digest):
    """These change with the manager or the timing model. They must never differ between interpreters."""
    assert cli(*arguments.split(), "--json").json["trace_digest"] == digest
