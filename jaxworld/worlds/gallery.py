"""Finds a world's pictures by name: in its WAD, then in the IWAD, then among our own."""

import dataclasses
import functools

from jaxworld.core.errors import listing, suggestion, warn
from jaxworld.render.pictures import Palette, Picture
from jaxworld.worlds import colours, textures
from jaxworld.worlds.doom.art import Art
from jaxworld.worlds.shapes import shape_sprite

INVISIBLE = "TNT1"  # the sprite that shows nothing


class Gallery:
    """With `art`, its palette is the world's, and our own pictures take the nearest colours in it."""

    def __init__(self, art: Art | None, own_first: bool) -> None:
        self.art, self._own_first = art, own_first
        self.palette: Palette = art.palette if art else colours.palette()
        self.missing: list[str] = []
        self._placeholder = textures.placeholder(self.palette)
        self.texture = functools.cache(self._texture)
        self.shape = functools.cache(functools.partial(shape_sprite, palette=self.palette))

    def _texture(self, name: str | int, is_flat: bool = False) -> Picture:
        own = textures.numbered(name) if isinstance(name, int) else textures.texture(name)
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
            own, indices=colours.nearest(colours.palette().colours[0], self.palette)[own.indices]
        )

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
