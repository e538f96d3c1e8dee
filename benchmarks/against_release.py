"""The CPU time of the whole `emu run` command beside that of an earlier release.

    python benchmarks/against_release.py [--repeat N] [--release COMMIT] [FABRIC ...]

The two run at once on one core, so that a shared machine's changes of speed strike both alike.
It needs the project's git history. Without EMU_CORPUS, the real fabrics are left out.
"""

import argparse
import compileall
import json
import os
import statistics
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

PROJECT = Path(__file__).resolve().parents[1]
RELEASE_0_2_0 = "1ff0b61"
SPECS = (
    "fattree:radix=4,levels=2",
    "fattree:radix=12,levels=3",
    "fattree:radix=12,levels=3,cut=210,drop=6,seed=3",
    "fattree:radix=24,levels=3",
    "torus:5x8x6",
)
REAL = ("plafrim.ports", "ndr-pod.net.gz", "selene-storage.net.gz", "selene-compute.net.gz")


def usual_fabrics(folder: Path) -> list[str]:
    """The directors are written into `folder`."""
    corpus = os.environ.get("EMU_CORPUS")
    real = [f"{corpus}/real/{name}" for name in REAL if corpus]
    subprocess.run([sys.executable, "-m", "tests.routing.directors", folder], cwd=PROJECT, check=True)
    return [*SPECS, *real, *map(str, sorted(folder.glob("*.net")))]


def run_once(root: Path, fabric: str) -> tuple[float, str]:
    """The CPU seconds, and the digest of the routes."""
    command = [sys.executable, "-m", "emu", "run", fabric, "--json"]
    with tempfile.TemporaryFile() as printed:
        environment = {**os.environ, "PYTHONPATH": str(root)}
        process = subprocess.Popen(command, cwd=root, env=environment, stdout=printed, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            sys.exit(f"emu run {fabric} failed in {root}")
        printed.seek(0)
        return usage.ru_utime + usage.ru_stime, json.load(printed)["routes_digest"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("fabrics", nargs="*")
    parser.add_argument("--repeat", type=int, default=15)
    parser.add_argument("--release", default=RELEASE_0_2_0)
    arguments = parser.parse_args()
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(2) as pool:
        archive = subprocess.run(
            ["git", "archive", arguments.release, "emu"], cwd=PROJECT, capture_output=True, check=True
        )
        subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
        roots = (Path(folder), PROJECT)
        for root in roots:
            compileall.compile_dir(root / "emu", quiet=1)  # as an installation does
        for fabric in arguments.fabrics or usual_fabrics(Path(folder)):
            source = str(Path(fabric).resolve()) if Path(fabric).exists() else fabric
            turns = [list(pool.map(run_once, roots, [source] * 2)) for _ in range(arguments.repeat)]
            then_s, now_s = (statistics.median(turn[side][0] for turn in turns) for side in (0, 1))
            ratio = statistics.median(now[0] / then[0] for then, now in turns)
            routes = "the same routes" if turns[0][0][1] == turns[0][1][1] else "other routes"
            print(
                f"{Path(fabric).name}: {then_s:.2f} s then, {now_s:.2f} s now, {ratio:.2f} times; {routes}", flush=True
            )


if __name__ == "__main__":
    main()
