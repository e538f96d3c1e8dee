"""What ibsim's net files add to ibnetdiscover's records: settings, link options, modules and aliases.

The lines of a net file:

- `Switch`, `Hca`, `Ca` or `Rt`, ports, `"id"`: a node; its name is the id, unless a quoted description follows `#`.
- `[port] "id"[port]`: a cable; the far port is 1 if it is left out.
- `w=`, `s=`, `e=` after a cable: bit masks, as in PortInfo. `w`: 1 1x, 2 4x, 4 8x, 8 12x, 16 2x. `s`: 1 SDR, 2 DDR, 4
  QDR. `e`: 1 FDR, 2 EDR, 4 HDR, 8 NDR. The best bit counts, and a rate such as `4xHDR` overrides them.
- `width=`, `speed=`, `extspeed=`: the masks for the records that follow; at first 4x SDR.
- `switchguid`, `caguid`, `hcaguids` or `rtguid`, then `=N` or `+N`: the next GUID of that kind. Without it, hosts count
  from 0x100000 and switches from 0x200000.
- `vendid=`, `devid=`, `sysimgguid=`: those fields of the next node. A hex number, here as above, ends at its last hex
  digit; letters after that give a warning.
- `module="m"`: the ids that follow become `m#id`.
- `@[port] "alias"`: a port that another node reaches as `"m@alias"`.
- `include "file"`: another file, beside this one or in the working folder; 256 in all, 8 deep.
- `do COMMAND`: not run; gives a warning.
"""

import re
from collections.abc import Mapping
from typing import NamedTuple

import attrs

from emu.base.enums import NodeKind, Speed
from emu.base.errors import InputError
from emu.base.text import first_few
from emu.formats.fabrics.draft import WIDTHS_BY_BIT, Rate, fastest_speed
from emu.formats.text import Place, c_integer, excerpt

SETTING = re.compile(
    r"(vendid|devid|sysimgguid|switchguid|caguid|hcaguid|rtguid|width|speed|extspeed|module)[a-z]{0,4}\s*([=+])\s*"
    r'("[^"]*"|\w*)(?:\((?:0x)?([0-9a-fA-F]{1,16})\))?'
)

_HEX_THEN_LETTERS = re.compile(r"(0[xX][0-9a-fA-F]{1,16}+)[g-zG-Z_]\w*")
_OPTION = re.compile(r"\b([wse])\s?=\s?(\w{1,20})")
_OPTION_OF_SETTING = {"width": "w", "speed": "s", "extspeed": "e"}
_KIND_OF_SETTING = {
    "switchguid": NodeKind.SWITCH,
    "caguid": NodeKind.HOST,
    "hcaguid": NodeKind.HOST,
    "rtguid": NodeKind.ROUTER,
}
_SWITCH = NodeKind.SWITCH  # looking a member up is slow
_FIRST_GUIDS = {NodeKind.HOST: 0x100000, NodeKind.SWITCH: 0x200000, NodeKind.ROUTER: 0x300000}
_MASK_RANGES = {"w": range(1, 32), "s": range(8), "e": range(16)}


class Defaults(NamedTuple):
    """The settings that bear on port lines."""

    module: str
    masks: Mapping[str, int]

    def qualified(self, node_id: str) -> str:
        """An id, or an alias with its `@`, with its module's prefix, which makes it unique in the file."""
        if "@" in node_id:
            return self.module + node_id if node_id.startswith("@") else node_id
        return f"{self.module}#{node_id}" if self.module and "#" not in node_id else node_id

    def rate(self, options: str, place: Place) -> Rate:
        """The best rate that a port line's options enable."""
        masks = {**self.masks} | {name: _checked_mask(name, text, place) for name, text in _OPTION.findall(options)}
        width = max(width for bit, width in WIDTHS_BY_BIT.items() if masks["w"] & bit)
        return Rate(width, fastest_speed(masks["s"] | masks["e"] << 8) or Speed.QDR)


@attrs.define
class Settings:
    """The state that `name=value` lines set for the records after them."""

    defaults: Defaults = attrs.Factory(lambda: Defaults("", {"w": 2, "s": 1, "e": 0}))
    _numbers: dict[str, int] = attrs.Factory(dict)
    """The values stated for the next node, by the setting's name. `devid` holds for all later nodes too."""
    _bases: dict[NodeKind, int] = attrs.Factory(_FIRST_GUIDS.copy)
    """What a setting such as `caguid+N` counts from."""
    _next_guids: dict[NodeKind, int] = attrs.Factory(_FIRST_GUIDS.copy)
    awaits_node: bool = False
    """Whether a setting for the next node has been read, and that node's heading has not."""
    _stated: NodeKind | None = None
    """The kind of node whose GUID has just been stated."""
    _shortened: list[str] = attrs.Factory(list)
    """The numbers that had letters after their digits, for the warning."""

    def apply(self, setting: re.Match[str], place: Place) -> None:
        name, sign, text, port_guid = setting.groups()
        if name == "module":
            self.defaults = self.defaults._replace(module=text.strip('"'))
            return
        self.awaits_node |= name not in _OPTION_OF_SETTING
        if digits := _HEX_THEN_LETTERS.fullmatch(text):
            self._shortened.append(f"{excerpt(text)} on line {place[1]}")
            text = digits[1]
        value = c_integer(text)
        if value is None:
            raise InputError(f'{name} takes a number, not "{excerpt(text)}"', *place)
        if kind := _KIND_OF_SETTING.get(name):
            if sign == "=":
                self._bases[kind] = value
            self._next_guids[kind] = value if sign == "=" else self._bases[kind] + value
            self._stated = kind
            if port_guid and kind is _SWITCH:
                self._numbers["portguid"] = int(port_guid, 16)
        elif option := _OPTION_OF_SETTING.get(name):
            masks = {**self.defaults.masks, option: _checked_mask(option, text, place)}
            self.defaults = self.defaults._replace(masks=masks)
        else:
            self._numbers[name] = value

    def warnings(self) -> list[str]:
        cause = "a number has letters in it; as in ibsim, the GUID ends at its last hex digit"
        return [f"{cause} ({first_few(self._shortened)})"] if self._shortened else []

    def take_identity(self, kind: NodeKind, port_count: int, guid_in_id: int | None) -> tuple[int, int, int, int, int]:
        """The next node's GUID, the GUID of its port 0, its system GUID, its vendor id and its device id.

        The GUID is the one just stated, else the one in the node's id, else the next in ibsim's sequence.
        """
        guid = self._next_guids[kind] if self._stated is kind or guid_in_id is None else guid_in_id
        self._pass_node(kind, port_count, guid)
        numbers = self._numbers
        port_guid = numbers.pop("portguid", guid) if kind is _SWITCH else guid
        return guid, port_guid, numbers.pop("sysimgguid", guid), numbers.pop("vendid", 0), numbers.get("devid", 0)

    def continue_from(self, kind: NodeKind, port_count: int, guid: int, device_id: int) -> None:
        """Move the GUID sequence past a node whose record stated its whole identity, in place of `take_identity`."""
        self._bases[kind] = guid
        self._numbers = {"devid": device_id}
        self._pass_node(kind, port_count, guid)

    def _pass_node(self, kind: NodeKind, port_count: int, guid: int) -> None:
        self._next_guids[kind] = guid + (1 if kind is _SWITCH else port_count + 1)
        self._stated = None
        self.awaits_node = False


def _checked_mask(option: str, text: str, place: Place) -> int:
    allowed = _MASK_RANGES[option]
    if (mask := c_integer(text)) is None or mask not in allowed:
        raise InputError(f"{option}= takes a bit mask from {allowed[0]} to {allowed[-1]}, not {text}", *place)
    return mask
