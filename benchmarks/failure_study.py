"""The CPU time of one failure of `emu study failures`, beside that of one `emu run` on the same file.

    python benchmarks/failure_study.py [--samples N] [--repeat N] FABRIC ...

A seeded sample of the fabric's switches and cables is failed on one job. The time for each includes the copy of the
process that it runs in, and leaves out the study's start, which is measured by a study of one failure.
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
from typing import NamedTuple

import emu

EMU = [sys.executable, "-m", "emu"]


class Usage(NamedTuple):
    cpu_s: float
    peak_mb: float
    """Of the largest process."""


def usage_of(*arguments: str) -> Usage:
    with tempfile.TemporaryFile() as summary:
        process = subprocess.Popen([*EMU, *arguments, "--json"], stdout=summary, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        summary.seek(0)
        if process.returncode or json.load(summary).get("failed_runs"):
            sys.exit(f"emu {' '.join(arguments)} failed")
    return Usage(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def measure(fabric: str, samples: int, repeat: int) -> None:
    runs_s, failures_s, peak_mb = [], [], 0.0
    for seed in range(repeat):
        runs_s.append(usage_of("run", fabric).cpu_s)
        study = "study", "failures", fabric, "--jobs", "1", "--seed", str(seed), "--samples"
        start, whole = usage_of(*study, "1"), usage_of(*study, str(samples + 1))
        runs_s.append(usage_of("run", fabric).cpu_s)
        failures_s.append((whole.cpu_s - start.cpu_s) / samples)
        peak_mb = max(peak_mb, whole.peak_mb)
    run_s, failure_s = statistics.mean(runs_s), statistics.mean(failures_s)
    print(
        f"{Path(fabric).name}: a run {run_s:.2f} s, a failure {failure_s:.3f} s, or 1/{run_s / failure_s:.1f} of it;"
        f" {peak_mb:.0f} MB in the largest process",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("fabrics", nargs="+", metavar="FABRIC")
    parser.add_argument("--samples", type=int, default=40, help="failures in each study")
    parser.add_argument("--repeat", type=int, default=2, help="studies, each with its own seed")
    arguments = parser.parse_args()
    compileall.compile_dir(Path(emu.__file__).parent, quiet=1)  # as an installed copy is
    for fabric in arguments.fabrics:
        measure(fabric, arguments.samples, arguments.repeat)


if __name__ == "__main__":
    main()
