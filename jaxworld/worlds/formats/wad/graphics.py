"""Finds textures, flats and sprites by name in a stack of WADs."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
from jaxtyping import UInt8

from jaxworld.errors import JaxworldValueError, join_names, warn
from jaxworld.render.pictures import SHADES, Palette, Picture
from jaxworld.worlds.formats.wad.composites import Composite, compose, read_binary_composites, read_text_composites
from jaxworld.worlds.formats.wad.container import Lump, Namespace, Wad
from jaxworld.worlds.formats.wad.images import decode_picture, is_picture

NUM_ROTATIONS = 8  # the directions from which a sprite can be seen

_Definition = Lump | Composite  # of a picture that is not yet decoded
_SpriteView = tuple[_Definition, bool]  # a picture, and whether it is mirrored


class WadGraphics:
    """The pictures of a stack of WADs, in which an earlier WAD overrides a later one.

    Each picture is decoded on first use. A lookup returns None if no WAD has the picture.
    """

    def __init__(self, wads: Sequence[Wad]) -> None:
        self.wads = tuple(wads)
        # Indexed by `id` of the definition. That is safe because this object keeps every definition alive.
        self._pictures: dict[int, Picture | None] = {}
        self._sprites: dict[str, tuple[Picture, ...] | None] = {}

    @cached_property
    def palette(self) -> Palette:
        """The 256 colours at each light level, from PLAYPAL and COLORMAP."""
        return Palette(self._base_palette[self._read_byte_table("COLORMAP", SHADES, 256)])

    def texture(self, name: str) -> Picture | None:
        """Returns a wall texture, or else a flat or any other picture of that name."""
        name = name.upper()
        return self._decode(self._textures.get(name) or self._flats.get(name) or self._find_picture_lump(name))

    def flat(self, name: str) -> Picture | None:
        """Returns a floor or ceiling texture, or else a wall texture or any other picture of that name."""
        definition = self._flats.get(name.upper())
        return self._decode(definition) if definition else self.texture(name)

    def texture_names(self) -> list[str]:
        """Returns the names of all wall textures, sorted."""
        return sorted(self._textures)

    def flat_names(self) -> list[str]:
        """Returns the names of all flats, sorted."""
        return sorted(self._flats)

    def sprite(self, name: str, frame: str) -> tuple[Picture, ...] | None:
        """Returns the pictures of one frame of a sprite, such as frame "A" of "TROO".

        There is one picture if the frame looks the same from all sides. Otherwise there are eight, from rotation 1,
        which shows its front, to rotation 8.
        """
        key = (name + frame).upper()
        if key not in self._sprites:
            self._sprites[key] = self._assemble_sprite(self._sprite_frames.get(key, {}))
        return self._sprites[key]

    def _assemble_sprite(self, views: dict[int, _SpriteView]) -> tuple[Picture, ...] | None:
        pictures = {}
        for rotation, (definition, mirrored) in views.items():
            if picture := self._decode(definition):
                pictures[rotation] = _mirror(picture) if mirrored else picture
        if not pictures:
            return None
        if pictures.keys() == {0}:
            return (pictures[0],)
        # A missing rotation is filled with rotation 0, or else with the nearest one.
        return tuple(
            pictures.get(rotation) or pictures.get(0) or pictures[_nearest_rotation(rotation, list(pictures))]
            for rotation in range(1, NUM_ROTATIONS + 1)
        )

    def _decode(self, definition: _Definition | None) -> Picture | None:
        if definition is None:
            return None
        if id(definition) not in self._pictures:
            if isinstance(definition, Lump):
                is_flat = id(definition) in self._flat_lump_ids
                self._pictures[id(definition)] = decode_picture(definition, self._base_palette, is_flat)
            else:
                self._pictures[id(definition)] = self._compose(definition)
        return self._pictures[id(definition)]

    def _compose(self, composite: Composite) -> Picture | None:
        patches = {placement.patch: self._decode_patch(placement.patch) for placement in composite.placements}
        layers = [(placement, patch) for placement in composite.placements if (patch := patches[placement.patch])]
        if missing := [name for name, patch in patches.items() if patch is None]:
            if not layers:
                return None
            warn(f"{composite.place}: drawn without patch {join_names(missing)}, which no file has.")
        return compose(composite, layers)

    def _decode_patch(self, name: str) -> Picture | None:
        if lump := self._find_picture_lump(name):
            return self._decode(lump)
        # A patch may be another texture. Allowing that for one level only rules out cycles.
        texture = self._textures.get(name)
        if not isinstance(texture, Composite):
            return None
        is_made_of_lumps = all(self._find_picture_lump(placement.patch) for placement in texture.placements)
        return self._decode(texture) if is_made_of_lumps else None

    def _find_picture_lump(self, name: str) -> Lump | None:
        for wad in self.wads:
            if lump := wad.lump(name, "patches"):
                return lump
            # Outside the markers, a name may also belong to a sound or a text.
            lump = wad.lump(name, "global")
            if lump and is_picture(lump):
                return lump
        namespaces: tuple[Namespace, ...] = ("textures", "sprites", "flats")
        for namespace in namespaces:
            for wad in self.wads:
                if lump := wad.lump(name, namespace):
                    return lump
        return None

    def _read_byte_table(self, name: str, rows: int, columns: int) -> UInt8[np.ndarray, "rows columns"]:
        lump = _find_global_lump(self.wads, name)
        if lump is None:
            files = join_names(wad.path for wad in self.wads)
            raise JaxworldValueError(
                f"{files}: no {name} lump. Pictures need an IWAD such as freedoom2.wad or doom2.wad."
            )
        if len(lump.view) < rows * columns:
            raise JaxworldValueError(f"{lump.place}: it has {len(lump.view):,} bytes, but needs {rows * columns:,}.")
        return np.frombuffer(lump.view, np.uint8, rows * columns).reshape(rows, columns)

    @cached_property
    def _base_palette(self) -> UInt8[np.ndarray, "256 3"]:
        return self._read_byte_table("PLAYPAL", 256, 3)

    @cached_property
    def _flat_lump_ids(self) -> set[int]:
        return {id(lump) for wad in self.wads for lump in wad.namespace("flats").values()}

    @cached_property
    def _text_composites(self) -> list[dict[str, dict[str, Composite]]]:
        """For each WAD, the definitions in all its TEXTURES lumps, by kind and name."""
        composites_by_wad = []
        for wad in self.wads:
            composites_by_kind: dict[str, dict[str, Composite]] = defaultdict(dict)
            for lump in wad.lumps_named("TEXTURES"):
                for kind, composites in read_text_composites(lump).items():
                    composites_by_kind[kind] |= composites
            composites_by_wad.append(composites_by_kind)
        return composites_by_wad

    @cached_property
    def _textures(self) -> dict[str, _Definition]:
        """Wall textures by name. The WADs are read from the last to the first, so that earlier ones override."""
        definitions: dict[str, _Definition] = {}
        for index, wad in reversed(list(enumerate(self.wads))):
            for name in ("TEXTURE1", "TEXTURE2"):
                if lump := wad.lump(name, "global"):
                    pnames = _find_global_lump(self.wads[index:], "PNAMES")
                    if pnames is None:
                        raise JaxworldValueError(f"{lump.place}: no PNAMES lump names its patches.")
                    definitions |= read_binary_composites(lump, pnames)
            definitions |= wad.namespace("textures")
            definitions |= self._text_composites[index]["WALLTEXTURE"] | self._text_composites[index]["TEXTURE"]
        return definitions

    @cached_property
    def _flats(self) -> dict[str, _Definition]:
        definitions: dict[str, _Definition] = {}
        for wad, text_composites in zip(self.wads[::-1], self._text_composites[::-1], strict=True):
            definitions |= wad.namespace("flats")
            # These two kinds serve walls and floors alike, so they replace a flat of the same name.
            definitions |= {name: lump for name, lump in wad.namespace("textures").items() if name in definitions}
            definitions |= {
                name: composite for name, composite in text_composites["TEXTURE"].items() if name in definitions
            }
            definitions |= text_composites["FLAT"]
        return definitions

    @cached_property
    def _sprite_frames(self) -> dict[str, dict[int, _SpriteView]]:
        """Views by sprite and frame, such as "TROOA", and then by rotation. Rotation 0 serves for every side.

        A lump's name is a sprite, a frame and a rotation, as in TROOA1. A further frame and rotation, as in TROOA2A8,
        use the same picture mirrored.
        """
        frames: dict[str, dict[int, _SpriteView]] = defaultdict(dict)
        for wad, text_composites in zip(self.wads[::-1], self._text_composites[::-1], strict=True):
            definitions: dict[str, _Definition] = {**wad.namespace("sprites"), **text_composites["SPRITE"]}
            for name, definition in definitions.items():
                for code, mirrored in ((name[4:6], False), (name[6:8], True)):
                    if len(code) < 2 or not "0" <= code[1] <= "8":
                        continue
                    rotation = int(code[1])
                    views = frames[name[:4] + code[0]]
                    if rotation == 0:
                        views.clear()
                    views[rotation] = (definition, mirrored)
        return frames


def _find_global_lump(wads: Sequence[Wad], name: str) -> Lump | None:
    return next((lump for wad in wads if (lump := wad.lump(name, "global"))), None)


def _nearest_rotation(target: int, available: list[int]) -> int:
    def distance(rotation: int) -> int:
        return min((rotation - target) % NUM_ROTATIONS, (target - rotation) % NUM_ROTATIONS)

    return min(available, key=distance)


def _mirror(picture: Picture) -> Picture:
    # ZDoom keeps the origin on the same texel column, which is one texel less than reflecting the point.
    left = picture.indices.shape[1] - 1 - picture.origin[0]
    return replace(
        picture, indices=picture.indices[:, ::-1], opaque=picture.opaque[:, ::-1], origin=(left, picture.origin[1])
    )
