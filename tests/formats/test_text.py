import gzip
import io
import re
import tracemalloc
from pathlib import Path

import pytest

import emu.formats
from emu.base.errors import InputError, LimitError
from emu.base.limits import MAX_LINE_CHARS
from emu.formats.text import c_integer, numbered_lines, read_text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_every_way_of_saving_gives_the_same_text(tmp_path, encoding, newline, pack):
    (tmp_path / "f").write_bytes(pack(f"one{newline}nœud{newline}".encode(encoding)))
    assert read_text(tmp_path / "f") == "one\nnœud\n"


def test_a_dash_is_standard_input(monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(gzip.compress(b"piped\n", mtime=0))))
    assert read_text("-") == "piped\n"


def test_a_file_that_expands_past_the_limit_is_refused_in_little_memory(tmp_path):
    (tmp_path / "f").write_bytes(gzip.compress(b"\n" * (1 << 20), mtime=0) * 4096)
    tracemalloc.start()
    with pytest.raises(LimitError, match="32 MiB"):
        read_text(tmp_path / "f", 32 << 20)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 48 << 20


def test_a_long_line_is_refused_by_its_number(tmp_path):
    (tmp_path / "f").write_text("x" * MAX_LINE_CHARS + "\nshort\n" + "x" * (MAX_LINE_CHARS + 1))
    with pytest.raises(LimitError, match="f:3: "):
        read_text(tmp_path / "f")


def test_unreadable_files_are_named(tmp_path):
    (tmp_path / "cut").write_bytes(gzip.compress(b"text" * 100, mtime=0)[:-9])
    for name, cause in (("cut", "cut short"), ("absent", "No such file"), (".", "directory")):
        with pytest.raises(InputError, match=cause):
            read_text(tmp_path / name)


def test_lines_are_numbered_across_chunks():
    lines = [f"{number:099}" for number in range(25_000)]
    assert list(numbered_lines("\n".join(lines))) == list(enumerate(lines, 1))


def test_c_literals():
    texts = ("10", "010", "0X10", "08", "-1", "1_0", "0x1" + "0" * 16)
    assert [c_integer(text) for text in texts] == [10, 8, 16, None, None, None, None]


@pytest.mark.parametrize("chunk_bytes", [4, 5, 6, 7])
def test_line_ends_and_letters_that_straddle_chunks(tmp_path, monkeypatch, chunk_bytes):
    monkeypatch.setattr("emu.formats.text._CHUNK", chunk_bytes)
    (tmp_path / "f").write_bytes("one\r\nnœud\r\r\nthree\rfour\r\n\r\nsix\r".encode())
    assert read_text(tmp_path / "f") == "one\nnœud\nthree\nfour\n\nsix\n"


def test_no_reader_has_a_possessive_quantifier_on_a_group():
    """Before Python 3.11.5, such a group keeps the text of a repetition that fails midway."""
    possessive = re.compile(r"(?<!\\)\)(?:[*+?]|\{[^\s()]*\})\+")
    sources = Path(emu.formats.__file__).parent.rglob("*.py")
    assert [source.name for source in sources if possessive.search(source.read_text())] == []
