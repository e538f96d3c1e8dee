"""A site's settings for OpenSM, from its opensm.conf and its flags, and which of the files that they name exist."""

import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from emu.base.errors import UsageError
from emu.base.files import PathLike, note_inputs, refuse_inputs
from emu.formats.settings.opensm_conf import INPUT_KEYS, USUAL_FILES, Setting, opensm_flags, read_settings
from emu.formats.text import excerpt, source_name

NO_FALLBACK = "no_fallback"
PARTITIONS_KEY = "partition_config_file"

_FILE_KEY_ENDINGS = ("_file", "node_name_map_name", "torus_config")
_SYSTEM_FOLDERS = ("/etc/opensm", "/etc/rdma", "/usr/local/etc/opensm")
_ADAPTIVE_ENGINE_STARTS = ("ar_", "dfp")
_COMMAND = "the command"  # what messages call the source of a setting that came from a flag


class SiteSettings:
    def __init__(self, source: str, settings: dict[str, Setting]) -> None:
        self.source = source
        self.settings = settings
        self.files: dict[str, str] = {}
        """The paths of the named files that were found, by key."""
        self.warnings: list[str] = []

    def __getitem__(self, key: str) -> Setting:
        return self.settings.get(key) or Setting(key, "", self.source)

    @property
    def engine_words(self) -> list[str]:
        """The words of `routing_engine`, among which may be `no_fallback`."""
        return list(dict.fromkeys(self["routing_engine"].value.replace(",", " ").split()))

    @property
    def engines(self) -> list[str]:
        return [word for word in self.engine_words if word != NO_FALLBACK]

    @property
    def adaptive_sign(self) -> str | None:
        """A clause that names the site's adaptive engine, or None if the site does not route adaptively.

        An engine counts wherever it is in the list, since the engines before it may have failed.
        """
        is_off = any(self[key].value and not self[key].number() for key in ("ar_mode", "ar_sl_mask"))
        adaptive = [name for name in self.engines if name.startswith(_ADAPTIVE_ENGINE_STARTS)]
        return f"{self.source} has the engine {excerpt(adaptive[0])}" if adaptive and not is_off else None

    @property
    def has_policy(self) -> bool:
        return self["qos"].is_on and "qos_policy_file" in self.files

    def absent_files(self, engines: Sequence[str], supplied: Collection[str | None] = ()) -> list[str]:
        """A phrase for each missing file that these engines would read. Keys that are `supplied` are passed over."""
        in_use = {"minhop", *engines}
        absent = []
        for key, readers in INPUT_KEYS.items():
            named = self[key].value or (USUAL_FILES[key] if key == "torus_config" else "")
            is_read = not in_use.isdisjoint(readers) and (key != "qos_policy_file" or self["qos"].is_on)
            if named and is_read and key not in self.files and key not in supplied:
                absent.append(f"the absent {excerpt(named)} ({key})")
        return absent


def read_site(path: PathLike, flags: Mapping[str, str], cwd: PathLike | None = None) -> SiteSettings:
    """Read the opensm.conf of emu's `-F`, and override it with the flags of a command that runs in `cwd`.

    The files that the opensm.conf names are also looked for in its own folder.
    """
    site = SiteSettings(source_name(path), read_settings(path))
    folder = Path(path).parent
    for key in dict.fromkeys([*site.settings, *USUAL_FILES]):
        if key.endswith(_FILE_KEY_ENDINGS):
            _look_for(site, site[key], folder)
    _add_flags(site, flags, cwd)
    return site


def read_command(command: Sequence[str], is_served: bool = False) -> SiteSettings | None:
    """The settings that a command gives OpenSM, with the files that OpenSM will find; None for another program.

    `is_served` says that the command runs under `emu serve`, which hides no files from it as lock step does.
    """
    flags = opensm_flags(command)
    log = flags and flags.get("log_file")
    note_inputs(word for word in command if word != log and _is_file(word))
    if flags is None:
        return None
    site = SiteSettings(_COMMAND, read_settings(flags["config"]) if "config" in flags else {})
    for setting in site.settings.values():
        if setting.key.endswith(_FILE_KEY_ENDINGS) and setting.key != "log_file" and _is_file(setting.value):
            note_inputs([setting.value])
            if is_served or not _is_hidden_from(command, Path(setting.value)):
                site.files[setting.key] = setting.value
    _add_flags(site, flags)
    refuse_inputs([log] if log else [])
    return site


def caveat_of(left_out: Sequence[str], stand_in: str = "", *, has_policy: bool = False) -> str | None:
    """The clause that every conclusion must add: who stood in for OpenSM, and what the run had to do without."""
    without = f"was judged without {' and '.join(left_out)}" if left_out else ""
    policy = "covers the QoS policy only in the paths that were asked for, which name no service or P_Key" * has_policy
    clauses = [clause for clause in (stand_in, without, policy) if clause]
    return f"this {', and '.join(clauses)}" if clauses else None


def _add_flags(site: SiteSettings, flags: Mapping[str, str], cwd: PathLike | None = None) -> None:
    for key, value in flags.items():
        if key in ("config", "log_file"):
            continue
        site.settings[key] = Setting(key, value, _COMMAND)
        site.files.pop(key, None)
        if key.endswith(_FILE_KEY_ENDINGS) and _is_file(path := value if cwd is None else str(Path(cwd, value))):
            note_inputs([path])
            site.files[key] = path
        elif key == PARTITIONS_KEY:
            raise UsageError(f"the command names {value}, which is no file; OpenSM would let all hosts talk")


def _look_for(site: SiteSettings, setting: Setting, folder: Path) -> None:
    """Find the file that a setting names: at its path, or in `folder`, where a copy of it often lies.

    Every match counts as an input, which no output may overwrite, whether or not the run reads it.
    """
    named = setting.value or USUAL_FILES.get(setting.key)
    if not named:
        return
    beside = [str(folder / name) for name in (named, Path(named).name) if not Path(name).is_absolute()]
    # At OpenSM's default path this machine may have a file of its own, so the copy beside the opensm.conf goes first.
    places = [*beside, setting.value] if setting.is_default else [named, *beside]
    found = list(filter(_is_file, places))
    note_inputs(found)
    if found:
        site.files[setting.key] = os.path.abspath(found[0]) if found[0] == "-" else found[0]  # noqa: PTH100
        is_elsewhere = Path(named).is_absolute() and found[0] != named
        if setting.key in INPUT_KEYS and (is_elsewhere or not setting.value):
            place = f"{setting.source}:{setting.line}" if setting.line else setting.source
            site.warnings.append(f"{place}: {found[0]} was read for {setting.key} {excerpt(named)}")


def _is_hidden_from(command: Sequence[str], path: Path) -> bool:
    """Lock step hides this machine's default OpenSM files from a program, unless its command names their folder."""
    folder = str(path.parent)
    is_usual = folder in _SYSTEM_FOLDERS and path.name in USUAL_FILES.values()
    return is_usual and not any(f"{folder}/" in word for word in command[1:])


def _is_file(name: str) -> bool:
    return os.path.isfile(name)  # noqa: PTH113 (Path raises on a long name)
