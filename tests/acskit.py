"""Assembles compiled ACS from text, in each of its three formats.

    behavior = assemble({(1, OPEN): "7 6 Multiply AssignGlobalVar:1 Terminate"})

A number, or a "string", pushes itself. A word is a p-code, with its operands after colons. `@name` defines a label,
which an operand can name. `Special:NUMBER:COUNT` calls a line special, and `Function:NUMBER:COUNT` a built-in function.
"""

import re
import struct

from jaxworld.worlds.acs.pcodes import pcode_table

CLOSED, OPEN, RESPAWN, DEATH, ENTER = range(5)
FORMATS = ("ACS0", "ACSE", "ACSe")
ONE = 65536

_WORD_OPERANDS = ("PushNumber", "Goto", "IfGoto", "IfNotGoto", "CaseGoto")


class _Writer:
    def __init__(self, is_compact, strings):
        self.code = bytearray(8)
        self.strings = list(strings)
        self.is_compact = is_compact

    def routine(self, text):
        """Appends a script or a function, and returns its offset."""
        start = len(self.code)
        labels = {}
        references = []
        for word in re.findall(r'"[^"]*"|\S+', text):
            if word.startswith("@"):
                labels[word[1:]] = len(self.code)
                continue
            name, *operands = self._expand(word)
            self._opcode(name)
            if name == "CaseGotoSorted":
                self.code += bytes(-len(self.code) % 4)
            for layout, operand in zip(self._layouts(name, len(operands)), operands, strict=True):
                if operand.isidentifier():
                    references.append((len(self.code), operand))
                self.code += struct.pack(f"<{layout}", 0 if operand.isidentifier() else int(operand))
        for position, label in references:
            struct.pack_into("<i", self.code, position, labels[label])
        return start

    def _expand(self, word):
        if word.startswith('"'):
            if word[1:-1] not in self.strings:
                self.strings.append(word[1:-1])
            return ["PushNumber", str(self.strings.index(word[1:-1]))]
        if re.fullmatch(r"-?[\d.]+", word):
            return ["PushNumber", str(round(float(word) * ONE)) if "." in word else word]
        name, *operands = word.split(":")
        if name == "Special":
            return [f"LSpec{operands[1]}", operands[0]]
        return ["CallFunc", *operands[::-1]] if name == "Function" else [name, *operands]

    def _opcode(self, name):
        number = pcode_table()["pcodes"].index(name)
        if not self.is_compact:
            self.code += struct.pack("<i", number)
        else:
            self.code += bytes([number] if number < 240 else [240, number - 240])

    def _layouts(self, name, count):
        if re.search(r"Bytes?$|DirectB$", name):
            return "B" * count
        if not self.is_compact or name in (*_WORD_OPERANDS, "CaseGotoSorted"):
            return "i" * count
        if name.endswith("Direct"):
            return ("B" + "i" * count)[:count] if name.startswith("LSpec") else "i" * count
        return "BH"[:count]


def _chunk(name, data):
    return name.encode() + struct.pack("<i", len(data)) + data


def _string_table(strings, header):
    """`header` has the count, and any padding round it."""
    offsets = []
    text = b""
    for string in strings:
        offsets.append(len(header) + 4 * len(strings) + len(text))
        text += string.encode() + b"\0"
    return header + struct.pack(f"<{len(strings)}i", *offsets) + text


def _names(chunk, names):
    return _chunk(chunk, _string_table(names, struct.pack("<i", len(names)))) if names else b""


def assemble(
    scripts, functions=None, *, format="ACSe", values=(), arrays=None, local_arrays=None, strings=(), chunks=()
):
    """Returns a BEHAVIOR lump or a library.

    Args:
        scripts: The text of each, by (number or name, type) or (number or name, type, arguments).
        functions: The text of each, by (name, arguments, other variables). None for one that a library defines.
        values: The initial values of the first map variables.
        arrays: The cells of each map array, by its index.
        local_arrays: The sizes of a script's arrays, by its number.
        strings: The first strings.
        chunks: Further (name, data) pairs.
    """
    writer = _Writer(format == "ACSe", strings)
    names = [key[0] for key in scripts if isinstance(key[0], str)]
    entries = []
    for (number, script_type, *arguments), text in scripts.items():
        number = -1 - names.index(number) if number in names else number
        entries.append((number, script_type, sum(arguments), writer.routine(text)))
    functions = functions or {}
    offsets = [writer.routine(text) if text else 0 for text in functions.values()]
    code = writer.code + bytes(-len(writer.code) % 4)

    if format == "ACS0":
        table = b"".join(struct.pack("<3i", 1000 * kind + number, at, count) for number, kind, count, at in entries)
        header = bytes(len(code) + 4 + len(table)) + struct.pack("<i", len(writer.strings))
        tail = _string_table(writer.strings, header)[len(header) - 4 :]
        return b"ACS\0" + struct.pack("<i", len(code)) + code[8:] + struct.pack("<i", len(entries)) + table + tail

    tables = _chunk("SPTR", b"".join(struct.pack("<hBBi", *entry) for entry in entries)) + _names("SNAM", names)
    rows = [struct.pack("<BBBxi", *key[1:], 1, offset) for key, offset in zip(functions, offsets, strict=True)]
    tables += _chunk("FUNC", b"".join(rows)) + _names("FNAM", [name for name, *_ in functions])
    tables += _chunk("STRL", _string_table(writer.strings, struct.pack("<3i", 0, len(writer.strings), 0)))
    tables += _chunk("MINI", struct.pack(f"<{1 + len(values)}i", 0, *values))
    if arrays:
        tables += _chunk("ARAY", b"".join(struct.pack("<2i", index, len(cells)) for index, cells in arrays.items()))
    for index, cells in (arrays or {}).items():
        tables += _chunk("AINI", struct.pack(f"<{1 + len(cells)}i", index, *cells))
    for number, sizes in (local_arrays or {}).items():
        tables += _chunk("SARY", struct.pack(f"<h{len(sizes)}i", number, *sizes))
    tables += b"".join(_chunk(name, data) for name, data in chunks)
    second_header = struct.pack("<i", len(code)) + format.encode()
    directory = len(code) + len(tables) + len(second_header)
    return b"ACS\0" + struct.pack("<i", directory) + code[8:] + tables + second_header + bytes(8)


def exports(*names):
    """Returns the chunk in which a library names its variables."""
    return "MEXP", _string_table(names, struct.pack("<i", len(names)))
