import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests import peers

TREE = "fattree:radix=4,levels=2"
OPENSM = ("opensm", "-o", "-f", "osm.log")


@pytest.fixture(autouse=True)
def environment(tmp_path, monkeypatch):
    values = peers.peer_environment(tmp_path) | {"TMPDIR": str(tmp_path)}  # a killed server leaves its folder
    monkeypatch.setenv("IBSIM_SOCKNAME", values["IBSIM_SOCKNAME"])
    monkeypatch.chdir(tmp_path)
    return values


@contextlib.contextmanager
def server(environment, *arguments, stdin=subprocess.DEVNULL, signals="--default-signal"):
    command = ["env", signals, sys.executable, "-m", "emu", "serve", *arguments]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=environment, stdin=stdin, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def test_a_command_is_run_judged_and_cleaned_up_after(cli, tmp_path):
    peers.require("opensm", "ibsim-run")
    outcome = cli("serve", TREE, "--", *OPENSM)
    assert outcome.status == 0 and "Not Active    no port" in outcome.out and "\nSound: " in outcome.out
    assert list(tmp_path.iterdir()) == [tmp_path / "osm.log"]
    assert f"@{os.environ['IBSIM_SOCKNAME']}" not in Path("/proc/net/unix").read_text()


def test_the_verdict_does_not_take_opensms_word(cli, tmp_path):
    peers.require("opensm", "ibsim-run")
    (tmp_path / "faults").write_text('Hang "leaf-3"\n')
    outcome = cli("serve", TREE, "--script", "faults", "--json", "--", *OPENSM)
    assert "SUBNET UP" in (tmp_path / "osm.log").read_text()
    result = outcome.json
    assert (outcome.status, result["command_status"], result["sound"]) == (1, 0, False)
    assert result["hosts_not_reached"] == ["host-6", "host-7"]
    assert len(result["ports_not_active"]) == 8 and "leaf-3:1" in result["ports_not_active"]


def test_with_the_manager_tools_work_at_once_and_a_failing_command_fails_the_run(cli):
    peers.require("ibtracert", "ibsim-run")
    assert cli("serve", TREE, "--manager", "--", "ibsim-run", "ibtracert", 1, 14).status == 0
    outcome = cli("serve", TREE, "--manager", "--json", "--", "sh", "-c", "exit 7")
    assert (outcome.status, outcome.json["command_status"], outcome.json["sound"]) == (1, 7, True)


def test_ibsims_flags_are_accepted(cli, tmp_path):
    peers.require("smpquery", "ibsim-run")
    flags = ["-s", "-n", "-I", "-p", "-v", "-N", 9000, "-S", 500, "-P", 90000, "-L", "0x7800", "-M", 512, "-f", "out"]
    outcome = cli("serve", *flags, TREE, "--", "sh", "-c", "smpquery -D switchinfo 0,1 > switch")
    info, printed = (tmp_path / "switch").read_text(), (tmp_path / "out").read_text()
    assert "LinearFdbCap:....................30720" in info and "McastFdbCap:.....................512" in info
    assert outcome.out == "" and "client_attached" in printed and "NOT SOUND" in printed


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["-r", TREE], "Unix sockets only"),
        ([TREE, "--", "no-such-program"], "no such program"),
        ([TREE, "--script", "missing"], "missing: cannot be read"),
        ([TREE, "-f", "/dev/full"], "cannot write /dev/full: No space"),
        ([TREE, "-f", ""], "is empty"),
        (["missing.net"], "missing.net: cannot be read"),
    ],
)
def test_bad_usage_is_one_message(cli, arguments, cause):
    outcome = cli("serve", *arguments)
    assert outcome.status == 2 and cause in outcome.err


def test_the_console_reads_a_pipe_and_survives_bad_lines(environment):
    with server(environment, TREE, "--manager", stdin=subprocess.PIPE) as process:
        out, err = process.communicate('Start network\nnonsense \x1b[2J\nUnlink "host-3"\nWait 0.01\ncheck\nQuit', 60)
    assert (process.returncode, err) == (0, "")
    assert out.splitlines()[1:] == [
        '# there is no command "nonsense"; Help lists them',
        "warning: no working cable leads from the manager to 1 node: host-3",
        "Sound: every port is Active, every host reaches every other and every switch, with no credit loop.",
    ]


def test_the_console_reads_a_file(environment, tmp_path):
    (tmp_path / "commands").write_text("Help\r\nQuit\r\n", encoding="utf-16")
    with (tmp_path / "commands").open() as commands, server(environment, TREE, stdin=commands) as process:
        assert "ReLink NODE|PORT" in process.communicate(timeout=60)[0]


def test_a_named_pipe_takes_one_writer_after_another(environment, tmp_path):
    os.mkfifo(fifo := tmp_path / "fifo")
    reader = os.open(fifo, os.O_RDONLY | os.O_NONBLOCK)
    os.set_blocking(reader, True)
    with server(environment, TREE, stdin=reader) as process:
        process.stdout.readline()
        for level in (0, 0):
            fifo.write_text(f"Verbose {level}\n")
            assert process.stdout.readline() == f"verbose level {level}\n"
        fifo.write_text("Quit\n")
        assert process.wait(60) == 0
    os.close(reader)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_it_serves_on_after_its_input_ends_until_a_signal(cli, environment, tmp_path, stop):
    peers.require("opensm", "ibsim-run")
    with server(environment, TREE, "--json", "--pcap", "all.pcap") as process:
        peers.wait_until_listening(process, environment)
        assert "SUBNET UP" in peers.opensm_once(environment, tmp_path)
        second = cli("serve", TREE)
        assert second.status == 2 and "is in use" in second.err
        process.send_signal(stop)
        out, err = process.communicate(timeout=60)
    assert (process.returncode, json.loads(out)["sound"]) == (0, True) and "Traceback" not in err
    records, rest = divmod((tmp_path / "all.pcap").stat().st_size - 24, 322)
    assert records >= 2 * json.loads(out)["smps_sent"] and rest == 0


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_leaves_no_temporary_folder(environment, tmp_path, stop):
    with server(environment, TREE) as process:
        process.stdout.readline()
        assert list(tmp_path.glob("emu-serve-*"))
        process.send_signal(stop)
        assert process.wait(60) == 0
    assert not list(tmp_path.iterdir())


def test_under_nohup_it_outlives_its_terminal(environment):
    with server(environment, TREE, stdin=subprocess.PIPE, signals="--ignore-signal=HUP") as process:
        process.stdout.readline()
        process.send_signal(signal.SIGHUP)
        assert "verbose level 0" in process.communicate("Wait 0.1\nVerbose\nQuit\n", 60)[0]


def test_a_background_job_can_be_ended_during_its_bring_up(environment):
    arguments = ("fattree:radix=24,levels=3", "--manager", "--events", "-")
    with server(environment, *arguments, signals="--ignore-signal=INT") as process:
        assert "sweep_started" in process.stdout.readline()
        process.terminate()
        assert process.wait(60) == 130


def test_a_signal_stops_the_command_too(environment, tmp_path):
    peers.require("ibsim-run")
    pid_file = tmp_path / "pid"
    with server(environment, TREE, "--", "sh", "-c", "echo $$ > pid; exec sleep 600") as process:
        while not (pid_file.exists() and pid_file.read_text()):
            assert process.poll() is None
            time.sleep(0.01)
        process.terminate()
        assert process.wait(60) == 130
    assert not Path(f"/proc/{int(pid_file.read_text())}").exists()


def test_it_serves_with_its_input_closed(environment, tmp_path):
    peers.require("opensm", "ibsim-run")
    command = ["sh", "-c", 'exec "$@" <&-', "sh", sys.executable, "-m", "emu", "serve", TREE, "--events", "events"]
    with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL) as process:
        try:
            peers.wait_until_listening(process, environment)
            assert "SUBNET UP" in peers.opensm_once(environment, tmp_path)
        finally:
            process.terminate()
    assert process.returncode == 0


def test_a_server_that_cannot_start_leaves_its_file_alone(cli, tmp_path):
    (tmp_path / "out").write_text("earlier")
    assert cli("serve", "missing.net", "-f", "out").status == 2
    assert (tmp_path / "out").read_text() == "earlier"


def test_the_verdict_points_to_requests_that_were_never_answered(cli, tmp_path):
    peers.require("opensm", "ibsim-run")
    (tmp_path / "faults").write_text('Error "host-7" 100 0x15\n')
    result = cli("serve", TREE, "--script", "faults", "--json", "--", *OPENSM).json
    assert not result["up"] and "got no answer to any send" in result["warnings"][-1]


def test_a_bad_script_line_beside_a_command_gives_no_verdict(cli, tmp_path):
    peers.require("ibsim-run")
    (tmp_path / "faults").write_text('Verbose 0\nUnlnk "leaf-0"[3]\n')
    outcome = cli("serve", TREE, "--manager", "--script", "faults", "--", "sleep", "0.2")
    assert outcome.status == 2
    assert 'emu: faults:2: there is no command "Unlnk"' in outcome.err


@pytest.mark.parametrize(
    ("engines", "used", "failed"),
    [("updn,dor", "dor", ["updn"]), ("ftree", "minhop", ["ftree"]), ("dor", "dor", []), ("nil", "minhop", ["nil"])],
)
def test_it_says_when_opensm_fell_back_to_another_engine(cli, tmp_path, engines, used, failed):
    peers.require("opensm", "ibsim-run")
    (tmp_path / "osm.log").write_text("an earlier run\nlash: cannot build fwd tables\n")
    outcome = cli("serve", "torus:3x3", "--json", "--", *OPENSM, "-R", engines)
    assert (outcome.json["engine"], outcome.json["engines_failed"]) == (used, failed)
    assert (f"and fell back to {used}" in outcome.err) == bool(failed)


def test_out_and_report_hold_what_opensm_installed(cli, tmp_path):
    peers.require("opensm", "ibsim-run")
    outcome = cli("serve", TREE, "--out", "out", "--report", "page.html", "--", *OPENSM, "-R", "ftree")
    assert outcome.status == 0 and "Engine        ftree\n" in outcome.out
    summary = json.loads((tmp_path / "out/summary.json").read_text())
    assert (summary["engine"], summary["sound"], summary["command_status"]) == ("ftree", True, 0)
    checked = cli("check", "out", "--json").json
    assert checked["sound"] and checked["max_channel_routes"] == summary["max_channel_routes"]
    assert "ftree" in (tmp_path / "page.html").read_text()
    outcome = cli("serve", TREE, "--out", "none", "--", "true")
    assert "no manager has run" in outcome.err and not (tmp_path / "none").exists()
