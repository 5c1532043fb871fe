"""The flags that commands share, which are generated from the options of `jw.make`, and parsers for their values."""

import dataclasses
import itertools
import os
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Annotated, Any, NamedTuple

import tyro

from jaxworld.errors import JaxworldValueError
from jaxworld.worlds.make import OPTIONS, Option

_MAX_DIGITS = 19


def parse_resolution(text: str) -> tuple[int, int]:
    """Parses the value of --resolution, such as "120x160", into a height and a width."""
    match = re.fullmatch(r"\s*(\d{1,9})\s*[xX\u00d7,]\s*(\d{1,9})\s*", text)
    if not match:
        raise JaxworldValueError(f"--resolution must be HEIGHTxWIDTH, such as 120x160, not {text!r}")
    return int(match[1]), int(match[2])


def parse_levels(text: str) -> int | Iterable[int]:
    """Parses the value of --levels: a count such as "200", or numbers and ranges such as "3,7,10:20"."""
    if _is_number(text.strip()):
        return int(text)
    ranges = [_parse_range(word) for word in _split_words(text)]
    if not ranges or not all(ranges):
        raise JaxworldValueError(
            f"--levels must be a range such as 0:200 (its end is left out), a count or a list, not {text!r}"
        )
    return itertools.chain(*ranges)


def _parse_range(word: str) -> range:
    """Parses "7", "10:20" or ":20". Anything else gives an empty range."""
    if _is_number(word):
        return range(int(word), int(word) + 1)
    start, _, stop = word.partition(":")
    start = start or "0"
    if _is_number(start) and _is_number(stop):
        return range(int(start), int(stop))
    return range(0)


def _parse_names(text: str) -> str | list[str]:
    return _unwrap_single(_split_words(text))


def _unwrap_single(names: Sequence[str]) -> str | list[str]:
    return names[0] if len(names) == 1 else list(names)


def _parse_textures(arguments: list[str]) -> bool | list[str | int]:
    """Parses names and numbers. The flag alone means True."""
    words = _split_words(",".join(arguments))
    return [int(word) if _is_number(word) else word for word in words] or True


def _split_words(text: str) -> list[str]:
    return text.replace(",", " ").split()


def _is_number(word: str) -> bool:
    return word.isdecimal() and len(word) <= _MAX_DIGITS


class _Syntax(NamedTuple):
    """How a flag's value is typed on the command line."""

    annotation: Any  # that tyro parses it as
    metavar: str
    parse: Callable[[Any], Any]  # from that to the option's value
    help: str = ""
    default: Any = None


# By an option's types. An option that takes True or False and is not listed here becomes a switch.
_SYNTAXES: dict[tuple[Any, ...], _Syntax] = {
    (int,): _Syntax(int, "N", int),
    (float,): _Syntax(float, "X", float),
    (str, os.PathLike[str]): _Syntax(str, "FILE", str),
    (str, os.PathLike[str], Iterable[str | os.PathLike[str]]): _Syntax(
        tyro.conf.UseAppendAction[tuple[str, ...]], "FILE", _unwrap_single, "Repeat the flag for each.", default=()
    ),
    (str, Iterable[str]): _Syntax(str, "NAME[,NAME...]", _parse_names),
    (int, Iterable[int]): _Syntax(
        str, "START:STOP", parse_levels, "Write a range such as 0:200, a count such as 200, or a list: 3,7,10:20."
    ),
    (bool, Iterable[str | int]): _Syntax(list[str], "[NAME ...]", _parse_textures),
}


class _Flag(NamedTuple):
    """One flag, as a field of `WorldOptions`."""

    field_name: str  # such as "no_monsters", for --no-monsters
    option: str
    annotation: Any
    default: Any  # that the field has when the flag is not given
    parse: Callable[[Any], Any]  # from the field's value to the option's


def _flags_for(option: Option) -> list[_Flag]:
    if syntax := _SYNTAXES.get(option.types):
        argument = tyro.conf.arg(metavar=syntax.metavar, help=f"{option.help} {syntax.help}".strip())
        annotation = syntax.annotation | None if syntax.default is None else syntax.annotation
        return [_Flag(option.name, option.name, Annotated[annotation, argument], syntax.default, syntax.parse)]

    assert bool in option.types, f"the option {option.name} has no syntax on the command line"
    negated_help = f"Do not {option.help[:1].lower()}{option.help[1:]}"
    switch_on = _Flag(option.name, option.name, Annotated[bool, tyro.conf.arg(help=option.help)], False, bool)
    switch_off = _Flag(
        f"no_{option.name}", option.name, Annotated[bool, tyro.conf.arg(help=negated_help)], False, lambda _: False
    )
    # Combat is on by default, but --no-monsters turns it off for a bare map. A .cfg can turn the status bar on.
    if option.name in ("combat", "status_bar"):
        return [switch_on, switch_off]
    return [switch_off] if option.spec_default else [switch_on]


# A command that draws frames declares --resolution itself, because the default differs between commands.
# Grids and their legend go in a world file.
_WITHOUT_FLAGS = ("resolution", "grid", "legend")
_FLAGS = [flag for option in OPTIONS.values() if option.name not in _WITHOUT_FLAGS for flag in _flags_for(option)]
_FlagFields: Any = dataclasses.make_dataclass(
    "FlagFields", [(flag.field_name, flag.annotation, flag.default) for flag in _FLAGS], frozen=True
)


@dataclasses.dataclass(frozen=True)
class WorldOptions(_FlagFields):
    """Changes to the world's own settings."""

    def for_make(self) -> dict[str, Any]:
        """Returns the flags as keyword arguments of `jw.make`, with None for each option that was not given."""
        options: dict[str, Any] = dict.fromkeys(flag.option for flag in _FLAGS)
        for flag in _FLAGS:
            value = getattr(self, flag.field_name)
            if value == flag.default:
                continue
            if options[flag.option] is not None:
                raise JaxworldValueError(f"--{flag.option} and --no-{flag.option} contradict each other. Keep one.")
            options[flag.option] = flag.parse(value)
        return options
