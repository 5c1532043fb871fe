"""Finds a world's pictures by name: in its WAD, in the IWAD, or among the generated ones."""

import dataclasses
import functools
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxworld.errors import JaxworldValueError, join_names, suggest_name, warn
from jaxworld.render.pictures import Palette, Picture
from jaxworld.worlds.art import textures
from jaxworld.worlds.art.palette import default_palette, quantise
from jaxworld.worlds.art.sprites import shape_sprite
from jaxworld.worlds.formats.wad.container import engine_sprites
from jaxworld.worlds.formats.wad.graphics import WadGraphics

INVISIBLE_SPRITE = "TNT1"  # the name of the sprite that shows nothing
# The prefix of a switch's texture, and that of its other state.
_SWITCH_PREFIXES = {"SW1": "SW2", "SW2": "SW1", "SWITCH_OFF": "switch_on", "SWITCH_ON": "switch_off"}
_WAD_SEPARATOR = " in wad "  # the names in a map are in upper case, so none holds this


def qualify_name(name: str, wad_index: int) -> str:
    """Returns the name by which `Assets` finds a texture as the levels of one of the world's WADs show it."""
    return f"{name}{_WAD_SEPARATOR}{wad_index}" if wad_index else name


def _split_name(name: str) -> tuple[str, int]:
    match = re.fullmatch(f"(.*){_WAD_SEPARATOR}(\\d+)", name, re.DOTALL)
    return (match[1], int(match[2])) if match else (name, 0)


class Assets:
    """The pictures that a world can use. A name that is not found gives a placeholder, and is noted for a warning.

    Attributes:
        wads: All the WADs that pictures may come from.
        palette: The WADs' palette, to which generated pictures are then quantised, or else the default one.
        missing: The names that were not found.
        texture: Returns a texture, given its number or its name, which `qualify_name` may have extended, and whether
            it is a flat. It always returns the same object for equal pictures, so the atlas stores each once.
        shape: `shape_sprite` in this palette, cached in the same way.
    """

    def __init__(self, graphics: Sequence[WadGraphics], prefer_generated: bool) -> None:
        """Takes the graphics of each of the levels' WADs, or of the IWAD alone, or none.

        With `prefer_generated`, generated textures take precedence over the WADs' textures of the same name.
        """
        self._graphics = graphics
        self._pictures: dict[tuple[Any, ...], Picture] = {}  # by content
        self.wads = [wad for art in graphics for wad in art.wads]
        self.palette: Palette = graphics[0].palette if graphics else default_palette()
        for art in graphics[1:]:
            if not np.array_equal(art.palette.colours, self.palette.colours):
                raise JaxworldValueError(
                    f"{art.wads[0].path}: its PLAYPAL or COLORMAP differs from that of {self.wads[0].path}, but all "
                    "levels of a world share one palette."
                )
        self.missing: list[str] = []
        self.texture = functools.cache(self._find_texture)
        self.shape = functools.cache(functools.partial(shape_sprite, palette=self.palette))
        self._prefer_generated = prefer_generated
        self._placeholder = textures.placeholder_texture(self.palette)

    def animation_frames(self, animations: Sequence[Sequence[str]], name: str, is_flat: bool) -> list[Picture]:
        """Returns the frames of a texture's animation, starting from the texture itself.

        The first of `animations` that holds the name counts. If there is none, or one of its frames is missing or has
        another size, the result is only the texture.
        """
        first = self.texture(name, is_flat)
        name, wad_index = _split_name(name)
        for names in animations:
            folded_names = [frame_name.casefold() for frame_name in names]
            if name.casefold() in folded_names:
                start = folded_names.index(name.casefold())
                following = [qualify_name(other, wad_index) for other in (*names[start + 1 :], *names[:start])]
                return [first, *self._find_same_size(first, following, is_flat)]
        return [first]

    def switch_frames(self, name: str, is_flat: bool) -> list[Picture]:
        """Returns a list with the other state of a switch's texture, or an empty one for any other texture."""
        texture = self.texture(name, is_flat)
        for prefix, other_prefix in _SWITCH_PREFIXES.items():
            if name.upper().startswith(prefix):
                return self._find_same_size(texture, [other_prefix + name[len(prefix) :]], is_flat)
        return []

    def graphic(self, name: str) -> Picture:
        """Returns a WAD's picture that is neither a texture nor a sprite. A missing one is transparent."""
        picture = self._graphics[0].texture(name) if self._graphics else None
        if picture:
            return picture
        self.missing.append(name)
        return dataclasses.replace(self._placeholder, opaque=~self._placeholder.opaque)

    def sprite(self, name: str, frame: str, wad_index: int = 0) -> tuple[Picture, ...]:
        """Returns the views of one frame of a sprite, as the levels of one WAD show it."""
        if name == INVISIBLE_SPRITE:
            return ()
        views = None
        if self._graphics:
            views = self._graphics[wad_index].sprite(name, frame) or self._engine_graphics.sprite(name, frame)
        if views:
            return tuple(map(self._share, views))
        self.missing.append(name + frame)
        return (dataclasses.replace(self._placeholder, origin=(32, 64), scale=(2, 2)),)

    def warn_of_missing(self, where: str) -> None:
        """Issues one warning for all the names that were not found. `where` names the world."""
        names = sorted(set(self.missing))
        if not names:
            return
        known = list(textures.NAMES) if self._prefer_generated else []
        if self._graphics:
            known += self._graphics[0].texture_names() + self._graphics[0].flat_names()
        hint = suggest_name(names[0], known)
        hint = f" For {names[0]}: {hint}" if hint.startswith("Did") else ""
        warn(f"{where}: no picture is called {join_names(names)}; a placeholder stands in.{hint}")

    @functools.cached_property
    def _engine_graphics(self) -> WadGraphics:
        sprites = engine_sprites()
        games = [wad for wad in self._graphics[0].wads if wad.is_game]  # for the palette
        return WadGraphics([sprites, *games] if sprites else [])

    def _find_texture(self, name: str | int, is_flat: bool = False) -> Picture:
        generated: Picture | None
        wad_index = 0
        if isinstance(name, int):
            generated = textures.numbered_texture(name)
        else:
            name, wad_index = _split_name(name)
            generated = textures.named_texture(name) or textures.block_texture(name)
        if self._graphics and not (generated and self._prefer_generated):
            art = self._graphics[wad_index]
            from_wad = art.flat(str(name)) if is_flat else art.texture(str(name))
            if from_wad:
                return self._share(from_wad)
            if not isinstance(name, int):
                generated = None  # a name in a WAD's level never means a generated texture
        if generated is None:
            self.missing.append(str(name))
            return self._placeholder
        if not self._graphics:
            return generated
        remap = quantise(default_palette().colours[0], self.palette)
        return dataclasses.replace(generated, indices=remap[generated.indices])

    def _share(self, picture: Picture) -> Picture:
        """Returns the first picture that was equal to this one. Each WAD decodes its own copy of the IWAD's."""
        if len(self._graphics) == 1:
            return picture
        pixels = (picture.indices.shape, picture.indices.tobytes(), picture.opaque.tobytes())
        return self._pictures.setdefault((*pixels, picture.origin, picture.scale), picture)

    def _find_same_size(self, reference: Picture, names: Sequence[str], is_flat: bool) -> list[Picture]:
        """Returns the textures if all exist and have the size of `reference`, and otherwise none, without a warning."""
        missing_before = len(self.missing)
        pictures = [self.texture(name, is_flat) for name in names]
        del self.missing[missing_before:]
        for picture in pictures:
            if picture is self._placeholder or picture.indices.shape != reference.indices.shape:
                return []
        return pictures
