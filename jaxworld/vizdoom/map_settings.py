"""Puts ViZDoom on the same map as a world."""

from collections.abc import Collection
from pathlib import Path
from typing import Any, NamedTuple

from jaxworld.errors import JaxworldValueError
from jaxworld.vizdoom.process import wad_path
from jaxworld.worlds.formats.wad.container import Wad
from jaxworld.worlds.spec import Source

MAP_OPTIONS = ("wad", "iwad", "map", "skill", "monsters")  # the options of `jw.make` that ViZDoom can be given too


class MapSettings(NamedTuple):
    """Each of these replaces a .cfg's own setting, unless it is None."""

    wad: Path | None = None
    iwad: Path | None = None
    map: str | None = None
    skill: int | None = None
    monsters: bool | None = None

    @classmethod
    def of(cls, source: Source, options: Collection[str] = MAP_OPTIONS) -> "MapSettings":
        """Returns a world's settings, or those of them that `options` names."""
        terrain = source.spec.terrain
        if not terrain.wad:
            raise JaxworldValueError(f"ViZDoom cannot play {source.name}: it is no map of a WAD.")
        wad = Wad.open(wad_path(_only(terrain.wad, "WADs", source)))
        map_name, _ = wad.find_map(_only(terrain.map, "maps", source))
        settings = cls(wad.path, wad_path(terrain.iwad), map_name, source.spec.episode.skill, terrain.monsters)
        return cls(**{name: getattr(settings, name) for name in options})

    def configure(self, game: Any) -> None:
        """Applies the settings to a `vizdoom.DoomGame` that has not been started."""
        if self.iwad is not None:
            game.set_doom_game_path(str(self.iwad))
        if self.wad is not None and Wad.open(self.wad).is_game:
            game.set_doom_game_path(str(self.wad))
            game.set_doom_scenario_path("")
        elif self.wad is not None:
            game.set_doom_scenario_path(str(self.wad))
        if self.map is not None:
            game.set_doom_map(self.map)
        if self.skill is not None:
            game.set_doom_skill(self.skill)
        if self.monsters is not None:
            arguments = [word for word in game.get_game_args().split() if word.lower() != "-nomonsters"]
            game.set_game_args(" ".join(arguments if self.monsters else [*arguments, "-nomonsters"]))


def _only(value: Any, what: str, source: Source) -> Any:
    """Returns a setting that may also be a list, if it has just one value."""
    if not isinstance(value, list):
        return value
    if len(value) > 1:
        raise JaxworldValueError(f"ViZDoom cannot play {source.name}: it has several {what}. Choose one at a time.")
    return value[0]
