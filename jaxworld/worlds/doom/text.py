"""Text lumps: their encodings, and the loose word-by-word syntax that most of them share."""

import codecs
import re

from jaxworld.core.errors import JaxworldError
from jaxworld.worlds.doom.wad import Lump

MOST_TEXT_BYTES = 64 * 2**20

# Every branch succeeds once begun, even on an unclosed comment or string, which keeps the scan linear.
_WORD = re.compile(r'//[^\n]*|/\*.*?(?:\*/|\Z)|;[^\n]*|("[^"]*"?|[{}]|(?:[^\s{}=,;"/]|/(?![/*]))++)', re.DOTALL)


def read_text(lump: Lump) -> str:
    """Decodes UTF-8 or UTF-16, with or without a byte order mark, and any line endings."""
    if len(lump.view) > MOST_TEXT_BYTES:
        raise JaxworldError(
            f"{lump.place}: the text has {len(lump.view):,} bytes; the limit is {MOST_TEXT_BYTES // 2**20} MB."
        )
    data = lump.data
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encoding = "utf-16"
    elif data[1:4:2] == b"\0\0":
        encoding = "utf-16-le"
    elif data[0:3:2] == b"\0\0":
        encoding = "utf-16-be"
    else:
        encoding = "utf-8-sig"
    # An odd NUL after UTF-16 text decodes as the replacement character; DOS editors end a file with 0x1a.
    text = data.decode(encoding, errors="replace").rstrip("\0\x1a\ufffd")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_words(lump: Lump) -> list[str]:
    """Upper-case words, braces and strings (quotes kept), without comments, commas and equals signs."""
    return [word for word in _WORD.findall(read_text(lump).upper()) if word]
