import json
from pathlib import Path

import pytest

SCRIPTS = sorted((Path(__file__).parents[2] / "scenarios").glob("*.py"))


def write(tmp_path, body, header="import trio, emu\nasync def scenario(emulator):\n"):
    path = tmp_path / "story.py"
    path.write_text(header + body)
    return path


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda path: path.stem)
def test_every_example_passes(cli, script):
    outcome = cli("scenario", script, "--seed", 3, "--json")
    assert (outcome.status, outcome.json["passed"]) == (0, True), outcome.out


def test_a_failure_gives_the_line_the_seed_and_the_replay(cli, tmp_path):
    script = write(tmp_path, "    assert emulator.seed < 2\n")
    outcome = cli("scenario", script, "--seeds", 5)
    assert outcome.status == 1
    assert f"{script}:3: failed: assert emulator.seed < 2" in outcome.out
    assert f"emu scenario {script} --seed 2" in outcome.out


def test_a_stuck_scenario_says_who_waits_for_what(cli, tmp_path):
    body = """\
    async def listener(net):
        await net.until_event("trap")
    async with emulator.run("torus:3x3") as net, trio.open_nursery() as nursery:
        nursery.start_soon(listener, net)
        await trio.Event().wait()
"""
    outcome = cli("scenario", write(tmp_path, body))
    assert outcome.status == 1
    assert "listener (story.py:4) waits for a trap event" in outcome.out
    assert "scenario (story.py:7) waits in Event.wait" in outcome.out


def test_polling_for_ever_ends_at_the_time_limit(cli, tmp_path):
    outcome = cli("scenario", write(tmp_path, "    while True:\n        await trio.sleep(1)\n"), "--time-limit", 50)
    assert outcome.status == 1
    assert "limit of 50 s" in outcome.out


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("def broken(:\n", "story.py:1: not valid Python"),
        ("x = 1\nimport no_such_module\n", "story.py:2: ModuleNotFoundError"),
        ("def scenario(emulator): pass\n", "has no `async def scenario(emulator)`"),
        (
            "async def scenario(e):\n  async with e.run('mesh:2x2') as net:\n    await net.crash('nobody')\n",
            'story.py:3: no node is named "nobody"',
        ),
    ],
)
def test_a_bad_script_is_bad_input(cli, tmp_path, text, message):
    outcome = cli("scenario", write(tmp_path, text, header=""))
    assert outcome.status == 2
    assert message in outcome.err


@pytest.mark.parametrize(("parameters", "status"), [("emulator, n=1", 1), ("emulator, n", 2)])
def test_a_helper_is_never_run_in_place_of_the_scenario(cli, tmp_path, parameters, status):
    text = f"async def scenario({parameters}): assert False\nasync def helper(emulator): pass\n"
    assert cli("scenario", write(tmp_path, text, header="")).status == status


def test_prints_stay_out_of_the_json_and_events_stream_as_lines(cli, tmp_path):
    body = "    print('hello')\n    async with emulator.run('mesh:2x2') as net:\n        await net.settle()\n"
    outcome = cli("scenario", write(tmp_path, body), "--json", "--events", tmp_path / "events", "--twice")
    assert outcome.json["passed"]
    assert "hello" in outcome.err
    kinds = [json.loads(line)["kind"] for line in (tmp_path / "events").read_text().splitlines()]
    assert kinds[0] == "sweep_started"
    assert "sweep_finished" in kinds


def test_twice_catches_a_script_that_is_not_repeatable(cli, tmp_path):
    body = "    import time\n    await trio.sleep(time.perf_counter_ns() % 10**9 / 1e9)\n"
    assert "differed" in cli("scenario", write(tmp_path, body), "--twice").out


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('net.cut("sw-1:1")', "cut() did nothing, because it lacks its `await`"),
        ("net.settle(); net.assert_healed()", "settle() did nothing"),
        ("net.faults(loss=1)", "write `async with net.faults(...):`"),
        ("await net.hold()", "write `async with net.hold(...):`"),
        ("with net.faults(loss=1): pass", "write `async with net.faults(...):`"),
        ('await net.until_event("sweep_finish")', "sweep_finished"),
        ('await net.cut(("sw-1", "1"))', "a port is a node and a number"),
        ('await net.cut(["sw-1:1"])', "not by a list"),
    ],
)
def test_a_fault_that_could_never_strike_is_a_mistake_and_not_a_pass(cli, tmp_path, line, message):
    outcome = cli("scenario", write(tmp_path, f'    async with emulator.run("torus:3") as net:\n        {line}\n'))
    assert outcome.status == 2
    assert message in outcome.err


def test_a_script_with_its_own_seed_says_so_and_the_replay_keeps_the_flags(cli, tmp_path):
    script = write(tmp_path, '    async with emulator.run("torus:3", seed=7):\n        await trio.sleep(9)\n')
    outcome = cli("scenario", script, "--seeds", 3, "--time-limit", 5)
    assert "its own seed (7)" in outcome.err
    assert "FAILED with seed 7" in outcome.out
    assert outcome.out.endswith("--seed 7 --time-limit 5.0\n")
