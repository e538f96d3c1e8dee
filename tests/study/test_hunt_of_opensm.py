import subprocess
import sys
from pathlib import Path

import pytest

import emu
from tests import peers

TREE = "fattree:radix=4,levels=2"
FINDS = {
    "busy_reply": "unreachable",
    "link_up_in_first_sweep": "not every port is Active",
    "cut_on_a_small_torus": "a credit loop runs through",
    "scribbled_table": "unreachable",
}


@pytest.fixture(autouse=True)
def _programs():
    peers.require("opensm", "ibsim-run")


def test_the_finds_that_the_manual_lists_are_still_there():
    folder = Path(__file__).parents[2] / "scenarios/opensm"
    assert sorted(path.stem for path in folder.glob("*.py")) == sorted(FINDS)
    commands = {name: [sys.executable, "-m", "emu", "scenario", folder / f"{name}.py", "--json"] for name in FINDS}
    running = {name: subprocess.Popen(words, stdout=subprocess.PIPE, text=True) for name, words in commands.items()}
    printed = {name: process.communicate()[0] for name, process in running.items()}  # together, since they mostly wait
    assert {name: text for name, text in printed.items() if FINDS[name] not in text} == {}


def test_opensm_heals_from_cuts_and_reboots(cli, tmp_path):
    arguments = (
        "--seeds",
        3,
        "--seed",
        2,
        "--faults",
        1,
        "--kinds",
        "cut,reboot",
        "--max-shrunk",
        0,
        "--out",
        tmp_path,
    )
    outcome = cli("hunt", TREE, *arguments, "--json", "--", "opensm", "-f", "osm.log", "-R", "updn")
    assert (outcome.status, outcome.json["faults_injected"], outcome.json["paths_not_reached"]) == (0, 3, [])


def test_a_program_that_manages_nothing_is_refused_and_not_blamed():
    with pytest.raises(emu.UsageError, match="true does not bring the fabric up even without faults"):
        emu.hunt(TREE, command=["true"])
