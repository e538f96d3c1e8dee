"""The `emulator` fixture, and running a test over many seeds. pytest-trio runs the test itself."""

import inspect
import os
import shlex
from collections.abc import Generator
from typing import TYPE_CHECKING

import pytest

from emu.base.text import printable
from emu.base.version import VERSION

if TYPE_CHECKING:
    from emu.scenario.emulator import Emulator

_EMULATOR = pytest.StashKey["Emulator"]()

# A fault without its `await` is never injected, and Python only warns. The first filter makes that warning an error.
# The error arises in a finaliser, so pytest turns it into a warning again, which the second filter makes an error.
_FORGOTTEN_AWAIT_FAILS = (
    "error:coroutine .* was never awaited:RuntimeWarning",
    "error:Exception ignored .*coroutine:pytest.PytestUnraisableExceptionWarning",
)


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("emu")
    group.addoption("--emu-seeds", type=int, metavar="N", help="run each test that uses `emulator` with N seeds")
    group.addoption(
        "--emu-seed", type=int, metavar="SEED", help="run with this seed alone, or from it with --emu-seeds"
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "emu_seeds(count): run this test with that many seeds of the emulator")
    if (count := config.getoption("emu_seeds")) is not None and count < 1:
        raise pytest.UsageError("--emu-seeds must be at least 1")


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "emu_seed" not in metafunc.fixturenames:
        return
    first = metafunc.config.getoption("emu_seed")
    count = metafunc.config.getoption("emu_seeds")
    marker = metafunc.definition.get_closest_marker("emu_seeds")
    if count is None and first is None and marker is not None:
        count = marker.args[0] if marker.args else marker.kwargs.get("count")
        if not isinstance(count, int) or count < 1:
            pytest.fail(f"{metafunc.function.__name__}: emu_seeds takes a count from 1, not {count!r}", pytrace=False)
    if count is not None or first is not None:
        seeds = range(first or 0, (first or 0) + (count or 1))
        metafunc.parametrize("emu_seed", seeds, ids=lambda seed: f"seed{seed}")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    if config.pluginmanager.hasplugin("trio"):
        for item in items:
            if "emulator" in getattr(item, "fixturenames", ()) and _is_async(item):
                item.add_marker("trio")
                for rule in _FORGOTTEN_AWAIT_FAILS:
                    item.add_marker(pytest.mark.filterwarnings(rule))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item, call: pytest.CallInfo[None]
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if report.failed and _EMULATOR in item.stash:
        section = _failure_section(item, [call.excinfo.value] if call.excinfo else [])
        if hasattr(report.longrepr, "addsection"):
            report.longrepr.addsection("emu", section)  # type: ignore[union-attr]
        else:
            report.sections.append(("emu", section))
    if report.when == "teardown" and _EMULATOR in item.stash:
        del item.stash[_EMULATOR]  # pytest keeps its items, and a fabric is large
    return report


def _failure_section(item: pytest.Item, errors: list[BaseException]) -> str:
    """What was wrong with the fabric when the test failed, and the command that replays it."""
    from emu.scenario.script import evidence  # noqa: PLC0415 - every pytest run loads this plugin

    emulator = item.stash[_EMULATOR]
    causes, packets = evidence(emulator, errors)
    packet_lines = ["The last packets:", *(f"  {line}" for line in packets)] if packets else []
    # Without its parameters, the name is the same whichever seeds are run.
    test = os.path.relpath(item.path) + "::" + item.nodeid.partition("::")[2].partition("[")[0]
    seed = emulator._failing_seed
    replay = f"seed {seed}, emu {VERSION}. Replay: pytest {shlex.quote(test)} --emu-seed {seed}"
    return "\n".join([*map(printable, causes), *packet_lines, replay])


@pytest.fixture
def emu_seed() -> int:
    """The seed of this run of the test."""
    return 0


@pytest.fixture
def emulator(request: pytest.FixtureRequest, emu_seed: int) -> "Emulator":
    """Virtual time for an async test. It must be an argument of the test itself, not only of another fixture."""
    from emu.scenario.emulator import Emulator  # noqa: PLC0415 - every pytest run loads this plugin

    if _is_async(request.node) and "emulator" not in inspect.signature(request.function).parameters:
        pytest.fail(f"{request.function.__name__} must take `emulator` as its own argument too", pytrace=False)
    emulator = request.node.stash[_EMULATOR] = Emulator(emu_seed)
    emulator._seed_was_read = "emu_seed" in inspect.signature(request.function).parameters
    return emulator


def _is_async(item: pytest.Item) -> bool:
    return inspect.iscoroutinefunction(getattr(item, "obj", None))
