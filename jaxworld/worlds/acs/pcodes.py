"""Decodes the instructions of compiled ACS, which are called p-codes."""

import functools
import re
import struct
import tomllib
from pathlib import Path
from typing import Any, NamedTuple

from jaxworld.worlds.formats.wad.behavior import Module

# Such as AddMapVar or PushScriptArray: what it does, whose variable it is, and whether that is an array
VARIABLE_ACCESS = re.compile(
    r"(Assign|Push|Add|Sub|Mul|Div|Mod|Inc|Dec|And|Eor|Or|Ls|Rs)(Script|Map|World|Global)(Var|Array)"
)
LINE_SPECIAL = re.compile(r"LSpec(\d)(Ex)?(Result)?")

_FIRST_LONG_OPCODE = 240  # in the compact format, this and all later ones take two bytes
_MAX_CASES = 4096
# The operands of p-codes, as `struct` writes them. "b" and "h" take four bytes unless the format is compact.
_OPERANDS = {
    "PushNumber": "i",
    "PushByte": "B",
    "Push2Bytes": "BB",
    "Push3Bytes": "BBB",
    "Push4Bytes": "BBBB",
    "Push5Bytes": "BBBBB",
    "Goto": "i",
    "IfGoto": "i",
    "IfNotGoto": "i",
    "CaseGoto": "ii",
    "Call": "b",
    "CallDiscard": "b",
    "CallFunc": "bh",
    "LSpec5Ex": "i",
    "LSpec5ExResult": "i",
}
_ARGUMENT_COUNTS = {"Random": 2, "TagWait": 1, "ScriptWait": 1}  # of Direct p-codes that pcodes.toml has no call for


class PCode(NamedTuple):
    """One decoded instruction."""

    name: str  # without the suffix Direct
    operands: tuple[int, ...]
    pushed: tuple[int, ...]  # the arguments that a Direct p-code has in the code, and not on the stack
    end: int  # the offset of the next instruction


@functools.cache
def pcode_table() -> dict[str, Any]:
    """Returns the contents of pcodes.toml. `pcodes` is a list, and `silent` gives each p-code's number of pops."""
    table = tomllib.loads(Path(__file__).with_name("pcodes.toml").read_text(encoding="utf-8"))
    table["pcodes"] = table["pcodes"].split()
    table["silent"] = {name: int(pops) for pops, names in table["silent"].items() for name in names.split()}
    return table


def decode(module: Module, offset: int) -> PCode:
    """Decodes the instruction at an offset. For one that jaxworld lacks, only the name is right."""
    name, position = _read_name(module, offset)

    def read(layout: str) -> tuple[int, ...]:
        nonlocal position
        layout = layout.replace("b", "B" if module.is_compact else "i").replace("h", "H" if module.is_compact else "i")
        values = module.unpack(layout, position, f"the operands of {name}")
        position += struct.calcsize(f"<{layout}")
        return values

    if name == "PushBytes":
        (count,) = read("B")
        return PCode(name, read("B" * count), (), position)
    if name == "CaseGotoSorted":
        position += -position % 4
        (count,) = read("I")
        if count > _MAX_CASES:
            module.fail(f"the switch at byte {offset:,} has {count:,} cases, and the limit is {_MAX_CASES:,}")
        return PCode("CaseGoto", read("ii" * count), (), position)

    plain_name, direct, in_bytes = name.partition("Direct")
    special = LINE_SPECIAL.fullmatch(plain_name)
    has_index = special or VARIABLE_ACCESS.fullmatch(name)
    operands = read("B" if special and in_bytes else _OPERANDS.get(name, "b" if has_index else ""))
    count = (int(special[1]) if special else _count_arguments(plain_name)) if direct else 0
    return PCode(plain_name, operands, read(("B" if in_bytes else "i") * count), position)


def _read_name(module: Module, offset: int) -> tuple[str, int]:
    """Returns the name of the p-code at an offset, and the offset of its operands."""
    if module.is_compact:
        (number,) = module.unpack("B", offset, "an instruction")
        end = offset + 1
        if number >= _FIRST_LONG_OPCODE:
            (low_byte,) = module.unpack("B", end, "an instruction")
            number = _FIRST_LONG_OPCODE + 256 * (number - _FIRST_LONG_OPCODE) + low_byte
            end += 1
    else:
        (number,) = module.unpack("I", offset, "an instruction")
        end = offset + 4
    names = pcode_table()["pcodes"]
    if number >= len(names) or names[number] == "-":
        module.fail(f"byte {offset:,} has the p-code {number:,}, which ViZDoom does not have")
    return names[number], end


def _count_arguments(name: str) -> int:
    table = pcode_table()
    if name in table["calls"]:
        return table["calls"][name][0]
    return (table["silent"] | _ARGUMENT_COUNTS).get(name, 0)
