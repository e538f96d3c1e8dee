"""The time that an order study of many seeds takes, from the command line and with all its files written."""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fabric", default="torus:6x6")
    parser.add_argument("--engine", default="lash")
    parser.add_argument("--seeds", default="1000")
    parser.add_argument("--jobs", default="2")
    given = parser.parse_args()
    flags = ["--engine", given.engine, "--seeds", given.seeds, "--jobs", given.jobs, "--json"]
    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        command = [sys.executable, "-m", "emu", "study", "order", given.fabric, *flags, "--out", folder]
        study = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
        wall_s = time.perf_counter() - started
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    print(
        f"{study['runs']:,} seeds of {given.fabric} under {given.engine} on {given.jobs} jobs:"
        f" {wall_s:.1f} s, and {usage.ru_utime + usage.ru_stime:.1f} s of CPU in all"
        f" ({study['distinct_discovery_orders']:,} distinct orders)"
    )


if __name__ == "__main__":
    main()
