"""The real programs that emu is tested against."""

import contextlib
import os
import shutil
import subprocess
import time
import uuid
from pathlib import Path

import pytest


def require(*programs):
    """Skip where a peer is missing, except in CI, which must have them all."""
    if missing := [program for program in programs if shutil.which(program) is None]:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {', '.join(missing)} on PATH")


def peer_environment(folder):
    name = "test" + uuid.uuid4().hex[:12]
    return {**os.environ, "IBSIM_SOCKNAME": name, "OSM_TMP_DIR": str(folder), "OSM_CACHE_DIR": str(folder)}


def wait_until_listening(server, environment, patience_s=60):
    deadline = time.monotonic() + patience_s
    while f"@{environment['IBSIM_SOCKNAME']}:ctl" not in Path("/proc/net/unix").read_text():
        assert server.poll() is None and time.monotonic() < deadline, "the simulator did not start"
        time.sleep(0.01)


@contextlib.contextmanager
def ibsim(net_file, folder, *flags):
    """Run ibsim on a file, and give the environment in which clients reach it."""
    require("ibsim", "ibsim-run")
    environment = peer_environment(folder)
    quiet = subprocess.DEVNULL
    command = ["ibsim", "-s", "-n", *flags, net_file]
    with subprocess.Popen(command, env=environment, stdin=quiet, stdout=quiet, stderr=quiet) as server:
        try:
            wait_until_listening(server, environment)
            yield environment
        finally:
            server.kill()


def opensm_once(environment, folder, *flags):
    """One sweep that leaves its dump files in `folder`; returns the log."""
    require("opensm", "ibsim-run")
    log = Path(folder) / "osm.log"
    command = ["ibsim-run", "opensm", "-o", "-e", "-f", log, "-D", "0x43", "--dump_files_dir", folder, *flags]
    subprocess.run(command, env=environment, cwd=folder, capture_output=True, timeout=300, check=False)
    return log.read_text(errors="replace")


def ibdmchk(folder, *flags):
    """What ibdmchk prints about a folder of dump files. Debian's build crashes on exit, so its status is no use."""
    require("ibdmchk", "stdbuf")
    command = [
        "stdbuf",
        "-o0",
        "ibdmchk",
        "-s",
        "opensm-subnet.lst",
        "-f",
        "opensm.fdbs",
        "-m",
        "opensm.mcfdbs",
        *flags,
    ]
    if (Path(folder) / "path-sl.dump").exists():
        command += ["-c", "path-sl.dump"]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=300, check=False).stdout
