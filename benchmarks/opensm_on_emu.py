"""How long one sweep of the real OpenSM takes on emu, and on ibsim.

    python benchmarks/opensm_on_emu.py FABRIC [--runs N]

Each run starts a fresh simulator, waits until it listens, and times `opensm -o` from start to exit. The two
simulators take turns, so that other load on the machine falls on both.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path

import emu
from emu.base.files import write_file
from emu.formats.fabrics import ibnetdiscover


def sweep_seconds(simulator: list[str]) -> float:
    quiet, name = subprocess.DEVNULL, f"bench{uuid.uuid4().hex[:12]}"
    with tempfile.TemporaryDirectory() as folder:
        environment = {**os.environ, "IBSIM_SOCKNAME": name, "OSM_TMP_DIR": folder, "OSM_CACHE_DIR": folder}
        with subprocess.Popen(simulator, env=environment, stdin=quiet, stdout=quiet, stderr=quiet) as server:
            try:
                while f"@{name}:ctl" not in Path("/proc/net/unix").read_text():
                    if server.poll() is not None:
                        sys.exit(f"{' '.join(simulator)} did not start")
                    time.sleep(0.01)
                command, start = ["ibsim-run", "opensm", "-o", "-f", "osm.log"], time.perf_counter()
                subprocess.run(command, env=environment, cwd=folder, capture_output=True, check=True)
                seconds = time.perf_counter() - start
            finally:
                server.terminate()
        if "SUBNET UP" not in (Path(folder) / "osm.log").read_text(errors="replace"):
            sys.exit(f"OpenSM did not bring the subnet up on {' '.join(simulator)}")
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("fabric")
    parser.add_argument("--runs", type=int, default=5)
    arguments = parser.parse_args()
    fabric = emu.load_fabric(arguments.fabric)
    ports = sum(node.port_count + 1 for node in fabric.nodes.values())
    sizes = {"-N": len(fabric.nodes) + 1, "-S": len(fabric.switches) + 1, "-P": ports + 1, "-L": 49152}
    with tempfile.TemporaryDirectory() as folder:
        write_file(net := Path(folder) / "fabric.net", ibnetdiscover.write(fabric))
        flags = ["-s", "-n", *(str(word) for pair in sizes.items() for word in pair), str(net)]
        simulators = {"ibsim": ["ibsim", *flags], "emu": [sys.executable, "-m", "emu", "serve", *flags]}
        runs = [{name: sweep_seconds(command) for name, command in simulators.items()} for _ in range(arguments.runs)]
    print(f"{fabric!r}, {arguments.runs} runs")
    medians = {name: statistics.median(run[name] for run in runs) for name in simulators}
    for name, median in medians.items():
        print(f"{name:6} median {median:.2f} s ({', '.join(f'{run[name]:.2f}' for run in runs)})")
    print(f"emu takes {medians['emu'] / medians['ibsim']:.2f} times as long")


if __name__ == "__main__":
    main()
