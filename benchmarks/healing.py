"""Healing one cut cable between switches: emu beside OpenSM on ibsim, on the same file.

    python benchmarks/healing.py [--cuts N] [--no-peer] FABRIC ...

Each is timed from the cut until its tables are written and its ports checked: for OpenSM, to its next SUBNET UP.
emu then confirms, and searches for loops on the way, which is shown apart. Afterwards emu's tables are checked, and
OpenSM's at the two ends of the cable. Times are CPU times, the peer's of OpenSM and ibsim together.
"""

import argparse
import contextlib
import gc
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import psutil  # type: ignore[import-untyped]

import emu
from emu.base.randomness import Stream

_PATIENCE_S = 3600


class Healing(NamedTuple):
    sweep_s: float
    with_search_s: float
    smps: int


def time_emu(net: Path, cables: list[emu.Cable]) -> list[Healing]:
    phases_s: list[float] = []

    def note_phase(event: emu.Event) -> None:
        if event.kind == "phase":  # the last is the confirmation, which follows the writes
            phases_s.append(time.process_time())

    async def scenario(emulator: emu.Emulator) -> list[Healing]:
        async with emulator.run(net) as subnet:
            await subnet.settle()
            healings = []
            for cable in cables:
                start_s = time.process_time()
                await subnet.cut(cable)
                await subnet.settle()
                smps = subnet.recoveries[-1].smps
                healings.append(Healing(phases_s[-1] - start_s, time.process_time() - start_s, smps))
            subnet.assert_healed()
            return healings

    return emu.Emulator(on_event=note_phase).execute(scenario)


def wait_until(condition: Callable[[], bool], *processes: psutil.Popen) -> None:
    deadline_s = time.monotonic() + _PATIENCE_S
    while not condition():
        if any(process.poll() is not None for process in processes) or time.monotonic() > deadline_s:
            sys.exit("the peer has stopped, or takes too long")
        time.sleep(0.02)


def time_peer(net: Path, fabric: emu.Fabric, cables: list[emu.Cable]) -> list[float]:
    nodes, ports = len(fabric.nodes), sum(node.port_count for node in fabric.nodes.values())
    limits = ["-N", nodes + 8, "-S", len(fabric.switches) + 8, "-P", ports + nodes + 64, "-L", 49152]
    name, log, quiet = f"bench{uuid.uuid4().hex[:8]}", net.with_name("osm.log"), subprocess.DEVNULL
    folders = dict.fromkeys(("OSM_TMP_DIR", "OSM_CACHE_DIR"), str(net.parent))
    common: dict[str, Any] = {"env": os.environ | folders | {"IBSIM_SOCKNAME": name}, "cwd": net.parent, "text": True}

    def start(*command: object, stdin: int = quiet) -> psutil.Popen:
        process = psutil.Popen(list(map(str, command)), stdin=stdin, stdout=quiet, stderr=quiet, **common)
        cleanup.enter_context(process)
        cleanup.callback(process.kill)
        return process

    def sweeps() -> int:
        return log.read_text(errors="replace").count("SUBNET UP") if log.exists() else 0

    def output_of(*command: str) -> str:
        text: str = subprocess.run(["ibsim-run", *command], capture_output=True, check=True, **common).stdout
        return text

    with contextlib.ExitStack() as cleanup:
        simulator = start("ibsim", "-s", *limits, net, stdin=subprocess.PIPE)
        wait_until(lambda: f"@{name}:ctl" in Path("/proc/net/unix").read_text(), simulator)
        manager = start("ibsim-run", "opensm", "-n", 64, "-s", 0, "-e", "-f", log, "-D", "0x03", "-d2", "-R", "ftree")

        def cpu_s() -> float:
            return sum(sum(process.cpu_times()[:2]) for process in (simulator, manager))

        def is_idle() -> bool:
            before_s = cpu_s()
            time.sleep(2)
            return cpu_s() - before_s < 0.02

        wait_until(lambda: sweeps() > 0 and is_idle(), simulator, manager)
        times_s = []
        for cable in cables:
            start_s, done = cpu_s(), sweeps()
            print(f'Unlink "S-{cable.a.guid:016x}"[{cable.a.port}]', file=simulator.stdin, flush=True)
            wait_until(lambda done=done: sweeps() > done, simulator, manager)  # type: ignore[misc]
            times_s.append(cpu_s() - start_s)
            wait_until(is_idle, simulator, manager)
            for guid, port in (cable.a, cable.b):
                entries = re.findall(r"(?m)^0x\w+ (\d+)", output_of("ibroute", "-n", "-G", f"{guid:#x}"))
                if not entries or port in map(int, entries):
                    sys.exit("OpenSM's tables still use the cable")
        return times_s


def measure(source: str, cuts: int, with_peer: bool) -> None:
    with tempfile.TemporaryDirectory() as folder:
        net = Path(folder, "fabric.net")
        subprocess.run([sys.executable, "-m", "emu", "generate", source, "-o", net], check=True, capture_output=True)
        fabric = emu.load_fabric(net)
        trunks = [each for each in fabric.cables() if all(fabric.nodes[guid].is_switch for guid, _ in (each.a, each.b))]
        cables = Stream(0, "cuts").sample(trunks, cuts)
        sweeps_s, with_search_s, smps = zip(*time_emu(net, cables), strict=True)
        ours_s, judged_s = statistics.mean(sweeps_s), statistics.mean(with_search_s)
        line = f"{Path(source).name}: emu {ours_s:.2f} s ({judged_s:.2f} s with the search), at most {max(smps):,} SMPs"
        if with_peer:
            theirs_s = statistics.mean(time_peer(net, fabric, cables))
            line += f"; peer {theirs_s:.2f} s; {theirs_s / ours_s:.1f} times faster ({theirs_s / judged_s:.1f})"
    print(line, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("fabrics", nargs="+", metavar="FABRIC")
    parser.add_argument("--cuts", type=int, default=3, help="cables, one after another; the mean is shown")
    parser.add_argument("--no-peer", action="store_true")
    arguments = parser.parse_args()
    if not arguments.no_peer and not all(map(shutil.which, ("ibsim", "ibsim-run", "opensm", "ibroute"))):
        parser.error("the peer needs ibsim, ibsim-run, opensm and ibroute on PATH; or give --no-peer")
    gc.set_threshold(1_000_000)  # as the command line does
    for source in arguments.fabrics:
        measure(source, arguments.cuts, not arguments.no_peer)


if __name__ == "__main__":
    main()
