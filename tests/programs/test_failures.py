"""Every way of failing ends the program with a reason, and leaves nothing behind."""

import os
import subprocess
import sys
import time
from pathlib import Path

import pytest
import trio

import emu
from emu.programs import procfs
from emu.programs.watchdog import ResourceLimits
from tests import peers
from tests.programs.running import TREE, bench_of

SMALL = ResourceLimits(cpu_s=0.2, memory_bytes=64 << 20)
UNSCHEDULED = ", which lock step cannot schedule"


@pytest.fixture(autouse=True)
def _little_patience(monkeypatch):
    monkeypatch.setattr("emu.programs.watchdog._ASLEEP_S", 0.1)


def descendants():
    return set(procfs.tree(os.getpid()))


@pytest.mark.parametrize(
    ("act", "kind", "reason"),
    [
        ("segfault", "crash", "crashed with SIGSEGV"),
        ("aborts", "crash", "crashed with SIGABRT"),
        ("overflow", "crash", "crashed with SIGSEGV"),
        ("spin", "spin", "spins: it computed for more than 0.2 s without waiting"),
        ("naps", "spin", "spins: it woke 50,000 times from very short sleeps, and got no MAD"),
        ("hog", "memory", "ran away with memory"),
        ("leak", "memory", "ran away with memory"),
        (
            "crossed_locks",
            "deadlock",
            "is deadlocked: thread 3 waits for a lock that thread 2 holds;"
            " thread 2 waits for a lock that thread 3 holds",
        ),
        ("relock", "deadlock", "is deadlocked: thread 1 waits for a lock that thread 1 holds"),
        ("upgrade", "deadlock", "is deadlocked: thread 1 waits for a lock that thread 1 holds"),
        ("abandoned", "deadlock", "is deadlocked: thread 1 waits for a lock that thread 3 held when it ended"),
        ("lost_wakeup", "deadlock", "is deadlocked: thread 1 waits for another to end; thread 2 waits for a condition"),
        ("read_pipe", "unscheduled", "waits in read" + UNSCHEDULED),
        ("timer", "unscheduled", "calls timerfd_create" + UNSCHEDULED),
        ("device", "unscheduled", "opens /dev/infiniband/no-such-umad without the shared libibumad" + UNSCHEDULED),
        ("adapter_ioctl", "unscheduled", "tried to reach a real InfiniBand adapter, past the preload library"),
    ],
)
@pytest.mark.parametrize("wrapper", [(), ("sh", "-c", 'sleep 999 & "$@"; wait', "wrapper")], ids=["alone", "wrapped"])
async def test_a_failure_is_named(emulator, acts, wrapper, act, kind, reason):
    before = descendants()
    async with bench_of(emulator) as bench:
        endings = []
        program = await bench.run(*wrapper, acts, act, limits=SMALL, on_end=endings.append)
        assert (program.ending.failure, program.ending.reason) == (kind, f"acts {reason}")
        assert endings == [program.ending]
        assert descendants() == before


async def test_a_crash_has_its_time_its_last_words_and_on_request_a_backtrace(emulator, acts):
    peers.require("gdb")
    async with bench_of(emulator) as bench:
        program = await bench.run(acts, "segfault", backtrace=True)
        assert (program.ending.time_ns, program.ending.status, program.stdout) == (2_000_000_000, -11, "last words\n")
        assert "segfault () at" in program.ending.backtrace


async def test_a_script_that_spins_through_other_programs_is_a_spin(emulator):
    async with bench_of(emulator) as bench:
        program = await bench.run("sh", "-c", "while :; do /bin/true; done", limits=SMALL)
        assert (program.ending.failure, program.ending.reason.split()[0]) == ("spin", "sh")


@pytest.mark.parametrize("script", ["env -i $0 tick", "LD_PRELOAD= $0 tick"])
async def test_a_program_that_is_started_without_the_library_is_named(emulator, acts, script):
    async with bench_of(emulator) as bench:
        program = await bench.run("sh", "-c", script, acts)
        assert f"starts {acts} without the LD_PRELOAD" in program.ending.reason


async def test_a_static_program_is_refused_and_in_a_script_it_is_named(emulator, tmp_path):
    peers.require("cc")
    static = tmp_path / "static"
    source = "#include <unistd.h>\nint main(void) { return sleep(99); }"
    subprocess.run(["cc", "-static", "-x", "c", "-o", static, "-"], input=source, text=True, check=True)
    async with bench_of(emulator) as bench:
        with pytest.raises(emu.UsageError, match="it is linked statically"):
            bench.start(static)
        program = await bench.run("sh", "-c", "sleep 5 & $0", static)
        assert program.ending.reason.startswith("static waits in clock_nanosleep")


@pytest.mark.parametrize(
    ("content", "mode", "message"),
    [
        (b"#!/bin/sh\n", 0o4755, "it is setuid"),
        (b"#!/bin/sh\n", 0o644, "it is not executable"),
        (b"#!/bin/sh\r\n", 0o755, "its lines end in CR LF"),
        (b"#!/no/shell -e\n", 0o755, "/no/shell: No such file"),
        (b"\x7fELF\x01" + bytes(99), 0o755, "not a 64-bit program"),
        (b"\x7fELF", 0o755, "damaged"),
    ],
)
async def test_what_cannot_run_is_refused(emulator, tmp_path, content, mode, message):
    (tmp_path / "program").write_bytes(content)
    (tmp_path / "program").chmod(mode)
    async with bench_of(emulator) as bench:
        with pytest.raises(emu.UsageError, match=message):
            bench.start(tmp_path / "program")


async def test_relative_paths_start_from_the_programs_own_folder(emulator, tmp_path, monkeypatch):
    (tmp_path / "tools").mkdir()
    (tmp_path / "tools/shell").symlink_to("/bin/sh")
    (tmp_path / "tools/greet").write_text("#!tools/shell\necho hello\n")
    (tmp_path / "tools/greet").chmod(0o755)
    monkeypatch.setenv("PATH", os.environ["PATH"] + ":tools")
    async with bench_of(emulator) as bench:
        for name in ("tools/greet", "greet"):
            assert await bench.output(name, cwd=tmp_path) == "hello\n"


async def test_closing_releases_everything(emulator, acts):
    async with bench_of(emulator) as bench:
        await bench.run("true")
        before = (descendants(), len(list(Path("/proc/self/fd").iterdir())))
        endings = []
        program = bench.start("sh", "-c", "setsid $0 tick & $0 ask 99", acts, on_end=endings.append)
        await trio.sleep(0.1)
        program.close()
        assert (descendants(), len(list(Path("/proc/self/fd").iterdir()))) == before
        assert (endings, bench.network.port("host-0").listeners) == ([], ())


def test_nothing_outlives_an_emu_that_is_killed(acts):
    script = f"""
import trio
from emu.programs.watchdog import ResourceLimits
from tests.programs.running import with_seed
async def story(bench):
    program = bench.start("sh", "-c", "setsid $0 tick & $0 spin", "{acts}", limits=ResourceLimits(99, 1 << 30))
    print(program.folder, flush=True)
    await trio.sleep(1)
with_seed(0, story)
"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, cwd=Path(__file__).parents[2]) as own:
        folder = Path(os.fsdecode(own.stdout.readline().strip()))
        wait_until(lambda: [*map(procfs.name_of, procfs.tree(own.pid))].count("acts") == 2)
        family = list(procfs.tree(own.pid))[1:]
        own.kill()
    wait_until(lambda: not folder.exists() and not any(procfs.usage(pid).resident_bytes for pid in family))


def wait_until(condition):
    deadline_s = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline_s
        time.sleep(0.01)


def test_the_limits_grow_with_the_fabric():
    small, large = (ResourceLimits.for_fabric(emu.load_fabric(spec)) for spec in (TREE, "fattree:radix=26,levels=3"))
    assert small.cpu_s < 2 < 600 < large.cpu_s
    assert small.memory_bytes < large.memory_bytes


async def test_the_backtrace_of_a_spin_starts_with_the_thread_that_spins(emulator, acts):
    peers.require("gdb")
    async with bench_of(emulator) as bench:
        program = await bench.run(acts, "spin", limits=SMALL, backtrace=True)
        running, waiting = program.ending.backtrace.split("\n\n")
        assert "spin_alone ()" in running and "spin ()" in waiting
