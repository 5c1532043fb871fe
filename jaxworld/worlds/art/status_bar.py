"""The layout of Doom's status bar. Positions are in HUD pixels from its top left corner."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from jaxworld.render.hud import Widget
from jaxworld.render.pictures import Picture


class _Font(NamedTuple):
    digits: tuple[str, ...]  # the names of the pictures of 0 to 9
    width: int  # of a digit


_LARGE_DIGITS = tuple(f"STTNUM{digit}" for digit in range(10))
_SMALL_FONT = _Font(tuple(f"STYSNUM{digit}" for digit in range(10)), 4)
_FACES = (*(f"STFST{pain}1" for pain in range(5)), "STFDEAD0")
_WEAPON_SLOTS = {
    2: ("pistol",),
    3: ("shotgun", "super_shotgun"),
    4: ("chaingun",),
    5: ("rocket_launcher",),
    6: ("plasma_rifle",),
    7: ("bfg",),
}
_MAX_AMMO = {"bullets": 200, "shells": 50, "rockets": 50, "cells": 300}  # without a backpack
_KEY_COLOURS = ("blue", "yellow", "red")


def border_flat(iwad: str) -> str:
    """Returns the name of the flat beside the bar on a wide screen, which differs between Doom and Doom II."""
    return "FLOOR7_2" if Path(iwad).stem.casefold() in ("freedoom1", "doom", "doom1") else "GRNROCK"


def doom_widgets(find_picture: Callable[[str], Picture]) -> list[Widget]:
    """Returns the widgets of Doom's status bar, in the order in which they are drawn."""
    large_font = _Font(_LARGE_DIGITS, find_picture(_LARGE_DIGITS[0]).indices.shape[1])  # it differs between the games
    widgets = [
        Widget(0, 0, ("STBAR",), "still"),
        Widget(104, 0, ("STARMS",), "still"),
        Widget(90, 3, ("STTPRCNT",), "still"),
        Widget(221, 3, ("STTPRCNT",), "still"),
        *_number_widgets(44, 3, large_font, "ammo"),
        *_number_widgets(90, 3, large_font, "health"),
        *_number_widgets(221, 3, large_font, "armour"),
    ]
    for row, (ammo, max_ammo) in enumerate(_MAX_AMMO.items()):
        y = 5 + 6 * row
        widgets += _number_widgets(288, y, _SMALL_FONT, ammo)
        widgets += _number_widgets(314, y, _SMALL_FONT, f"most_{ammo}", minimum=max_ammo)

    # A slot's number is grey, and a yellow one covers it if the player has one of its weapons.
    for index, (slot, weapons) in enumerate(_WEAPON_SLOTS.items()):
        x = 111 + 12 * (index % 3)
        y = 4 + 10 * (index // 3)
        attributes = tuple(f"has_{weapon}" for weapon in weapons)
        widgets.append(Widget(x, y, (f"STGNUM{slot}",), "still"))
        widgets.append(Widget(x, y, (_SMALL_FONT.digits[slot],) * len(attributes), "flag", attributes))

    for row, colour in enumerate(_KEY_COLOURS):
        pictures = (f"STKEYS{row}", f"STKEYS{row + 3}")
        attributes = (f"has_{colour}_card", f"has_{colour}_skull")
        widgets.append(Widget(239, 3 + 10 * row, pictures, "flag", attributes))

    widgets.append(Widget(143, 0, _FACES, "face", ("health",)))
    return widgets


def _number_widgets(right: int, y: int, font: _Font, value: str, minimum: int = -1) -> list[Widget]:
    """Returns the three digits of a number that ends at x = `right`."""
    return [
        Widget(right - font.width * (digit + 1), y, font.digits, "digit", (value,), place=10**digit, least=minimum)
        for digit in range(3)
    ]
