"""Finds a world's pictures by name: in its WAD, then in the IWAD, then among our own."""

import dataclasses
import functools
from collections.abc import Sequence

from jaxworld.errors import listing, suggestion, warn
from jaxworld.render.pictures import Palette, Picture
from jaxworld.worlds.art import palette, textures
from jaxworld.worlds.art.sprites import shape_sprite
from jaxworld.worlds.art.textures import block_texture
from jaxworld.worlds.formats.wad.graphics import Art

INVISIBLE = "TNT1"  # the sprite that shows nothing
_SWITCHES = (("SW1", "SW2"), ("SW2", "SW1"), ("SWITCH_OFF", "switch_on"), ("SWITCH_ON", "switch_off"))


class Gallery:
    """With `art`, its palette is the world's, and our own pictures take the nearest colours in it."""

    def __init__(self, art: Art | None, own_first: bool) -> None:
        self.art, self._own_first = art, own_first
        self.palette: Palette = art.palette if art else palette.palette()
        self.missing: list[str] = []
        self._placeholder = textures.placeholder(self.palette)
        self.texture = functools.cache(self._texture)
        self.shape = functools.cache(functools.partial(shape_sprite, palette=self.palette))

    def _texture(self, name: str | int, is_flat: bool = False) -> Picture:
        own = textures.numbered(name) if isinstance(name, int) else textures.texture(name) or block_texture(name)
        if self.art and not (own and self._own_first):
            if found := (self.art.flat if is_flat else self.art.texture)(str(name)):
                return found
            own = own if isinstance(name, int) else None
        if own is None:
            self.missing.append(str(name))
            return self._placeholder
        if self.art is None:
            return own
        return dataclasses.replace(
            own, indices=palette.nearest(palette.palette().colours[0], self.palette)[own.indices]
        )

    def frames(self, animations: Sequence[Sequence[str]], name: str, is_flat: bool) -> list[Picture]:
        """The pictures of the first animation that has the name, from that one on, if all are there and of one size."""
        own = self.texture(name, is_flat)
        for names in animations:
            if name.casefold() in (folded := [one.casefold() for one in names]):
                start = folded.index(name.casefold())
                return [own, *self._like(own, [*names[start + 1 :], *names[:start]], is_flat)]
        return [own]

    def pressed(self, name: str, is_flat: bool) -> list[Picture]:
        """A switch's other picture."""
        twins = [new + name[len(old) :] for old, new in _SWITCHES if name.upper().startswith(old)]
        return self._like(self.texture(name, is_flat), twins[:1], is_flat)

    def _like(self, own: Picture, names: Sequence[str], is_flat: bool) -> list[Picture]:
        known = len(self.missing)
        others = [self.texture(name, is_flat) for name in names]
        del self.missing[known:]
        fit = all(one is not self._placeholder and one.indices.shape == own.indices.shape for one in others)
        return others if fit else []

    def graphic(self, name: str) -> Picture:
        """One of the WAD's pictures that is neither a texture nor a sprite."""
        if self.art and (found := self.art.texture(name)):
            return found
        self.missing.append(name)
        return dataclasses.replace(self._placeholder, opaque=~self._placeholder.opaque)

    def sprite(self, name: str, frame: str) -> tuple[Picture, ...]:
        if name == INVISIBLE:
            return ()
        if self.art and (views := self.art.sprite(name, frame)):
            return views
        self.missing.append(name + frame)
        return (dataclasses.replace(self._placeholder, origin=(32, 64), scale=(2, 2)),)

    def warn_of_missing(self, where: str) -> None:
        """One warning for all of them."""
        if names := sorted(set(self.missing)):
            known = [*textures.NAMES] * self._own_first + (
                self.art.texture_names() + self.art.flat_names() if self.art else []
            )
            hint = suggestion(names[0], known)
            hint = f" For {names[0]}: {hint}" if hint.startswith("Did") else ""
            warn(f"{where}: no picture is called {listing(names)}; a placeholder stands in.{hint}")
