import functools
import subprocess
import sys

TEST = """
import pytest

@pytest.mark.emu_seeds(3)
async def test_story(emulator):
    async with emulator.run("mesh:2x2") as net:
        await net.settle()
        assert net.check().sound and emulator.seed != 4
"""

MISTAKES = """
import pytest

@pytest.fixture
async def net(emulator):
    async with emulator.run("mesh:2") as net:
        yield net

async def test_no_await(net, emulator):
    net.cut("sw-0:1")

async def test_no_clock(net):
    await net.settle()

async def test_right(net, emulator):
    await net.settle()
"""


def run_pytest(folder, *flags):
    command = [sys.executable, "-m", "pytest", "-p", "no:hypothesispytest", "-p", "no:xdist", *flags]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False).stdout


def test_mistakes_fail_and_are_named(tmp_path):
    (tmp_path / "test_user.py").write_text(MISTAKES)
    output = run_pytest(tmp_path)
    assert "1 failed, 1 passed, 1 error" in output
    assert "cut' was never awaited" in output
    assert "test_no_clock must take `emulator` as its own argument too" in output


def test_seeds_are_tried_and_a_failure_prints_its_replay(tmp_path):
    (tmp_path / "test_user.py").write_text(TEST)
    pytest = functools.partial(run_pytest, tmp_path)
    assert "3 passed" in pytest()
    output = pytest("--emu-seeds", "6")
    assert "1 failed, 5 passed" in output
    assert "Replay: pytest test_user.py::test_story --emu-seed 4" in output
    assert "The last packets:" in output and "GetResp SwitchInfo from sw-" in output
    assert "1 failed in" in pytest("test_user.py::test_story", "--emu-seed", "4")
