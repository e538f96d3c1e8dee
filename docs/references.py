"""Writes the generated parts of the manual from the declarations: `python docs/references.py`."""

import inspect
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import click

import emu
from emu.cli.main import group
from emu.scenario.config.options import OPTIONS, flag_of
from emu.scenario.faults.kinds import KINDS, FaultKind

_GENERATED = re.compile(r"(?<=<!-- generated -->\n).*(?=<!-- end -->\n)", re.DOTALL)
_SHARED_FROM_COMMANDS = 3
_RUN_FLAGS = {flag_of(name): option.help for name, option in OPTIONS.items()}
_ONLY_FOR = {None: "", "serves_groups": " (emu, OpenSM)", "takes_options": " (emu)", "reads_back": " (emu)"}
_SECTIONS = {
    "[Scenarios](scenarios.md)": ("jobs.run", "scenario", "judge", "base.events", "network"),
    "[Fabrics](fabrics.md)": ("fabric", "formats.fabrics", "base.enums"),
    "[Routing](routing.md)": ("routing", "fabric.tables"),
    "[Auditing tables](audit.md)": ("verify", "formats.tables", "jobs.compare"),
    "[Managers](managers.md)": ("mad", "wire", "scenario.faults.firmware", "study.hunt"),
    "[Data](rxd.md)": ("host", "scenario.endpoints", "scenario.traffic"),
    "[Collectives](collectives.md)": ("collectives",),
    "[Studies](studies.md)": ("study", "report", "jobs.explain"),
    "[Serving](serve.md)": ("serve",),
    "Errors": (),
}
"""A name stands under the longest of these that starts its module's name."""


def pages() -> dict[Path, str]:
    """What each page should hold."""
    parts = {"commands.md": _command_reference(), "api.md": _api_reference(), "hunt.md": _fault_kinds()}
    return {path: _filled(path, lines) for name, lines in parts.items() for path in [Path(__file__).with_name(name)]}


def _filled(path: Path, lines: Iterable[str]) -> str:
    return _GENERATED.sub(lambda _: "\n".join([*lines, "", ""]), path.read_text())


def _command_reference() -> Iterator[str]:
    commands = dict(_commands(group, "emu"))
    entries = {name: _entries(command) for name, command in commands.items()}
    uses = Counter(entry for each in entries.values() for entry in each.items())
    of_a_run = {flag: line for flag, line in entries["emu run"].items() if _is_of_a_run(flag, line)}
    shared = {flag: line for (flag, line), count in uses.items() if count >= _SHARED_FROM_COMMANDS}
    shared = {flag: line for flag, line in shared.items() if flag not in of_a_run}

    yield from ("", "## Options of a run", "", *of_a_run.values())
    yield from ("", "## Other shared options", "", *shared.values())
    for name, command in commands.items():
        taken = {flag for flag, line in entries[name].items() if _is_of_a_run(flag, line)}
        common = [flag for flag, line in entries[name].items() if shared.get(flag) == line]
        own = [line for flag, line in entries[name].items() if flag not in taken and flag not in common]
        named = [f"`{flag}`" for flag in common if flag != "--json"]
        if len(taken) > len(of_a_run) * 0.9:
            named.append("the options of a run")
        elif "--mesh" in taken:
            named.append("a run's routing options")
        else:
            named += [f"`{flag}`" for flag in sorted(taken)]
        arguments = (
            each.metavar or str(each.name).upper() for each in command.params if isinstance(each, click.Argument)
        )
        yield from ("", f"## `{' '.join([name, *arguments])}`", "")
        yield _summary(command.help) + (f" It takes {_listed(named)}." if named else "")
        yield from ("", *own) if own else ()


def _commands(command: click.Command, name: str) -> Iterator[tuple[str, click.Command]]:
    if not isinstance(command, click.Group):
        yield name, command
        return
    context = click.Context(command)
    for word in command.list_commands(context):
        if (below := command.get_command(context, word)) is not None:
            yield from _commands(below, f"{name} {word}")


def _entries(command: click.Command) -> dict[str, str]:
    """Each option's line, by its long flag."""
    lines = {}
    for option in (each for each in command.params if isinstance(each, click.Option) and not each.hidden):
        flag = next(each for each in option.opts if each.startswith("--"))
        value = option.metavar or "|".join(getattr(option.type, "choices", ()))
        spellings = [f"{flag} {value}".strip(), *(each for each in option.opts if each != flag), *option.secondary_opts]
        text = re.sub(r"\s+\[default: (.*)\]$", r" Default: \1.", option.help or "")
        if "Default: " not in text and type(option.default) in (int, str) and not option.count:
            text += f" Default: {option.default}."
        lines[flag] = f"- {', '.join(f'`{each}`' for each in spellings)}: {text}"
    return lines


def _is_of_a_run(flag: str, line: str) -> bool:
    return flag in _RUN_FLAGS and _RUN_FLAGS[flag] in line


def _api_reference() -> Iterator[str]:
    sections: dict[str, list[str]] = {title: [] for title in _SECTIONS}
    for name in dir(emu):
        thing = getattr(emu, name)
        if inspect.isclass(thing) and issubclass(thing, emu.EmuError):
            parent = thing.__bases__[0].__name__
            title, head = "Errors", name if parent in ("EmuError", "Exception") else f"{name}({parent})"
        else:
            places = ((place, title) for title, places in _SECTIONS.items() for place in places)
            _, title = max((place, title) for place, title in places if thing.__module__.startswith(f"emu.{place}"))
            head = name if inspect.isclass(thing) and thing is not emu.Emulator else name + _parameters(thing)
        sections[title].append(f"- `{head}`: {_summary(thing.__doc__)}")
    for title, lines in sections.items():
        yield from ("", f"## {title}", "", *lines)


def _fault_kinds() -> Iterator[str]:
    """A kind that is named after its call needs no more words: docs/scenarios.md explains the call."""
    plain = [f"`{kind.name}`" for kind in KINDS.values() if _is_named_after_its_call(kind)]
    yield from ("", f"- {_listed(plain)}: the [calls](scenarios.md#faults) of those names.")
    for kind in KINDS.values():
        if not _is_named_after_its_call(kind):
            yield f"- `{kind.name}`{_ONLY_FOR[kind.needs]}: {kind.summary}."


def _is_named_after_its_call(kind: FaultKind) -> bool:
    return kind.needs is None and kind.call == "net." + kind.name.replace("-", "_")


def _parameters(function: Any) -> str:
    """Only a default that is a number or a word is shown; the others are a bare `=`."""
    bare = []
    for parameter in inspect.signature(function).parameters.values():
        default = parameter.default
        shown = default if default is parameter.empty or isinstance(default, int | float | str) else ...
        bare.append(parameter.replace(annotation=parameter.empty, default=shown))
    return str(inspect.Signature(bare)).replace("Ellipsis", "")


def _summary(docstring: str | None) -> str:
    if not docstring:
        raise ValueError("every command and every exported name needs a docstring")
    return " ".join(docstring.split("\n\n")[0].split())


def _listed(items: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))


if __name__ == "__main__":
    for page, text in pages().items():
        page.write_text(text)
