import pytest

ENGINES = """
import sys
import emu

def chatty(fabric, options, previous):
    print("thinking")
    return emu.route(fabric, "updn", options, previous)

def quits(fabric, options, previous):
    sys.exit(0)
"""


@pytest.fixture
def engines(tmp_path):
    path = tmp_path / "mine.py"
    path.write_text(ENGINES)
    return path


@pytest.mark.parametrize("words", [("run",), ("compare",), ("trace", "host-0", "host-3")])
def test_it_goes_wherever_a_name_does_and_what_it_prints_spares_the_json(cli, engines, words):
    outcome = cli(words[0], "torus:3x3", *words[1:], "--engine", f"{engines}:chatty", "--json")
    assert outcome.status == 0
    assert outcome.json.get("routings", [outcome.json])[0]["engine"] == "chatty"
    assert "thinking" in outcome.err


def test_one_that_exits_has_failed(cli, engines):
    outcome = cli("run", "torus:3x3", "--engine", f"{engines}:quits", "--json")
    assert outcome.status == 1
    assert outcome.json["routing_error"].endswith("mine.py:10: SystemExit: 0")


def test_a_file_alone_is_told_to_name_its_function(cli, engines):
    outcome = cli("run", "torus:3x3", "--engine", engines)
    assert outcome.status == 2
    assert "mine.py:route" in outcome.err
