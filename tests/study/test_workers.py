import functools
import os
import signal
import threading

import pytest

from emu.base.errors import InputError, UsageError
from emu.study.workers import WorkerError, outcome_of, pack, perform, run_all


def test_one_job_stays_in_this_process():
    assert list(run_all(lambda task: os.getpid(), "ab", jobs=1)) == [("a", os.getpid()), ("b", os.getpid())]


def test_a_closure_that_prints_runs_on_other_processes(capfd):
    factor = 3

    def noisy(task):
        os.write(1, b"noise")
        return task * factor, os.getpid()

    outcomes = dict(run_all(noisy, iter(range(20)), jobs=2))
    assert {task: value for task, (value, _) in outcomes.items()} == {task: 3 * task for task in range(20)}
    assert len({pid for _, pid in outcomes.values()} - {os.getpid()}) == 2
    assert capfd.readouterr().out == ""


def test_a_task_that_always_kills_its_worker_is_given_up():
    def fatal(task):
        return os.kill(os.getpid(), signal.SIGKILL) if task == 1 else task

    outcomes = dict(run_all(fatal, range(4), jobs=2, on_lost=lambda task, why: why))
    assert outcomes == {0: 0, 1: "the worker died on each of 3 tries, the last time with signal 9", 2: 2, 3: 3}
    with pytest.raises(WorkerError, match="exit status 7"):
        list(run_all(os._exit, [7], jobs=2))


def test_what_a_worker_raises_is_raised_here():
    def refuse(task):
        raise InputError("no good", "file", task)

    with pytest.raises(InputError, match="file:5: no good"):
        list(run_all(refuse, [5], jobs=2))


def test_an_error_that_cannot_be_pickled_keeps_its_story():
    def refuse(task):
        raise ValueError("the cause", threading.Lock())

    with pytest.raises(WorkerError, match="the cause"):
        outcome_of(perform(pack(refuse), 1))


def test_work_that_cannot_be_pickled_gets_advice():
    with pytest.raises(UsageError, match=r"FILE\.py:FUNCTION"):
        list(run_all(functools.partial(print, threading.Lock()), [1], jobs=2))


def test_a_worker_with_another_version_refuses():
    with pytest.raises(WorkerError, match=r"the work is for emu 0\.0\.0"):
        outcome_of(perform(pack(abs)._replace(version="0.0.0"), 1))


@pytest.mark.parametrize("placement", [{"jobs": 0}, {"jobs": 10**6}, {"scheduler": " "}])
def test_a_bad_placement_is_refused(placement):
    with pytest.raises(UsageError):
        list(run_all(abs, [1], **placement))
