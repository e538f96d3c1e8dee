"""Forcing, exploring and searching the orders of managers that emu cannot foresee."""

import functools
import shlex

import pytest

import emu
from emu.base.events import no_progress
from emu.scenario.config.setup import resolve
from emu.scenario.orders.forcing import race_for
from emu.study.order.space import explored_orders, listed_orders, rehearse
from tests.peers import require
from tests.study import walkers

FILE = walkers.__file__
BACKWARDS = ["sw-0-0", "sw-0-1", "sw-0-2", "sw-1-2", "sw-1-1", "sw-1-0"]


def again(cli, command):
    words = shlex.split(command)[1:]
    at = words.index("--") if "--" in words else len(words)
    return cli(*words[:at], "--json", *words[at:]).json


def names(result):
    return [result.fabric.nodes[guid].name for guid in result.discovery_order]


def test_exploring_emus_manager_finds_just_the_orders_that_its_race_foresees():
    options = {"max_smps": 2, "engine": "minhop"}
    setup = resolve("fattree:radix=4,levels=2", options)
    race = race_for(setup, 0)
    timings, finished = explored_orders(race, functools.partial(rehearse, setup.fabric, 0, options), 100, no_progress)
    assert finished and sorted(list(each.order) for each in timings) == sorted(listed_orders(race, 100, 10**7)[0])


@pytest.mark.parametrize(("name", "orders"), [("one_by_one", 1), ("by_levels", 2), ("eager", 4), ("slow", 4)])
def test_every_order_of_a_function_is_run_and_replays(cli, name, orders):
    study = emu.study_order("mesh:2x2", exhaustive=True, manager=f"{FILE}:{name}", jobs=1)
    assert study.complete and study.sound and study.overall.distinct_discovery_orders == len(study.rows) == orders
    assert again(cli, study.replay(study.rows[-1]))["trace_digest"] == study.rows[-1].trace_digest


def test_an_exploration_that_is_cut_short_says_so(cli):
    done = cli("study", "order", "mesh:2x3", "--manager", f"{FILE}:eager", "--exhaustive", "--seeds", 3, "-j", 1)
    assert "- eager: 3 orders gave" in done.out and "not complete" in done.out


@pytest.mark.parametrize("manager", [walkers.eager, True])
def test_held_replies_do_not_time_out(manager):
    result = emu.run("mesh:2x3", manager=manager, discovery_order=BACKWARDS, smp_timeout_s=3e-5, smp_retries=0)
    assert names(result) == BACKWARDS and result.sound


def test_an_order_is_forced_through_losses():
    result = emu.run("mesh:2x3", manager=walkers.walk, discovery_order=BACKWARDS, loss=0.05, duplicate=0.1)
    assert names(result) == BACKWARDS and result.statistics.smps_retried


def test_an_order_that_a_manager_does_not_give_is_refused():
    with pytest.raises(emu.UsageError, match=r"by_levels did not find sw-0-2 in place 3: .* heard from .*sw-1-0"):
        emu.run("mesh:2x3", manager=walkers.by_levels, discovery_order=BACKWARDS)
    with pytest.raises(emu.UsageError, match="`replies=` are those of another"):
        emu.run("mesh:2x3", manager=walkers.one_by_one, discovery_order=[*BACKWARDS, "replies=0.3"])


def test_a_manager_that_fails_while_replies_are_held_gives_a_row_that_replays_its_failure(cli):
    study = emu.study_order("mesh:2x2", exhaustive=True, manager=f"{FILE}:fussy", jobs=1)
    failed = [row for row in study.rows if row.failed]
    assert 0 < len(failed) < len(study.rows) and all("ZeroDivisionError" in row.error for row in failed)
    assert "ZeroDivisionError" in cli(*shlex.split(study.replay(failed[0]))[1:]).err


def test_a_search_keeps_the_choices_that_an_order_needs_in_its_command_and_its_file(cli, tmp_path):
    options = {"manager": f"{FILE}:eager", "max_smps": 2}
    study = emu.study_order("mesh:3x3", search="worst", seeds=5, jobs=1, out=tmp_path, **options)
    row = next(row for row in study.rows if row.choices)
    assert again(cli, study.replay(row))["trace_digest"] == row.trace_digest
    (tmp_path / "order").write_text("".join(study._order_text(row)))
    forced = emu.run("mesh:3x3", discovery_order=tmp_path / "order", **options)
    assert forced.statistics.trace_digest == row.trace_digest and emu.load_study(tmp_path).rows == study.rows


def test_settings_that_share_a_sentence_are_counted_together_too(cli):
    words = ["study", "order", "torus:4x4", "-R", "updn", "--discovery", "bfs,dfs", "--seeds", 2, "-j", 1]
    assert "The settings together covered 4 orders." in cli(*words).out
    assert "eager does not follow --discovery" in cli(*words, "--manager", f"{FILE}:eager").err


def test_opensm_is_explored_forced_and_explained(cli):
    require("opensm", "cc")
    study = emu.study_order("mesh:2x2", exhaustive=True, command=["opensm", "-t", 1, "--retries", 0], jobs=1)
    assert study.complete and study.overall.distinct_discovery_orders == 4
    assert again(cli, study.replay(study.rows[-1]))["trace_digest"] == study.rows[-1].trace_digest
    assert again(cli, study.why(study.rows[0], study.rows[-1]))["parting_place"] in (2, 3)
