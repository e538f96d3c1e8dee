"""Where a command's words go: with `--json`, one object on standard output and all else on standard error."""

import contextlib
import functools
import json
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import click

from emu.base.errors import OutputError
from emu.base.files import growing_file, output_path
from emu.base.text import printable

if TYPE_CHECKING:
    from emu.base.events import Event

_STANDARD_OUTPUT = "emu.standard_output"
_OTHER_INPUTS = ("rules", "script")


def json_option(command: Callable[..., Any]) -> Callable[..., Any]:
    """`--json`. It keeps standard output for `print_json`, whatever a user's engine or script prints."""

    @functools.wraps(command)
    def guarded(*arguments: Any, as_json: bool, **options: Any) -> Any:
        click.get_current_context().meta[_STANDARD_OUTPUT] = sys.stdout
        with contextlib.redirect_stdout(sys.stderr if as_json else sys.stdout):
            return command(*arguments, as_json=as_json, **options)

    return click.option("--json", "as_json", is_flag=True, help="Print one JSON object on standard output.")(guarded)


def print_json(result: Mapping[str, Any]) -> None:
    click.echo(json.dumps(result), file=click.get_current_context().meta[_STANDARD_OUTPUT])


def print_warnings(warnings: Iterable[str]) -> None:
    for warning in warnings:
        click.echo(f"warning: {printable(warning)}", err=True)


def check_outputs(source: str, *paths: str | None) -> None:
    """Before any work is done: no output may lack a name, or take the place of an input or of another output."""
    from emu.scenario.options import FILE_OPTIONS, ORDER_OPTIONS

    given = click.get_current_context().params
    inputs = [source, *filter(None, map(given.get, (*FILE_OPTIONS, *ORDER_OPTIONS, *_OTHER_INPUTS)))]
    if any(paths) and os.path.isfile(given.get("config") or ""):  # noqa: PTH113 (a pipe can be read only once)
        from emu.scenario.opensm_config import files_named

        inputs += files_named(given["config"])
    inputs += [*given.get("switch_orders", ()), *given.get("discovery_orders", ())]
    taken: set[str] = set()
    for path in (output_path(path) for path in paths if path is not None):
        if os.path.exists(path) and not os.path.isfile(path):  # noqa: PTH110, PTH113 (Path raises on a long name)
            continue  # a folder or a device can serve twice
        for name in inputs:
            with contextlib.suppress(OSError, ValueError):  # a spec, or a file that is not there yet
                if path.samefile(name):
                    raise OutputError(f"cannot write {path}: it is the input file")
        if (real := os.path.realpath(path)) in taken:
            raise OutputError(f"cannot write {path}: two options name it")
        taken.add(real)


@contextlib.contextmanager
def event_stream(path: str | None, as_json: bool) -> Iterator["Callable[[Event], None] | None"]:
    """Each event is a whole line at once, so a file can be followed while it grows."""
    if path is None:
        yield None
    elif path == "-":
        yield lambda event: click.echo(json.dumps(event.to_json()), err=as_json)
    else:
        with growing_file(path) as add_line:
            yield lambda event: add_line(json.dumps(event.to_json()))
