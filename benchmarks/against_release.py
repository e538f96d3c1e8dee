"""The CPU time of the whole `emu run` command beside that of an earlier release, the two taking turns.

    python benchmarks/against_release.py [--repeat N] [--release COMMIT] [FABRIC ...]

It needs the project's git history. Without EMU_CORPUS, selene-compute is left out.
"""

import argparse
import compileall
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

PROJECT = Path(__file__).resolve().parents[1]
RELEASE_0_1_0 = "b792ade"


def run_once(root: Path, fabric: str) -> tuple[float, str]:
    """The CPU seconds, and the digest of the routes."""
    command = [sys.executable, "-m", "emu", "run", fabric, "--json"]
    environment = {**os.environ, "PYTHONPATH": str(root)}
    before = os.times()
    printed = subprocess.run(command, cwd=root, env=environment, capture_output=True, check=True).stdout
    after = os.times()
    cpu_s = after.children_user + after.children_system - before.children_user - before.children_system
    return cpu_s, json.loads(printed)["routes_digest"]


def main() -> None:
    corpus = os.environ.get("EMU_CORPUS")
    usual = [f"{corpus}/real/selene-compute.net.gz"] * bool(corpus) + ["fattree:radix=24,levels=3", "torus:5x8x6"]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("fabrics", nargs="*", default=usual)
    parser.add_argument("--repeat", type=int, default=15)
    parser.add_argument("--release", default=RELEASE_0_1_0)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.run(
            ["git", "archive", arguments.release, "emu"], cwd=PROJECT, capture_output=True, check=True
        )
        subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
        roots = (Path(folder), PROJECT)
        for root in roots:
            compileall.compile_dir(root / "emu", quiet=1)  # as an installation does
        for fabric in arguments.fabrics:
            source = str(Path(fabric).resolve()) if Path(fabric).exists() else fabric
            turns = [[run_once(root, source) for root in roots] for _ in range(arguments.repeat)]
            then_s, now_s = (statistics.median(turn[side][0] for turn in turns) for side in (0, 1))
            # A shared machine changes its speed, but seldom within one turn.
            ratio = statistics.median(now[0] / then[0] for then, now in turns)
            routes = "the same routes" if turns[0][0][1] == turns[0][1][1] else "other routes"
            print(f"{Path(fabric).name}: {then_s:.2f} s then, {now_s:.2f} s now, {ratio:.2f} times; {routes}")


if __name__ == "__main__":
    main()
