"""Real processes for the tests that kill them."""

import contextlib
import subprocess
import sys
import time

import psutil


def wait_for(condition, patience_s=90):
    deadline = time.monotonic() + patience_s
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return found


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@contextlib.contextmanager
def python(*arguments, **keywords):
    keywords = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, **keywords}
    with psutil.Popen([sys.executable, *map(str, arguments)], **keywords) as process:
        try:
            yield process
        finally:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
