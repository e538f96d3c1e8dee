"""Studies whose manager is a real program."""

import shlex

import pytest

import emu
from emu.launch.program import ProgramLauncher
from tests.peers import require

OPENSM = ["opensm", "-R", "lash", "-Q"]


@pytest.fixture(autouse=True)
def _opensm():
    require("opensm", "cc")


def again(cli, command):
    _, word, *rest = shlex.split(command)
    return cli(word, "--json", *rest).json


def wrapper(folder, text):
    path = folder / "wrapper"
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


def test_an_order_study_replays_resumes_on_other_jobs_and_writes_no_shared_log(cli, tmp_path):
    log, out = tmp_path / "osm.log", tmp_path / "out"
    words = ["study", "order", "mesh:2x2", "--seeds", 2, "--out", out, "--json"]
    whole = cli(*words, "-j", 1, "--", *OPENSM, "-f", log).json
    row = whole["rows"][0]
    assert (row["engine"], row["engine_used"], row["max_smps"], log.exists()) == (None, "lash", None, False)
    assert again(cli, whole["worst"]["replay"])["trace_digest"] == whole["worst"]["trace_digest"] and log.exists()
    lines = (out / "rows.jsonl").read_text().splitlines(keepends=True)
    (out / "rows.jsonl").write_text("".join(lines[:2]))
    assert cli(*words, "-j", 2, "--", *OPENSM, "-f", log).json == whole == emu.load_study(out).to_json()
    assert "- opensm: " in cli("study", "show", out).out
    assert "manager was" in cli(*words, "--", "opensm").err


def test_a_failure_study_tells_of_a_fallback_and_replays(cli):
    launcher = ProgramLauncher(["opensm", "-R", "ftree"])
    study = emu.study_failures("torus:3", parts=["switch"], samples=2, manager=launcher, jobs=1)
    assert [row.hosts_cut_off for row in study.rows] == [1, 1] and "could not route with ftree" in study.warnings[0]
    assert again(cli, study.replay(study.rows[0]))["trace_digest"] == study.rows[0].trace_digest


def test_a_crash_is_a_row_and_an_edited_program_is_another_study(tmp_path):
    options = {"command": [wrapper(tmp_path, "kill -SEGV $$")], "seeds": 2, "jobs": 1, "out": tmp_path / "out"}
    study = emu.study_order("mesh:2", **options)
    assert not study.sound and all("SIGSEGV" in row.error for row in study.rows)
    emu.write_report(study, tmp_path / "report.html")
    wrapper(tmp_path, "exec opensm")
    with pytest.raises(emu.UsageError, match="manager was"):
        emu.study_order("mesh:2", **options)


def test_a_command_that_does_not_start_stops_the_study_and_does_not_spoil_its_folder(tmp_path):
    options = {"seeds": 1, "jobs": 1, "out": tmp_path / "out"}
    with pytest.raises(emu.UsageError, match="status 3: no such flag"):
        emu.study_order("mesh:2", command=[wrapper(tmp_path, "echo no such flag; exit 3")], **options)
    assert emu.study_order("mesh:2", **options).sound


@pytest.mark.parametrize(
    "arguments", [("order", "--max-smps", "1,4"), ("order", "-R", "lash"), ("failures", "-R", "lash")]
)
def test_options_that_it_would_ignore_are_refused(cli, arguments):
    done = cli("study", arguments[0], "mesh:2", *arguments[1:], "--", "opensm")
    assert done.status == 2 and ("--max-smps" in done.err or "--engine" in done.err)


def test_a_fingerprint_covers_the_files_in_the_programs_own_folder(tmp_path):
    launcher = ProgramLauncher(["cat", "settings"], cwd=tmp_path)
    (tmp_path / "settings").write_text("one")
    before = launcher.fingerprint()
    (tmp_path / "settings").write_text("another")
    assert launcher.fingerprint() != before
