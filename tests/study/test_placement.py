"""Rows are the same wherever they are made, and whatever is killed meanwhile."""

import contextlib
import json
import signal
import subprocess
import sys

import pytest

from emu.base.errors import UsageError
from emu.study.failures import study_failures
from emu.study.order import study_order
from emu.study.origin import study_origin
from emu.study.workers import WorkerError
from tests.study.processes import is_gone, python, wait_for

FABRIC, SEEDS = "torus:3x5,shuffle=ports", 14

# It counts its calls in a file. A file named for a call makes that call kill its process, or never return.
ENGINE = """
import contextlib, os, pathlib, signal, time
import emu

HERE = pathlib.Path(__file__).parent

def engine(fabric, options, previous):
    with (HERE / "calls").open("a") as calls:
        calls.write(".")
    count = (HERE / "calls").stat().st_size
    if count > 5:
        with contextlib.suppress(FileNotFoundError):
            (HERE / "die").unlink()
            os.kill(os.getpid(), signal.SIGKILL)
    if count > 7 and (HERE / "hang").exists():
        (HERE / f"hung-{os.getpid()}").touch()
        time.sleep(600)
    return emu.route(fabric, "lash", options, previous)
"""


def engine_in(folder):
    (folder / "mine.py").write_text(ENGINE)
    return f"{folder}/mine.py:engine"


def order(folder, **placement):
    return study_order(FABRIC, seeds=SEEDS, engine=engine_in(folder), mesh="off", **placement)


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    study = order(tmp_path_factory.mktemp("alone"), jobs=1)
    assert study.sound and study.overall.distinct_routings > 1
    return study.rows


def test_two_jobs_agree_although_a_worker_is_killed(expected, tmp_path):
    (tmp_path / "die").touch()
    assert order(tmp_path, jobs=2).rows == expected
    assert not (tmp_path / "die").exists()


@pytest.mark.parametrize(("stop", "jobs"), [(signal.SIGKILL, 2), (signal.SIGINT, 2), (signal.SIGINT, 1)])
def test_a_stopped_study_leaves_no_process_and_resumes(expected, tmp_path, stop, jobs):
    out, ledger = tmp_path / "out", tmp_path / "out/rows.jsonl"
    (tmp_path / "hang").touch()
    flags = "--seeds", SEEDS, "--engine", engine_in(tmp_path), "--mesh", "off", "--jobs", jobs, "--out", out
    hears_ctrl_c = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL), "stderr": subprocess.PIPE}
    with python("-m", "emu", "study", "order", FABRIC, *flags, **hears_ctrl_c) as parent:
        wait_for(lambda: len(list(tmp_path.glob("hung-*"))) == jobs and ledger.read_text().count("\n") > 3)
        with pytest.raises(UsageError, match="another study is running"):
            order(tmp_path, jobs=1, out=out)
        workers = parent.children()
        parent.send_signal(stop)
        complaint = parent.communicate(timeout=60)[1].decode()
    assert len(workers) == (jobs if jobs > 1 else 0)
    wait_for(lambda: all(map(is_gone, workers)))
    if stop == signal.SIGINT:
        assert parent.returncode == 130 and "resumes" in complaint and "Traceback" not in complaint
    saved = ledger.read_text()
    (tmp_path / "hang").unlink()
    study = order(tmp_path, jobs=1, out=out)
    assert study.rows == expected
    assert 0 < study.resumed == saved.count("\n") - 1 < SEEDS
    assert ledger.read_text().startswith(saved) and ledger.read_text().count("\n") == SEEDS + 1


@contextlib.contextmanager
def dask_cluster(folder):
    contact, local = folder / "scheduler.json", ("--host", "127.0.0.1", "--no-dashboard")
    with contextlib.ExitStack() as stack:
        flags = "--port", 0, "--dashboard-address", "127.0.0.1:0", "--scheduler-file", contact
        scheduler = stack.enter_context(python("-m", "distributed.cli.dask_scheduler", *local, *flags))
        flags = "--no-nanny", "--nthreads", 1, "--local-directory", folder, "--scheduler-file", contact
        flags += "--dashboard-address", "127.0.0.1:0"
        workers = [stack.enter_context(python("-m", "distributed.cli.dask_worker", *local, *flags)) for _ in "ab"]
        wait_for(lambda: contact.exists() and contact.read_text().rstrip().endswith("}"))
        yield json.loads(contact.read_text())["address"], scheduler, workers


def test_a_dask_cluster_agrees_although_a_worker_is_killed(expected, tmp_path):
    distributed = pytest.importorskip("distributed")
    with dask_cluster(tmp_path) as (address, scheduler, workers):
        with distributed.Client(address, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=90)
        assert order(tmp_path, scheduler=address).rows == expected
        (tmp_path / "calls").unlink()
        (tmp_path / "die").touch()
        assert order(tmp_path, scheduler=address).rows == expected
        assert any(map(is_gone, workers))
        for study in (study_failures, study_origin):
            assert study("mesh:3x2", scheduler=address).rows == study("mesh:3x2", jobs=1).rows

        def pull_the_plug(step, done, total):
            if done == 1:
                scheduler.kill()

        with pytest.raises(WorkerError, match="connection to the Dask scheduler was lost"):
            study_order(FABRIC, seeds=200, scheduler=address, progress=pull_the_plug)


def test_a_scheduler_needs_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(UsageError, match="cluster extra"):
        study_order("mesh:2x2", seeds=1, scheduler="tcp://127.0.0.1:8786")
