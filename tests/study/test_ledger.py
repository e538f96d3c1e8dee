import contextlib
import json
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, strategies as st

import emu
from emu.base.errors import EmuError, InputError, OutputError, UsageError
from emu.report.documents import write_report
from emu.study.failures import study_failures
from emu.study.order import study_order
from emu.study.origin import study_origin


def study(folder, fabric="mesh:2", **options):
    return study_order(fabric, out=folder, jobs=1, **{"seeds": 3, "engine": "updn", **options})


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved")
    return study(folder).rows, (folder / "rows.jsonl").read_bytes()


@pytest.mark.parametrize("function", [study_order, study_failures, study_origin])
def test_a_finished_study_runs_nothing_again(tmp_path, function):
    options = {"out": tmp_path, "jobs": 1} | ({"seeds": 2} if function is study_order else {})
    first, steps = function("mesh:3", **options), []
    files = {path: path.read_bytes() for path in tmp_path.iterdir()}
    again = function("mesh:3", progress=lambda step, *_: steps.append(step), **options)
    assert again.rows == first.rows and again.resumed == len(first.rows) and "running" not in steps
    assert files == {path: path.read_bytes() for path in tmp_path.iterdir()}


def test_a_file_cut_short_anywhere_resumes(saved, tmp_path):
    rows, whole = saved
    header = whole.index(b"\n")
    for length in (0, 4, header - 1, header, header + 1, header + 30, len(whole) - 2, len(whole) - 1):
        (tmp_path / "rows.jsonl").write_bytes(whole[:length])
        assert study(tmp_path).rows == rows
        assert (tmp_path / "rows.jsonl").read_bytes() == whole


def test_a_file_saved_by_an_editor_resumes(saved, tmp_path):
    rows, whole = saved
    (tmp_path / "rows.jsonl").write_bytes(b"\xef\xbb\xbf" + whole.replace(b"\n", b"\r\n\r\n"))
    again = study(tmp_path)
    assert (again.rows, again.resumed) == (rows, 3)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"seeds": 4}, "seeds was 3, now 4"),
        ({"seed": 1}, "seed was 0"),
        ({"engine": "minhop"}, "engine"),
        ({"loss": 0.1}, "loss"),
        ({"max_lanes": 2}, "max_lanes"),
        ({"manager_at": "host-1"}, "manager_at"),
        ({"hop_weights": {"sw-0:2": 5}}, "hop_weights"),
        ({"fabric": "mesh:2,speed=QDR"}, "fabric"),
    ],
)
def test_other_parameters_are_refused_and_nothing_is_touched(saved, tmp_path, change, named):
    (tmp_path / "rows.jsonl").write_bytes(saved[1][:-9])
    with pytest.raises(UsageError, match=named):
        study(tmp_path, **change)
    assert (tmp_path / "rows.jsonl").read_bytes() == saved[1][:-9]


def test_the_same_parameters_in_other_words_resume(saved, tmp_path):
    (tmp_path / "rows.jsonl").write_bytes(saved[1])
    assert study(tmp_path, emu.mesh([2]), max_lanes=8, meshes=["odometer"], manager_at="host-0", loss=0).resumed == 3


def test_an_edited_engine_is_another_parameter(tmp_path):
    def engine_over(name):
        return lambda fabric, *_: emu.route(fabric, name)

    study(tmp_path / "function", engine=engine_over("updn"))
    assert study(tmp_path / "function", engine=engine_over("updn")).resumed == 3
    with pytest.raises(UsageError, match="engine was"):
        study(tmp_path / "function", engine=engine_over("minhop"))
    script = tmp_path / "mine.py"
    script.write_text("import emu\nroute = lambda fabric, *_: emu.route(fabric, 'updn')\n")
    study(tmp_path / "file", engine=f"{script}:route")
    script.write_text(script.read_text().replace("updn", "minhop"))
    with pytest.raises(UsageError, match="engine was"):
        study(tmp_path / "file", engine=f"{script}:route")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b'"schema": 1', b'"schema": 2', ":1: its format is"),
        (b'{"schema"', b"notes", ":1: it is not a JSON object; this is not a saved study"),
        (b"\n", b"\r", ":1: it is not a JSON object"),
        (b'"seed":1', b'"seed":77', ":3: it is not a run of this study"),
        (b'"seed":1', b'"seed":"1"', ":3: the field 'seed' holds the wrong kind"),
        (b'"seed":1', b'"seed', ":3: it is not a JSON object; delete the line"),
    ],
)
def test_damage_is_named_by_its_line(saved, tmp_path, old, new, message):
    (tmp_path / "rows.jsonl").write_bytes(saved[1].replace(old, new))
    with pytest.raises(InputError, match=message):
        study(tmp_path)


def test_a_folder_that_cannot_be_made_is_an_error(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(OutputError):
        study(tmp_path / "file/out")


@given(st.data())
def test_fuzz_saved_rows(saved, data):
    lines = [json.loads(line) for line in saved[1].splitlines()]
    record = data.draw(st.sampled_from(lines))
    scalars = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4)
    record[data.draw(st.sampled_from(sorted(record)))] = data.draw(scalars | st.lists(scalars, max_size=2))
    text = "".join(json.dumps(line) + "\n" for line in lines).encode()
    at = data.draw(st.integers(0, len(text)))
    with tempfile.TemporaryDirectory() as folder, contextlib.suppress(EmuError):
        Path(folder, "rows.jsonl").write_bytes(text[:at] + data.draw(st.binary(max_size=2)) + text[at:])
        resumed = study(folder)
        write_report(resumed, Path(folder, "report.html"))
        assert len(resumed.rows) == 3
