"""Finds a world's pictures by name: in its WAD, in the IWAD, or among the generated ones."""

import dataclasses
import functools
from collections.abc import Sequence

from jaxworld.errors import join_names, suggest_name, warn
from jaxworld.render.pictures import Palette, Picture
from jaxworld.worlds.art import textures
from jaxworld.worlds.art.palette import default_palette, quantise
from jaxworld.worlds.art.sprites import shape_sprite
from jaxworld.worlds.formats.wad.graphics import WadGraphics

INVISIBLE_SPRITE = "TNT1"  # the name of the sprite that shows nothing
# The prefix of a switch's texture, and that of its other state.
_SWITCH_PREFIXES = {"SW1": "SW2", "SW2": "SW1", "SWITCH_OFF": "switch_on", "SWITCH_ON": "switch_off"}


class Assets:
    """The pictures that a world can use. A name that is not found gives a placeholder, and is noted for a warning.

    Attributes:
        art: The graphics of the world's WADs, or None if it uses none.
        palette: The WADs' palette, to which generated pictures are then quantised, or else the default one.
        missing: The names that were not found.
        texture: Returns a texture, given its name or number and whether it is a flat. It always returns the same
            object for the same arguments, so the atlas stores it once.
        shape: `shape_sprite` in this palette, cached in the same way.
    """

    def __init__(self, art: WadGraphics | None, prefer_generated: bool) -> None:
        """With `prefer_generated`, generated textures take precedence over the WADs' textures of the same name."""
        self.art = art
        self.palette: Palette = art.palette if art else default_palette()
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
        for names in animations:
            folded_names = [frame_name.casefold() for frame_name in names]
            if name.casefold() in folded_names:
                start = folded_names.index(name.casefold())
                following = [*names[start + 1 :], *names[:start]]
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
        picture = self.art.texture(name) if self.art else None
        if picture:
            return picture
        self.missing.append(name)
        return dataclasses.replace(self._placeholder, opaque=~self._placeholder.opaque)

    def sprite(self, name: str, frame: str) -> tuple[Picture, ...]:
        """Returns the views of one frame of a WAD's sprite."""
        if name == INVISIBLE_SPRITE:
            return ()
        views = self.art.sprite(name, frame) if self.art else None
        if views:
            return views
        self.missing.append(name + frame)
        return (dataclasses.replace(self._placeholder, origin=(32, 64), scale=(2, 2)),)

    def warn_of_missing(self, where: str) -> None:
        """Issues one warning for all the names that were not found. `where` names the world."""
        names = sorted(set(self.missing))
        if not names:
            return
        known = list(textures.NAMES) if self._prefer_generated else []
        if self.art:
            known += self.art.texture_names() + self.art.flat_names()
        hint = suggest_name(names[0], known)
        hint = f" For {names[0]}: {hint}" if hint.startswith("Did") else ""
        warn(f"{where}: no picture is called {join_names(names)}; a placeholder stands in.{hint}")

    def _find_texture(self, name: str | int, is_flat: bool = False) -> Picture:
        generated: Picture | None
        if isinstance(name, int):
            generated = textures.numbered_texture(name)
        else:
            generated = textures.named_texture(name) or textures.block_texture(name)
        if self.art and not (generated and self._prefer_generated):
            from_wad = self.art.flat(str(name)) if is_flat else self.art.texture(str(name))
            if from_wad:
                return from_wad
            if not isinstance(name, int):
                generated = None  # a name in a WAD's level never means a generated texture
        if generated is None:
            self.missing.append(str(name))
            return self._placeholder
        if self.art is None:
            return generated
        remap = quantise(default_palette().colours[0], self.palette)
        return dataclasses.replace(generated, indices=remap[generated.indices])

    def _find_same_size(self, reference: Picture, names: Sequence[str], is_flat: bool) -> list[Picture]:
        """Returns the textures if all exist and have the size of `reference`, and otherwise none, without a warning."""
        missing_before = len(self.missing)
        pictures = [self.texture(name, is_flat) for name in names]
        del self.missing[missing_before:]
        for picture in pictures:
            if picture is self._placeholder or picture.indices.shape != reference.indices.shape:
                return []
        return pictures
