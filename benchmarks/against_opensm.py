"""The whole `emu run` command beside ibsim's start plus one `opensm -o -n 64` sweep, on the same file.

    python benchmarks/against_opensm.py [--repeat N] [--no-peer] [CASE ...]

The selene-compute case needs EMU_CORPUS. The last two cases run only when named; one takes the peer many minutes.
"""

import argparse
import compileall
import itertools
import json
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path
from typing import Any, NamedTuple

import emu

EMU = [sys.executable, "-m", "emu"]
FAT_TREE = ("-R", "ftree")
LASH = ("-R", "lash", "-Q", "--do_mesh_analysis")


class Case(NamedTuple):
    fabric: str
    peer_flags: tuple[str, ...] | None
    by_default: bool = True


class Usage(NamedTuple):
    wall_s: float
    peak_mb: float


# Real GUIDs bear no relation to position, and the peer is quicker on GUIDs that do.
CASES = {
    "selene-compute": Case(f"{os.environ.get('EMU_CORPUS', '')}/real/selene-compute.net.gz", FAT_TREE),
    "tree-3456": Case("fattree:radix=24,levels=3,shuffle=guids", FAT_TREE),
    "tree-3456-ordered": Case("fattree:radix=24,levels=3", FAT_TREE),
    "torus-5x8x6": Case("torus:5x8x6,shuffle=guids", LASH),
    "tree-11664": Case("fattree:radix=36,levels=3,shuffle=guids", FAT_TREE),
    "tree-39366": Case("fattree:radix=54,levels=3,shuffle=guids", FAT_TREE, by_default=False),
    "torus-10x10x10": Case("torus:10x10x10,shuffle=guids", None, by_default=False),
}


def peak_mb_at_exit(process: subprocess.Popen[Any]) -> float:
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    return usage.ru_maxrss / 1024


def time_emu(net: Path) -> tuple[Usage, dict[str, float], dict[str, Any]]:
    """Also the time of each phase, taken from when its event appears, and the summary."""
    marks = [("start-up", time.perf_counter())]
    command = [*EMU, "run", str(net), "--json", "--events", "-"]
    with (
        tempfile.TemporaryFile() as summary,
        subprocess.Popen(command, stdout=summary, stderr=subprocess.PIPE, text=True) as process,
    ):
        for line in process.stderr or ():
            event = json.loads(line) if line.startswith("{") else {}
            if name := event.get("phase") or (event.get("kind") == "idle" and "checking"):
                marks.append((name, time.perf_counter()))
        peak_mb = peak_mb_at_exit(process)
        marks.append(("", time.perf_counter()))
        if process.returncode:
            sys.exit(f"emu run {net} ended with status {process.returncode}")
        summary.seek(0)
        phases = {name: end_s - start_s for (name, start_s), (_, end_s) in itertools.pairwise(marks)}
        return Usage(marks[-1][1] - marks[0][1], peak_mb), phases, json.load(summary)


def time_peer(net: Path, flags: tuple[str, ...]) -> Usage:
    port_counts = [int(count) for count in re.findall(r"^(?:Switch|Ca|Rt)\s+(\d+)", net.read_text(), re.MULTILINE)]
    nodes, switches = len(port_counts), net.read_text().count("\nSwitch")
    limits = ["-N", nodes + 8, "-S", switches + 8, "-P", sum(port_counts) + nodes + 64, "-L", 49152]
    name, quiet = f"bench{uuid.uuid4().hex[:8]}", subprocess.DEVNULL
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {"IBSIM_SOCKNAME": name, "OSM_TMP_DIR": folder, "OSM_CACHE_DIR": folder}
        common: dict[str, Any] = {"env": environment, "cwd": folder, "stdin": quiet, "stdout": quiet, "stderr": quiet}
        start_s = time.perf_counter()
        with subprocess.Popen(["ibsim", "-s", "-n", *map(str, limits), str(net)], **common) as simulator:
            try:
                while f"@{name}:ctl" not in Path("/proc/net/unix").read_text():
                    if simulator.poll() is not None:
                        sys.exit("ibsim did not start")
                    time.sleep(0.005)
                sweep = ["ibsim-run", "opensm", "-o", "-n", "64", "-e", "-f", "osm.log", "-D", "0x03", *flags]
                with subprocess.Popen(sweep, **common) as manager:
                    peak_mb = peak_mb_at_exit(manager)
                wall_s = time.perf_counter() - start_s
            finally:
                simulator.kill()
            peak_mb += peak_mb_at_exit(simulator)
        if "SUBNET UP" not in Path(folder, "osm.log").read_text(errors="replace"):
            sys.exit("OpenSM did not bring the subnet up")
    return Usage(wall_s, peak_mb)


def measure(name: str, case: Case, repeat: int, with_peer: bool) -> None:
    with tempfile.TemporaryDirectory() as folder:
        net = Path(folder, "fabric.net")
        subprocess.run([*EMU, "generate", case.fabric, "-o", str(net)], check=True, capture_output=True)
        ours, theirs = [], []
        for _ in range(repeat):
            ours.append(time_emu(net))
            if with_peer and case.peer_flags is not None:
                theirs.append(time_peer(net, case.peer_flags))
    usage, phases, summary = sorted(ours, key=lambda run: run[0])[len(ours) // 2]
    line = f"{name}: emu {usage.wall_s:.2f} s, {usage.peak_mb:.0f} MB ({summary['engine']}, {summary['lanes']} lanes)"
    if theirs:
        peer = Usage(*map(statistics.median, zip(*theirs, strict=True)))
        line += f"; peer {peer.wall_s:.2f} s, {peer.peak_mb:.0f} MB; {peer.wall_s / usage.wall_s:.1f} times faster"
    sweeping_s = usage.wall_s - sum(phases[phase] for phase in ("start-up", "routing", "checking"))
    print(line)
    if len(theirs) > 1:
        ours_s, theirs_s = sorted(run[0].wall_s for run in ours), sorted(run.wall_s for run in theirs)
        spread = f"emu {ours_s[0]:.2f} to {ours_s[-1]:.2f} s, peer {theirs_s[0]:.2f} to {theirs_s[-1]:.2f} s"
        print(f"  {spread}; {theirs_s[0] / ours_s[0]:.1f} times faster in the quickest run of each")
    print("  " + ", ".join(f"{phase} {time_s:.2f}" for phase, time_s in phases.items()))
    print(f"  {summary['smps_sent']:,} SMPs, {summary['smps_sent'] / sweeping_s:,.0f} a second", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--repeat", type=int, default=5, help="runs of each; the median is shown")
    parser.add_argument("--no-peer", action="store_true")
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - set(CASES):
        parser.error(f"no such case: {', '.join(sorted(unknown))}")
    if not arguments.no_peer and not all(map(shutil.which, ("ibsim", "ibsim-run", "opensm"))):
        parser.error("the peer needs ibsim, ibsim-run and opensm on PATH; or give --no-peer")
    compileall.compile_dir(Path(emu.__file__).parent, quiet=1)  # as an installed copy is
    helps_s = []
    for _ in range(9):
        start_s = time.perf_counter()
        subprocess.run([*EMU, "--help"], check=True, capture_output=True)
        helps_s.append(time.perf_counter() - start_s)
    print(f"emu --help: {statistics.median(helps_s):.3f} s")
    for name in arguments.cases or [name for name, case in CASES.items() if case.by_default]:
        if name == "selene-compute" and not Path(CASES[name].fabric).exists():
            print(f"{name}: skipped, because EMU_CORPUS does not hold it")
        else:
            measure(name, CASES[name], arguments.repeat, not arguments.no_peer)


if __name__ == "__main__":
    main()
