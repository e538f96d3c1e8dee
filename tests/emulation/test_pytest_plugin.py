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


def test_seeds_are_tried_and_a_failure_prints_its_replay(tmp_path):
    (tmp_path / "test_user.py").write_text(TEST)

    def pytest(*flags):
        command = [sys.executable, "-m", "pytest", "-p", "no:hypothesispytest", "-p", "no:xdist", *flags]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False).stdout

    assert "3 passed" in pytest()
    output = pytest("--emu-seeds", "6")
    assert "1 failed, 5 passed" in output
    assert "Replay: pytest test_user.py::test_story --emu-seed 4" in output
    assert "1 failed in" in pytest("test_user.py::test_story", "--emu-seed", "4")
