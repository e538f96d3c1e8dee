"""Where a command's words go: with `--json`, one object on standard output and all else on standard error."""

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

# JOINED output.py
_STANDARD_OUTPUT = "emu.standard_output"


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


def events_file(events: str | None) -> str | None:
    return None if events == "-" else events


@attrs.frozen(eq=False, repr=False)
class EventStream:
    """Each event is a whole line at once, so a file can be followed while it grows."""

    add_line: Callable[[str], None]
    begin: Callable[[], object] = lambda: None
    """Makes the file, for a job whose first event may be long in coming."""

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


# JOINED names.py
# JOINED `--node-name-map` for the commands that only read files, which start faster without the options of a run.
node_name_map_option = click.option(
    "--node-name-map", metavar="FILE", help="Names for nodes, by GUID, in the file that infiniband-diags reads."
)
