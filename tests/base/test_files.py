import signal
import subprocess
import sys

import pytest

from emu.base.errors import OutputError
from emu.base.files import write_file, write_files


def interrupted():
    yield "half"
    raise KeyboardInterrupt


def contents(folder):
    return {path.name: path.read_text() for path in folder.iterdir()}


def test_an_interrupted_write_leaves_what_was_there(tmp_path):
    write_file(tmp_path / "a", ["o", b"ld"])
    with pytest.raises(KeyboardInterrupt):
        write_file(tmp_path / "a", interrupted())
    with pytest.raises(KeyboardInterrupt):
        write_files(tmp_path, {"a": lambda: ["new"], "b": interrupted})
    assert contents(tmp_path) == {"a": "old"}


def test_a_name_without_a_writer_is_left_alone(tmp_path):
    write_files(tmp_path / "new", {"a": lambda: ["1"], "b": lambda: ["2"]})
    write_files(tmp_path / "new", {"a": None, "c": None})
    assert contents(tmp_path / "new") == {"a": "1", "b": "2"}


def test_a_link_is_written_through(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "real")
    write_file(tmp_path / "link", ["x"])
    assert (tmp_path / "link").is_symlink() and (tmp_path / "real").read_text() == "x"


def test_a_place_that_cannot_be_written_is_named(tmp_path):
    write_file(tmp_path / "file", [])
    with pytest.raises(OutputError, match=r"cannot write .*below"):
        write_file(tmp_path / "file/below", ["x"])


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_request_to_end_leaves_no_part_of_a_file(tmp_path, number):
    write_file(tmp_path / "a", ["old"])
    script = f"""
import signal
from emu.base.files import write_files
signal.signal({number}, signal.SIG_DFL)
write_files(".", {{"a": lambda: ["new"], "b": lambda: signal.raise_signal({number})}})
"""
    assert subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=False).returncode == -number
    assert contents(tmp_path) == {"a": "old"}


def test_writing_leaves_the_signals_as_they_were(tmp_path):
    before = signal.getsignal(signal.SIGTERM), signal.pthread_sigmask(signal.SIG_BLOCK, ())
    write_files(tmp_path, {"a": lambda: ["1"], "b": lambda: ["2"]})
    assert (signal.getsignal(signal.SIGTERM), signal.pthread_sigmask(signal.SIG_BLOCK, ())) == before


@pytest.mark.parametrize("name", ["loop", "loop/a"])
def test_a_loop_of_links_cannot_be_written(tmp_path, name):
    (tmp_path / "loop").symlink_to("loop")
    with pytest.raises(OutputError, match="cannot write"):
        write_file(tmp_path / name, ["a"])
