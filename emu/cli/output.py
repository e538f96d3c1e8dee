"""What commands print. With `--json`, one object goes to standard output and all else to standard error."""

import contextlib
import functools
import json
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import attrs
import click

from emu.base.events import Event
from emu.base.files import GrowingFile
from emu.base.text import printable

_STANDARD_OUTPUT = "emu.standard_output"
"""The key, in the click context, of the stream that `print_json` writes to."""


def json_option(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add `--json`, which reserves standard output for `print_json` even if a user's engine or script prints."""

    @functools.wraps(command)
    def guarded(*arguments: Any, as_json: bool, **options: Any) -> Any:
        click.get_current_context().meta[_STANDARD_OUTPUT] = sys.stdout
        with contextlib.redirect_stdout(sys.stderr if as_json else sys.stdout):
            return command(*arguments, as_json=as_json, **options)

    return click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")(guarded)


def print_json(result: Mapping[str, Any]) -> None:
    click.echo(json.dumps(result), file=click.get_current_context().meta[_STANDARD_OUTPUT])


def print_warnings(warnings: Iterable[str]) -> None:
    for warning in warnings:
        click.echo(f"warning: {printable(warning)}", err=True)


def output_file(path: str | None) -> str | None:
    """The file that an output option names. None if it is not given, or is `-` for the terminal."""
    return None if path == "-" else path


@attrs.frozen(eq=False, repr=False)
class EventStream:
    """Writes each event as one whole line, so that a file can be followed while it grows."""

    add_line: Callable[[str], None]
    begin: Callable[[], object] = lambda: None
    """Creates the file now, for a job whose first event may be long in coming."""

    def __call__(self, event: Event) -> None:
        self.add_line(json.dumps(event.to_json()))


@contextlib.contextmanager
def event_stream(path: str | None, as_json: bool) -> Iterator[EventStream | None]:
    if path is None:
        yield None
    elif path == "-":
        yield EventStream(lambda line: click.echo(line, err=as_json))
    else:
        with GrowingFile(path) as file:
            yield EventStream(file.add_line, file.begin)
