"""What the preload library does with threads, time, signals, MADs and processes."""

import os
import signal
from pathlib import Path

import pytest
import trio

from emu.programs.launch import FOLDER
from tests.programs.running import bench_of, compile_acts, with_seed

S = 1_000_000_000


async def test_every_kind_of_sleep_takes_virtual_time(emulator, acts):
    async with bench_of(emulator) as bench:
        assert (await bench.output(acts, "sleeps")).splitlines() == [
            *("sleep 100.000", "usleep 100.500", "nanosleep 101.500", "poll 103.500"),
            *("select 106.500", "epoll 110.500", "condition 115.500"),
        ]


async def test_threads_can_wait_for_each_other_in_every_way(emulator, acts):
    async with bench_of(emulator) as bench:
        assert (await bench.output(acts, "primitives")).splitlines() == [
            *("recursive 0 0, checked 1", "semaphore 1.000", "pipe 2.000", "barrier 3.000", "cancelled 1"),
        ]


async def test_a_busy_loop_that_polls_or_yields_lets_time_pass(emulator, acts):
    async with bench_of(emulator) as bench:
        ending = (await bench.run(acts, "busy_loops")).ending
        assert (ending.status, ending.time_ns // S) == (0, 2)


async def test_a_build_with_the_address_sanitizer_runs_and_its_report_is_kept(emulator, tmp_path):
    program = compile_acts(tmp_path, "-fsanitize=address")
    async with bench_of(emulator) as bench:
        assert (await bench.output(program, "primitives")).endswith("barrier 3.000\ncancelled 1\n")
        crashed = await bench.run(program, "segfault")
        assert crashed.ending.failure == "crash" and "AddressSanitizer: SEGV" in crashed.stderr


def test_the_seed_chooses_the_threads_and_nothing_else_shows(acts, monkeypatch, tmp_path):
    def race(seed):
        return with_seed(seed, lambda bench: bench.output(acts, "race"))

    first = race(1)
    monkeypatch.setenv("PATH", os.environ["PATH"] + ":/nowhere" * 9)
    monkeypatch.delenv("HOME", raising=False)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    assert race(1) == first
    assert sorted(first.split()[0]) == ["2"] * 30 + ["3"] * 30
    assert len({race(seed).split()[0] for seed in range(5)}) == 5


async def test_a_signal_ends_a_sleep_at_its_own_time_and_a_kill_ends_the_program(emulator, acts):
    async with bench_of(emulator) as bench:
        program = bench.start(acts, "handlers")
        await trio.sleep(3)
        program.signal(signal.SIGHUP)
        await trio.sleep(1)
        program.signal(signal.SIGTERM)
        await trio.sleep(5)
        program.kill()
        assert program.stdout.splitlines() == ["hup 3.000", "left 97", "term 4.000", "left 99"]
        assert (program.ending.time_ns, program.ending.status, program.ending.failure) == (9 * S, -9, None)


async def test_a_signal_reaches_sigwait_and_one_without_a_handler_is_no_failure(emulator, acts):
    async with bench_of(emulator) as bench:
        waiting = bench.start(acts, "awaits_signal")
        ticking = bench.start(acts, "tick")
        await trio.sleep(2.5)
        waiting.signal(signal.SIGUSR1)
        ticking.signal(signal.SIGTERM)
        await bench.until(lambda: waiting.ending and ticking.ending)
        assert waiting.stdout == "User defined signal 1 2.500\n"
        assert (ticking.ending.reason, ticking.ending.failure) == ("acts was ended by SIGTERM", None)


async def test_a_program_on_a_hung_host_is_frozen(emulator, acts):
    async with bench_of(emulator) as bench:
        program = bench.start(acts, "sleeps")
        await trio.sleep(50)
        await bench.net.hang("host-0")
        await trio.sleep(150)
        assert program.stdout == ""
        await bench.net.resume("host-0")
        await bench.until(lambda: program.ending)
        assert program.stdout.startswith("sleep 200.000\nusleep 200.500\n")


async def test_a_request_has_its_own_timeout_and_retries_and_leaves_without_garbage(emulator, acts):
    async with bench_of(emulator) as bench:
        sent = []
        bench.network.transit.taps.append(lambda time_ns, mad, *_: sent.append((time_ns, mad)))
        program = bench.start(acts, "ask", 99)
        await bench.until(lambda: program.ending)
        assert program.stdout == "status 110, TID ends in 7, at 0.750\n"
        assert [time_ns for time_ns, _ in sent] == [0, S // 4, S // 2] and program.smps_sent == 3
        assert not any(b"\xee" in mad or b"\xaa" in mad for _, mad in sent)
        assert (await bench.output(acts, "ask", 2)).startswith("status 0, TID ends in 7")


@pytest.mark.parametrize(
    ("script", "output", "time_s"),
    [
        ("sleep 120; date; exit 0", "Wed Jan  1 00:02:00 UTC 2025\n", 120),
        ("(sleep 2; echo b) & (sleep 1; echo a) & wait; echo c", "a\nb\nc\n", 2),
        ("$0 sleeps | grep epoll | tr a-z A-Z", "EPOLL 110.500\n", 115.5),
        ("$0 handlers & sleep 1; kill -HUP $!; sleep 1; kill -KILL $!; wait", "hup 1.000\nleft 99\n", 2),
        ("timeout 7 $0 tick; echo $?", "124\n", 7),
        ("(sleep 5; echo late) &", "late\n", 5),
        ("exec 3</dev/null 4<&3 9<&3; echo $(sleep 1; echo x)", "x\n", 1),
    ],
)
@pytest.mark.parametrize("shell", ["sh", "bash"])
async def test_shell_scripts_run_in_virtual_time(emulator, acts, shell, script, output, time_s):
    async with bench_of(emulator) as bench:
        program = await bench.run(shell, "-c", script, acts)
        assert (program.stdout, program.ending.status, program.ending.time_ns) == (output, 0, time_s * S)


async def test_a_poll_hears_what_another_process_writes(emulator):
    async with bench_of(emulator) as bench:
        program = await bench.run("bash", "-c", "(sleep 2; echo x; sleep 1) | { read -t 9 word; date +$word%S; }")
        assert program.stdout == "x02\n"


async def test_a_program_has_its_own_folder_and_little_of_the_users_environment(emulator, monkeypatch):
    monkeypatch.setenv("OSM_UMAD_MAX_PENDING", "1")
    async with bench_of(emulator) as bench:
        script = "cat $OSM_CACHE_DIR/given; echo $OSM_TMP_DIR $OSM_UMAD_MAX_PENDING $EXTRA; pwd >&2; exit 3"
        program = await bench.run("env", "EXTRA=more", "sh", "-c", script, files={"given": b"text\n"})
        assert program.folder.stat().st_mode & 0o077 == 0
    assert (program.stdout, program.stderr) == (f"text\n{FOLDER} more\n", f"{Path.cwd()}\n")
    assert (program.ending.status, program.ending.failure) == (3, None)
    assert not program.folder.exists()


async def test_the_machines_settings_are_read_only_if_the_command_names_them(emulator, acts):
    async with bench_of(emulator) as bench:
        path = "/etc/infiniband-diags/ibdiag.conf"
        command = ["env", f"FILE={path}", acts, "show_file"]
        assert await bench.output(*command) == "No such file or directory\n"
        assert (await bench.output(*command, path) == "found\n") == Path(path).exists()
