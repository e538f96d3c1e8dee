"""All that the manual promises of the emu that is imported, as lines of text.

To record a release, run this in its checkout: `python -m tests.releases.surface > tests/releases/0.3.0.txt`.
"""

import contextlib
import hashlib
import inspect
import io
import json
import re
import tempfile
from pathlib import Path

import click

import emu
from emu.cli.main import execute, group

MADE_BY_USERS = ("Fabric", "Node", "Routing", "RoutingOptions", "RxdSettings", "Tables", "ServiceLevels")
TREE = "fattree:radix=4,levels=2"
JOBS = {
    "run": f"run {TREE} --cut leaf-1:3 --out FOLDER/run",
    "check": "check FOLDER/run/fabric.net --tables FOLDER/run",
    "trace": f"trace {TREE} host-0 host-7",
    "compare": f"compare {TREE} -R ftree -R minhop --samples 2",
    "diff": f"diff {TREE} FOLDER/run/fabric.net",
    "traffic": f"traffic {TREE} --bytes 100 --shifts 1",
    "collective": f"collective {TREE} bcast --bytes 8",
    "hunt": f"hunt {TREE} --seeds 1 --jobs 1",
    "study order": "study order mesh:2x2 --seeds 2 --jobs 1",
    "study failures": "study failures torus:3 --parts switch --jobs 1",
    "study origin": "study origin torus:3x3,cut=1 --jobs 1",
}


def python_names():
    for name in emu.__all__:
        value = getattr(emu, name)
        yield from _callable(name, value) if not inspect.isclass(value) else _members(name, value)
    yield from (f"option {name}" for name in _options())


def flags(command=group, words="emu"):
    yield from (f"{words} {flag}" for each in command.params for flag in each.opts + each.secondary_opts if "-" in flag)
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from flags(command.get_command(context, name), f"{words} {name}")


def json_keys():
    with tempfile.TemporaryDirectory() as folder:
        for name, line in JOBS.items():
            with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.redirect_stderr(io.StringIO()):
                execute([*line.replace("FOLDER", folder).split(), "--json"])
            yield from _keys(f"json {name} ", json.loads(out.getvalue()))


def scenarios():
    """Another test runs them. One that must change keeps its released text beside it, under any name."""
    for path in sorted(Path(emu.__file__).parents[1].glob("scenarios/*.py")):
        yield f"scenario {hashlib.sha256(path.read_bytes()).hexdigest()[:16]}"


def surface():
    return sorted({*python_names(), *flags(), *json_keys(), *scenarios()})


def _options():
    (keywords,) = inspect.signature(emu.run).parameters["options"].annotation.__args__
    return keywords.__annotations__


def declared_members():
    """The members that docs/api.md promises, by class."""
    page = (Path(emu.__file__).parents[1] / "docs" / "api.md").read_text()
    listed = re.findall(r"^- `(\w+)`: (.*)", page.partition("## Members")[2], re.MULTILINE)
    return {name: members.split(", ") for name, members in listed}


def _members(name, kind):
    yield name
    members = declared_members().get(name, [])
    for member in members:
        value = inspect.getattr_static(kind, member)
        is_method = inspect.isfunction(value) or isinstance(value, classmethod)
        yield from _callable(f"{name}.{member}", getattr(kind, member)) if is_method else [f"{name}.{member}"]
    if name == "Emulator":
        yield from _callable(name, kind)
    elif name in MADE_BY_USERS:
        yield from (line for line in _callable(name, kind) if re.match(rf"\w+\(({'|'.join(members)})\b", line))


def _callable(name, function):
    yield name
    for place, each in enumerate(inspect.signature(function).parameters.values()):
        if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY) and each.name != "self":
            yield f"{name}({each.name}=)"
            if each.kind is each.POSITIONAL_OR_KEYWORD:
                yield f"{name}({each.name} at {place})"
            if each.default is not each.empty:
                yield f"{name}({each.name} optional)"


def _keys(prefix, value):
    if isinstance(value, list):
        for item in value:
            yield from _keys(prefix, item)
    elif isinstance(value, dict):
        for key, item in value.items():
            if key.isidentifier():
                yield prefix + key
                yield from _keys(f"{prefix}{key}.", item)


if __name__ == "__main__":
    print("\n".join(surface()))  # noqa: T201
