"""Compiling the library."""

import concurrent.futures
import shutil

import pytest

import emu
from emu.programs import launch
from tests import peers


@pytest.fixture
def cache(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return tmp_path / "emu" / "lockstep"


def test_it_compiles_without_a_warning(tmp_path):
    peers.require("cc")
    built = launch.compile_into(tmp_path, ["-Wall", "-Wextra", "-Werror"])
    assert {"read", "futex", "wait4"} <= set(launch.call_names(built).values())


def test_workers_may_race_to_fill_the_cache_which_then_needs_no_compiler(monkeypatch, tmp_path):
    peers.require("cc")
    ready = launch.cached_build()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(launch, "compile_into", lambda draft: shutil.copytree(ready.folder, draft, dirs_exist_ok=True))
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        (built,) = set(pool.map(lambda _: launch.cached_build(), range(8)))
    monkeypatch.delattr(launch, "compile_into")
    assert launch.cached_build().library.read_bytes() == ready.library.read_bytes()
    assert list(built.folder.parent.iterdir()) == [built.folder]
    assert built.folder.stat().st_mode & 0o077 == 0


def test_without_a_compiler_the_error_says_so(cache, monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(emu.UsageError, match="needs a C compiler"):
        launch.cached_build()
    assert list(cache.iterdir()) == []


def test_off_linux_the_error_says_so(monkeypatch):
    monkeypatch.setattr("sys.platform", "darwin")
    with pytest.raises(emu.UsageError, match="needs Linux"):
        launch.cached_build()


def test_a_cache_that_others_can_write_to_is_refused(cache):
    cache.mkdir(parents=True)
    cache.chmod(0o777)
    with pytest.raises(emu.UsageError, match="other users can write"):
        launch.cached_build()


def test_a_program_runs_under_a_python_that_was_built_for_an_old_glibc(cli, monkeypatch):
    peers.require("opensm", "cc")
    monkeypatch.delattr("os.memfd_create", raising=False)
    assert cli("run", "mesh:2", "--", "opensm").status == 0
