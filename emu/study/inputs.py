"""What a study is of: a fabric, options and engines, read once and in a form that any worker can use."""

import functools
import hashlib
import inspect
import json
import os
import random
import re
import shlex
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, cast

import attrs
import numpy as np

from emu.base.errors import UsageError
from emu.fabric.model import End, Fabric
from emu.formats.settings.switch_list import ListedSwitches
from emu.formats.text import read_text
from emu.launch.launcher import Launcher, Traits
from emu.launch.tasks import EmuLauncher
from emu.routing.contract import Engine
from emu.routing.registry import engine_name
from emu.scenario.options import FILE_OPTIONS, FOR_OPENSM, OPTIONS, ORDER_OPTIONS, AppliedConfig, Options, flag_of
from emu.scenario.params import param_words
from emu.scenario.setup import FabricSource, Setup, as_engine, config_for_opensm, resolve
from emu.scenario.user_code import load_engine
from emu.wire.port_info import DEFAULT_GID_PREFIX


@attrs.frozen(eq=False)
class StudyInputs:
    fabric: Fabric
    source: str
    """The file or spec, or a placeholder for a fabric that was given as an object."""
    options: Options
    """With their files read. The engine is not among them."""
    manager_at: End
    max_lanes: int
    parameters: dict[str, Any]
    """All that decides the rows, as JSON values."""
    warnings: list[str]
    _flags: dict[str, Any]
    last_words: tuple[str, ...] = ()
    """Of each replay command: `Launcher.arguments`."""
    traits: Traits = EmuLauncher.traits
    """The manager's. A stored study does not know them."""
    _launcher: Launcher | None = None
    """None for a manager that the options name, as its file is loaded for each run."""
    caveat: str | None = None

    @functools.cached_property
    def subnet(self) -> Fabric:
        return self.fabric.subnet(self.manager_at)

    @property
    def flags(self) -> dict[str, Any]:
        """The options that were given, as JSON values."""
        return {
            name: v if isinstance(v, bool | int | float | dict | None) else str(v) for name, v in self._flags.items()
        }

    @property
    def manager_name(self) -> str | None:
        """None for emu's own manager."""
        identity: str | None = self.parameters.get("manager")
        return identity and identity.rpartition("@")[0]

    def options_with(self, **changes: Any) -> Options:
        return cast(Options, {**self.options, **changes})

    def begin_run(self, engine: "StudiedEngine", **changes: Any) -> Options:
        """The options of one run. A user's code is put back to its start, as in the command that replays the run."""
        loaded = engine.load_afresh()
        if callable(loaded) or self.parameters["manager"]:
            engine.restore_generators()
        if self._launcher is not None:
            changes |= {"manager": self._launcher, "command": None}
        return self.options_with(**changes | {"engine": loaded})

    def require_valid(self, **changes: Any) -> None:
        """A bad option is an error at once, and not a failed row for each run."""
        resolve(self.fabric, self.options_with(**changes))

    def command(self, *words: str, **changes: Any) -> str:
        """The `emu run` that repeats one run."""
        return shlex.join(["emu", "run", self.source, *self.flag_words(**changes), *words, *self.last_words])

    def flag_words(self, **changes: Any) -> list[str]:
        flags = []
        for name, value in {**self._flags, **changes}.items():
            overrides_config = "config" in self._flags and name in FOR_OPENSM
            if value is None or (name in OPTIONS and value == OPTIONS[name].default and not overrides_config):
                continue
            if isinstance(value, bool):
                flags.append(flag_of(name if value else f"no_{name}"))
            elif name == "params":
                flags += [each for word in param_words(value) for each in (flag_of(name), word)]
            else:
                flags += [flag_of(name), str(value)]
        return flags

    def list_of(self, guids: Any) -> str:
        """What to call a list of switches on a command line."""
        names = [f"{guid:#018x}" if "," in (name := self.name_of(guid)) else name for guid in guids]
        names += guids.last_words if isinstance(guids, ListedSwitches) else []
        return ",".join(names) + "," * (len(names) < 2)

    def name_of(self, guid: int) -> str:
        """What to call a node on a command line."""
        name = self.fabric.nodes[guid].name
        try:
            return name if name.isprintable() and self.fabric.node(name).guid == guid else f"{guid:#018x}"
        except UsageError:
            return f"{guid:#018x}"


def prepare(source: FabricSource, options: Options) -> StudyInputs:
    if not options.get("manager", True):
        raise UsageError("a study needs a manager")
    given = cast(Options, {name: value for name, value in options.items() if name != "engine"})
    setup = resolve(source, given)
    routing = setup.settings.routing
    launcher = setup.launcher
    is_launched = bool(given.get("command")) or isinstance(given.get("manager"), Launcher)
    config = config_for_opensm(given)
    subject = StudyInputs(
        setup.fabric,
        "FABRIC" if isinstance(source, Fabric) else os.fspath(source),
        as_resolved(given, setup),
        setup.manager_at,
        routing.max_lanes,
        _parameters(setup, launcher if is_launched or config else given.get("manager")),
        setup.warnings,
        {name: value for name, value in given.items() if name not in (*FILE_OPTIONS, "manager_at", "command")},
        tuple(launcher.arguments()),
        launcher.traits,
        launcher.for_many_runs() if is_launched else None,
        setup.caveat,
    )
    if config is not None:
        subject = _under_config(subject, config, given)
    files = {name: value for name, value in given.items() if name in FILE_OPTIONS and value}
    files.pop("config", None)  # what emu's manager follows of it is among the flags
    flags: dict[str, Any] = {
        name: each if isinstance(each, str | os.PathLike) else "FILE" for name, each in files.items()
    }
    for name in ORDER_OPTIONS:
        if isinstance(value := given.get(name), str | os.PathLike):
            flags[name] = os.fspath(value)
        elif value is not None:
            flags[name] = subject.list_of(dict(subject.options)[name])
    if config or (is_launched and (subject.last_words or launcher.traits.takes_options)):
        flags["manager"] = None
    elif not isinstance(given.get("manager", True), str | bool):
        flags["manager"] = f"FILE.py:{launcher.name}"
    if "params" in given:
        flags["params"] = routing.params
    if isinstance(routing.origin, int):
        flags["origin"] = subject.name_of(routing.origin)
    if setup.manager_at != setup.fabric.default_manager_port():
        flags["manager_at"] = f"{subject.name_of(setup.manager_at.guid)}:{setup.manager_at.port}"
    return attrs.evolve(subject, flags=subject.flags | flags)


def _under_config(subject: StudyInputs, config: AppliedConfig, given: Options) -> StudyInputs:
    """Each run writes its own options over the site's settings, as the `-F` of its replay command does."""
    command = given.get("command")
    compute_nodes = given.get("compute_nodes") and subject.options["compute_nodes"]  # not those that emu inferred
    return attrs.evolve(
        subject,
        options=subject.options_with(config=config, compute_nodes=compute_nodes),
        flags={"config": os.fspath(config.path)} | subject.flags,
        last_words=("--", *map(str, command)) if command else (),
        traits=attrs.evolve(subject.traits, takes_limits=True),
        launcher=None,
    )


def as_resolved(options: Options, setup: Setup) -> Options:
    """With their files read and their nodes looked up, so that no run does it again."""
    # A node name map is no option of the routing: the fabric has its names by now.
    read = {name: getattr(setup.settings.routing, name, None) or None for name in (*FILE_OPTIONS, "origin")}
    orders = {"discovery_order": setup.discovery_order, "switch_order": setup.settings.switch_order}
    read |= {name: value for name, value in orders.items() if name in options}
    return cast(Options, {**options, **read, "partitions": setup.settings.partitions, "manager_at": setup.manager_at})


def digest_of(parts: Iterable[object]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(ascii(part).encode())
    return digest.hexdigest()[:16]


def fabric_digest(fabric: Fabric) -> str:
    return digest_of(
        (node.guid, node.kind, node.name, node.port_count, sorted(node.addresses.items()), sorted(node.links.items()))
        for node in fabric.nodes.values()
    )


def _parameters(setup: Setup, manager: object) -> dict[str, Any]:
    """Options that are newer than 0.2.0 are left out at their defaults, so that its studies resume."""
    routing = setup.settings.routing
    launcher = setup.launcher
    unsaid = [name for name in ("ar_mode", "ar_sl_mask") if getattr(routing, name) == OPTIONS[name].default]
    return {
        "fabric": fabric_digest(setup.fabric),
        "manager_at": f"{setup.manager_at.guid:#018x}:{setup.manager_at.port}",
        **{option.setting: getattr(setup.settings, option.setting) for option in OPTIONS.values() if option.setting},
        "manager": None if launcher.traits.takes_options else f"{launcher.name}@{_digest_of_code(manager)}",
        "link_training_ns": setup.link_training_ns,
        "jitter": setup.jitter_ns / 1e9,
        "discovery_order": (order := setup.discovery_order) and digest_of([*order, *order.last_words]),
        **attrs.asdict(routing, filter=lambda field, _: field.name not in (*FILE_OPTIONS, "sl2vl", *unsaid)),
        **({"sl2vl": routing.sl2vl} if routing.sl2vl else {}),
        "params": json.dumps(routing.params, sort_keys=True) if routing.params else None,  # 1 is not 1.0 or true
        "hop_weights": digest_of(sorted(routing.hop_weights.items())) if routing.hop_weights else None,
        "roots": digest_of(routing.roots) if routing.roots else None,
        "compute_nodes": digest_of(routing.compute_nodes) if routing.compute_nodes else None,
        **({"io_nodes": digest_of(routing.io_nodes)} if routing.io_nodes else {}),
        "tables": routing.tables and routing.tables.digest(setup.fabric),
        **({"partitions": digest_of([partitions])} if (partitions := setup.settings.partitions) else {}),
        **({"subnet_prefix": prefix} if (prefix := setup.settings.subnet_prefix) != DEFAULT_GID_PREFIX else {}),
        **setup.impairments,
    }


class StudiedEngine:
    """An engine's name, `FILE.py:FUNCTION`, or a function. A worker loads a file for itself."""

    def __init__(self, given: str | Engine) -> None:
        self.flag = given if isinstance(given, str) else f"FILE.py:{engine_name(given)}"
        path, _, function = given.rpartition(":") if isinstance(given, str) else ("", "", "")
        self._given = f"{Path(path).resolve()}:{function}" if path.endswith(".py") else given
        self._text = read_text(path) if path.endswith(".py") else None
        """Every run has the same code, even if the file is edited meanwhile."""
        self._loaded: str | Engine | None = None
        self.name = self.identity = engine_name(loaded := self.load())
        if callable(loaded):
            self.identity += f"@{_digest_of_code(given if path.endswith('.py') else loaded)}"
        self._generators = (random.getstate(), np.random.get_state(legacy=False))

    def load(self) -> str | Engine:
        if self._loaded is None:
            self._loaded = as_engine(self._given)
        return self._loaded

    def load_afresh(self) -> str | Engine:
        """A file is run again, so that what it keeps, such as a seeded generator, is not as another run left it."""
        loaded = self.load()
        if self._text is None:
            return loaded
        return load_engine(str(self._given), self._text)

    def restore_generators(self) -> None:
        """Python's and numpy's global ones, to where they were when the engine had first been loaded."""
        random.setstate(self._generators[0])
        np.random.set_state(self._generators[1])

    def __getstate__(self) -> Mapping[str, Any]:
        return {**vars(self), "_loaded": None}


def _digest_of_code(given: object) -> str:
    """Of a function, a launcher, or the file in `FILE.py:FUNCTION`."""
    if isinstance(given, Launcher):
        return digest_of(given.fingerprint())
    if isinstance(given, str):
        path = given.rpartition(":")[0]
        return digest_of([read_text(path) if path.endswith(".py") else given])
    return digest_of(_definition(given))


def _definition(engine: Any) -> list[object]:
    """Enough of a function to notice that it has been edited, and nothing that differs between processes."""
    if isinstance(engine, functools.partial):
        return [*_definition(engine.func), re.sub(" at 0x[0-9a-f]+", "", ascii((engine.args, engine.keywords)))]
    function = inspect.unwrap(engine)
    if not inspect.isfunction(function):
        return [type(engine).__qualname__, *_plain(getattr(engine, "__dict__", {}).values())]
    code, captured = function.__code__, inspect.getclosurevars(function).nonlocals.values()
    return [code.co_code, code.co_names, *_plain((*code.co_consts, *(function.__defaults__ or ()), *captured))]


def _plain(values: Iterable[object]) -> list[object]:
    return [value for value in values if isinstance(value, str | int | float)]
