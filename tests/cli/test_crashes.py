"""A crash of a user's code shows the user's own frames, and has status 1."""

import pytest

CODE = """
import networkx
import trio

def look_up(port):
    return networkx.shortest_path(networkx.Graph(), 1, 2)

def route(fabric, options, previous):
    return look_up(0)

def misroute(fabric, options, previous):
    return fabric.node("nobody")

async def manage(port):
    await port.get("NodeInfo", path=(0,))
    look_up(port)

async def misuse(port):
    async with trio.open_nursery() as nursery:
        nursery.start_soon(trio.sleep, 1)
        await port.get("NoSuchThing", path=(0,))

async def reraise(port):
    try:
        look_up(port)
    except Exception as error:
        raise ValueError("no way") from error

def plain(port):
    pass
"""

STORY = """
async def firmware(switch):
    async for request in switch:
        await switch.answer(request, status=-1)

async def scenario(emulator):
    async with emulator.run("mesh:2", {options}) as net, net.{block}:
        await net.settle()
"""
FABRIC = "mesh:2x2"
RUNS = [
    ("run", FABRIC),
    ("traffic", FABRIC),
    ("collective", FABRIC, "allreduce"),
    ("hunt", FABRIC, "--seeds", 1, "--jobs", 1),
    ("study", "order", FABRIC, "--seeds", 1, "--jobs", 1),
    ("study", "failures", FABRIC, "--jobs", 1),
]


@pytest.fixture(autouse=True)
def mine(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(CODE)


def frames_in(outcome):
    lines = [line.strip() for line in (outcome.out + outcome.err).split("\n")]
    assert any(line.endswith("Traceback (most recent call last):") for line in lines), outcome
    frames = [line.partition('File "')[2] for line in lines if 'File "' in line]
    assert all('mine.py", line' in frame for frame in frames), frames
    return [frame.rpartition(" ")[2] for frame in frames]


@pytest.mark.parametrize("words", RUNS, ids=lambda words: " ".join(words[:2]))
def test_of_a_manager(cli, words):
    outcome = cli(*words, "--manager", "mine.py:manage")
    assert (outcome.status, frames_in(outcome)) == (1, ["manage", "look_up"])
    assert "mine.py:6: NodeNotFound" in outcome.out + outcome.err


@pytest.mark.parametrize(
    "words", [*RUNS, ("compare", FABRIC), ("trace", FABRIC, "host-0", "host-1")], ids=lambda words: " ".join(words[:2])
)
def test_of_an_engine(cli, words):
    outcome = cli(*words, "--engine", "mine.py:route")
    assert (outcome.status, frames_in(outcome)) == (1, ["route", "look_up"])


@pytest.mark.parametrize(
    ("option", "frames"),
    [
        ("--manager=mine.py:misuse", ["misuse"]),
        ("--engine=mine.py:misroute", ["misroute"]),
        ("--manager=mine.py:reraise", ["reraise", "look_up", "reraise"]),
    ],
)
def test_a_wrong_call_of_emu_is_a_crash_too_and_a_cause_is_shown(cli, option, frames):
    outcome = cli("run", FABRIC, option)
    assert (outcome.status, frames_in(outcome)) == (1, frames)


def test_a_function_that_is_no_manager_is_bad_input(cli):
    outcome = cli("run", FABRIC, "--manager", "mine.py:plain")
    assert outcome.status == 2 and "write `async def`" in outcome.err


@pytest.mark.parametrize(
    ("options", "block", "culprit", "last_frame"),
    [
        ("manager=misuse", "hold(attribute='Notice')", "the manager", "misuse"),
        ("manager='mine.py:manage'", "hold(attribute='Notice')", "the manager", "look_up"),
        ("engine=misroute", "hold(attribute='Notice')", "the engine", "misroute"),
        ("engine='mine.py:route'", "hold(attribute='Notice')", "the engine", "look_up"),
        ("", "firmware('sw-0', firmware)", "the firmware of sw-0", "firmware"),
    ],
)
def test_in_a_scenario(cli, tmp_path, options, block, culprit, last_frame):
    story = STORY.format(options=options, block=block) + "        net.assert_healed()\n"
    (tmp_path / "mine.py").write_text(CODE + story)
    outcome = cli("scenario", "mine.py::scenario")
    assert (outcome.status, frames_in(outcome)[-1]) == (1, last_frame)
    assert f"{culprit} crashed:" in outcome.out and "last packets" not in outcome.out
