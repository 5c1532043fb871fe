"""Finds a map's pictures by name in a stack of WADs."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
from jaxtyping import UInt8

from jaxworld.errors import JaxworldValueError, listing, warn
from jaxworld.render.pictures import SHADES, Palette, Picture
from jaxworld.worlds.formats.wad.composites import Composite, compose, read_binary_composites, read_text_composites
from jaxworld.worlds.formats.wad.container import Lump, Namespace, Wad
from jaxworld.worlds.formats.wad.images import decode_picture, is_picture

ROTATIONS = 8

_Source = Lump | Composite
_View = tuple[_Source, bool]  # with whether it is mirrored


class Art:
    """Pictures from the first of `wads` that has them, decoded when first asked for. None means not found."""

    def __init__(self, wads: Sequence[Wad]) -> None:
        self.wads = tuple(wads)
        # By the identity of a source, all of which live as long as this object does.
        self._pictures: dict[int, Picture | None] = {}
        self._sprites: dict[str, tuple[Picture, ...] | None] = {}

    @cached_property
    def palette(self) -> Palette:
        return Palette(self._colours[self._table("COLORMAP", SHADES, 256)])

    def texture(self, name: str) -> Picture | None:
        """A wall texture, or else a flat or any other picture of that name."""
        name = name.upper()
        return self._picture(self._textures.get(name) or self._flats.get(name) or self._graphic(name))

    def flat(self, name: str) -> Picture | None:
        """A floor or ceiling texture, or else a wall texture or any other picture of that name."""
        source = self._flats.get(name.upper())
        return self._picture(source) if source else self.texture(name)

    def texture_names(self) -> list[str]:
        return sorted(self._textures)

    def flat_names(self) -> list[str]:
        return sorted(self._flats)

    def sprite(self, name: str, frame: str) -> tuple[Picture, ...] | None:
        """One picture if the frame looks the same from all sides; else eight, from rotation 1 (its front) to 8."""
        key = (name + frame).upper()
        if key not in self._sprites:
            self._sprites[key] = self._assemble_sprite(self._frames.get(key, {}))
        return self._sprites[key]

    def _assemble_sprite(self, views: dict[int, _View]) -> tuple[Picture, ...] | None:
        pictures = {}
        for rotation, (source, mirrored) in views.items():
            if picture := self._picture(source):
                pictures[rotation] = _mirror(picture) if mirrored else picture
        if set(pictures) <= {0}:
            return tuple(pictures.values()) or None
        return tuple(
            pictures.get(rotation) or pictures.get(0) or pictures[_nearest_rotation(rotation, list(pictures))]
            for rotation in range(1, ROTATIONS + 1)
        )

    def _picture(self, source: _Source | None) -> Picture | None:
        if source is None:
            return None
        if id(source) not in self._pictures:
            if isinstance(source, Lump):
                self._pictures[id(source)] = decode_picture(source, self._colours, id(source) in self._flat_lumps)
            else:
                self._pictures[id(source)] = self._compose(source)
        return self._pictures[id(source)]

    def _compose(self, composite: Composite) -> Picture | None:
        patches = {placement.patch: self._patch(placement.patch) for placement in composite.placements}
        layers = [(placement, patch) for placement in composite.placements if (patch := patches[placement.patch])]
        if missing := [name for name, patch in patches.items() if patch is None]:
            if not layers:
                return None
            warn(f"{composite.place}: drawn without patch {listing(missing)}, which no file has.")
        return compose(composite, layers)

    def _patch(self, name: str) -> Picture | None:
        if lump := self._graphic(name):
            return self._picture(lump)
        # A patch may be another texture. Allowing that for one level only rules out cycles.
        inner = self._textures.get(name)
        if isinstance(inner, Composite) and all(self._graphic(placement.patch) for placement in inner.placements):
            return self._picture(inner)
        return None

    def _graphic(self, name: str) -> Lump | None:
        for wad in self.wads:
            if lump := wad.lump(name, "patches"):
                return lump
            # Outside the markers, a name may as well belong to a sound or a text.
            if (lump := wad.lump(name, "global")) and is_picture(lump):
                return lump
        others: tuple[Namespace, ...] = ("textures", "sprites", "flats")
        return next((lump for space in others for wad in self.wads if (lump := wad.lump(name, space))), None)

    def _table(self, name: str, rows: int, columns: int) -> UInt8[np.ndarray, "rows columns"]:
        lump = _first_lump(self.wads, name)
        if lump is None:
            files = listing(wad.path for wad in self.wads)
            raise JaxworldValueError(
                f"{files}: no {name} lump. Pictures need an IWAD such as freedoom2.wad or doom2.wad."
            )
        if len(lump.view) < rows * columns:
            raise JaxworldValueError(f"{lump.place}: it has {len(lump.view):,} bytes, but needs {rows * columns:,}.")
        return np.frombuffer(lump.view, np.uint8, rows * columns).reshape(rows, columns)

    @cached_property
    def _colours(self) -> UInt8[np.ndarray, "256 3"]:
        return self._table("PLAYPAL", 256, 3)

    @cached_property
    def _flat_lumps(self) -> set[int]:
        return {id(lump) for wad in self.wads for lump in wad.namespace("flats").values()}

    @cached_property
    def _defined(self) -> list[dict[str, dict[str, Composite]]]:
        """Each file's TEXTURES lumps, by kind and name. Unlike other lumps, all of one name count."""
        files = []
        for wad in self.wads:
            kinds: dict[str, dict[str, Composite]] = defaultdict(dict)
            for lump in wad.lumps:
                if lump.name == "TEXTURES":
                    for kind, composites in read_text_composites(lump).items():
                        kinds[kind] |= composites
            files.append(kinds)
        return files

    @cached_property
    def _textures(self) -> dict[str, _Source]:
        sources: dict[str, _Source] = {}
        for index, wad in reversed(list(enumerate(self.wads))):
            for name in ("TEXTURE1", "TEXTURE2"):
                if lump := wad.lump(name, "global"):
                    patch_list = _first_lump(self.wads[index:], "PNAMES")
                    if patch_list is None:
                        raise JaxworldValueError(f"{lump.place}: no PNAMES lump names its patches.")
                    sources |= read_binary_composites(lump, patch_list)
            sources |= wad.namespace("textures")
            sources |= self._defined[index]["WALLTEXTURE"] | self._defined[index]["TEXTURE"]
        return sources

    @cached_property
    def _flats(self) -> dict[str, _Source]:
        sources: dict[str, _Source] = {}
        for wad, defined in zip(self.wads[::-1], self._defined[::-1], strict=True):
            sources |= wad.namespace("flats")
            # These two kinds serve walls and floors alike, so they replace a flat of the same name.
            sources |= {name: lump for name, lump in wad.namespace("textures").items() if name in sources}
            sources |= {name: composite for name, composite in defined["TEXTURE"].items() if name in sources}
            sources |= defined["FLAT"]
        return sources

    @cached_property
    def _frames(self) -> dict[str, dict[int, _View]]:
        """Views by sprite and frame, such as "TROOA", then by rotation; rotation 0 serves every side."""
        frames: dict[str, dict[int, _View]] = defaultdict(dict)
        for wad, defined in zip(self.wads[::-1], self._defined[::-1], strict=True):
            sources: dict[str, _Source] = {**wad.namespace("sprites"), **defined["SPRITE"]}
            for name, source in sources.items():
                for code, mirrored in ((name[4:6], False), (name[6:8], True)):
                    if len(code) == 2 and "0" <= code[1] <= "8":
                        views = frames[name[:4] + code[0]]
                        if code[1] == "0":
                            views.clear()
                        views[int(code[1])] = (source, mirrored)
        return frames


def _first_lump(wads: Sequence[Wad], name: str) -> Lump | None:
    return next((lump for wad in wads if (lump := wad.lump(name, "global"))), None)


def _nearest_rotation(wanted: int, present: list[int]) -> int:
    return min(present, key=lambda rotation: min((rotation - wanted) % ROTATIONS, (wanted - rotation) % ROTATIONS))


def _mirror(picture: Picture) -> Picture:
    # The engine keeps the origin on the same texel column, which is one short of reflecting the point.
    left = picture.indices.shape[1] - 1 - picture.origin[0]
    return replace(
        picture, indices=picture.indices[:, ::-1], opaque=picture.opaque[:, ::-1], origin=(left, picture.origin[1])
    )
