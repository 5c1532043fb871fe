"""Where the game's status bar shows what. Places are in pixels from its top left corner."""

from jaxworld.render.hud import Gauge

_BIG, _SMALL = (tuple(f"{font}{digit}" for digit in range(10)) for font in ("STTNUM", "STYSNUM"))
_FACES = (*(f"STFST{level}1" for level in range(5)), "STFDEAD0")
_WEAPONS = ("pistol", "shotgun super_shotgun", "chaingun", "rocket_launcher", "plasma_rifle", "bfg")  # slots 2 to 7
_AMMO = {"bullets": 200, "shells": 50, "rockets": 50, "cells": 300}  # the most, without a backpack


def gauges() -> list[Gauge]:
    found = [
        Gauge(x, y, (name,), "still")
        for x, y, name in ((0, 0, "STBAR"), (104, 0, "STARMS"), (90, 3, "STTPRCNT"), (221, 3, "STTPRCNT"))
    ]
    for right, value in ((44, "ammo"), (90, "health"), (221, "armour")):
        found += _number(right, 3, 14, _BIG, value)
    for row, name in enumerate(_AMMO):
        found += _number(288, 5 + 6 * row, 4, _SMALL, name) + _number(
            314, 5 + 6 * row, 4, _SMALL, f"most_{name}", _AMMO[name]
        )
    for place, names in enumerate(_WEAPONS):
        x, y, owned = 111 + 12 * (place % 3), 4 + 10 * (place // 3), tuple(f"has_{name}" for name in names.split())
        found += [
            Gauge(x, y, (f"STGNUM{place + 2}",), "still"),
            Gauge(x, y, (_SMALL[place + 2],) * len(owned), "flag", owned),
        ]
    for row, colour in enumerate(("blue", "yellow", "red")):
        pictures, keys = (f"STKEYS{row}", f"STKEYS{row + 3}"), (f"has_{colour}_card", f"has_{colour}_skull")
        found.append(Gauge(239, 3 + 10 * row, pictures, "flag", keys))
    return [*found, Gauge(143, 0, _FACES, "face", ("health",))]


def _number(right: int, y: int, width: int, font: tuple[str, ...], value: str, least: int = -1) -> list[Gauge]:
    return [Gauge(right - width * (digit + 1), y, font, "digit", (value,), 10**digit, least) for digit in range(3)]
