"""Resolves the levels' specials to movers and commands, and packs the tables that the terrain and the renderer need.

The stages in `stages/level/` build their own tables from the same `LevelSpecials`.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxworld.ops.trees import from_numpy
from jaxworld.render.sectors.animation import LIGHT_PATTERNS, LightEffects, SurfaceChanges
from jaxworld.stages.level.movers import CEILING, FLOOR, LIGHT, HeightReference, MoverCommands, MoverFlag
from jaxworld.terrain.sectors.combined_mesh import CombinedMesh
from jaxworld.terrain.sectors.layout import NO_SECTOR, Layout
from jaxworld.terrain.sectors.mesh import Mesh, locate
from jaxworld.terrain.sectors.terrain import MoverMap
from jaxworld.worlds.build.sector_changes import LevelChanges, PackedChanges, pack_changes
from jaxworld.worlds.level import Level, Spot, Trigger
from jaxworld.worlds.spec import SpecialSpec

_PLANES = {"floor": FLOOR, "ceiling": CEILING, "light": LIGHT}
_DIRECTIONS = {"up": 1.0, "down": -1.0, None: 0.0}
_LIGHT_SPEED = 1e6  # per tick, so that a light changes at once
# Where no neighbour is darker, these patterns stay steady. The others then dim to black.
_PATTERNS_WITHOUT_BLACK = ("flicker", "glow", "fire")


class LevelSpecials:
    """One level's triggers, and the movers and commands that follow from them. Sectors have the level's own numbers.

    Attributes:
        layout: The level's geometry.
        first_sector: The number of the level's sector 0 among the sectors of all levels.
        triggers: The level's triggers.
        destinations: For each trigger, where it teleports to, or None.
        neighbours: For each sector, the sectors next to it in the order of the lines, as the keys of a dict.
        movers: The number of each mover that a trigger moves, from 1, by its sector and plane.
        changes: What scripts and rules may change.
        commands: Rows of `MoverCommands`, with Python numbers as fields.
        surface_models: For a sector whose floor changes its surface, the sector that it copies.
    """

    def __init__(self, level: Level, mesh: Mesh, first_sector: int) -> None:
        self.layout = cast(Layout, level.layout)
        self.first_sector = first_sector
        self.triggers = level.specials.triggers
        self.changes = LevelChanges(self.layout, level.changes)
        self.destinations = [_find_destination(trigger, mesh) for trigger in self.triggers]

        self.neighbours: dict[int, dict[int, None]] = defaultdict(dict)
        self._back_sectors: dict[int, list[int]] = defaultdict(list)  # across the lines that face a sector
        if self.triggers or level.specials.lights or level.changes.neighbours:
            self._find_neighbours()

        self.movers: dict[tuple[int, int], int] = {}
        self.commands: list[MoverCommands] = []
        self.surface_models: dict[int, int] = {}
        for index, trigger in enumerate(self.triggers):
            if trigger.special.moves:
                for sector in trigger.targets:
                    self._add_commands(index, trigger.special, sector)
                    self._add_surface_model(trigger, sector)

    def all_movers(self) -> dict[tuple[int, int], int]:
        """Returns `movers`, followed by the planes and then the lights that only scripts and rules change."""
        lights = [(sector, LIGHT) for sector in self.changes.members if self.changes.allowed.lights]
        movers = dict(self.movers)
        for mover in self.changes.planes + lights:
            movers.setdefault(mover, len(movers) + 1)
        return movers

    def nearby_lights(self, sector: int) -> Float[np.ndarray, " n"]:
        """Returns the light level of a sector, followed by those of its neighbours."""
        return self.layout.sectors.light[[sector, *self.neighbours[sector]]]

    def _find_neighbours(self) -> None:
        for front, back in self.layout.lines.sector.tolist():
            if NO_SECTOR not in (front, back) and front != back:
                self.neighbours[front][back] = None
                self.neighbours[back][front] = None
                self._back_sectors[front].append(back)

    def _add_commands(self, trigger_index: int, special: SpecialSpec, sector: int) -> None:
        """Adds the command for one target sector, or one for each step of the stairs that begin there."""
        reference: str = special.to
        offset = special.offset
        if special.moves == "light" and reference != "start":
            reference = "zero"
            offset = self._light_shift(special, sector)

        floors = self.layout.sectors.floor
        for count, step in enumerate(self._stair_sectors(sector) if special.stairs else [sector], 1):
            mover = self.movers.setdefault((step, _PLANES[str(special.moves)]), len(self.movers) + 1)
            step_offset = floors[sector] + count * offset - floors[step] if special.stairs else offset
            self.commands.append(_make_command(trigger_index, mover, reference, step_offset, special))

    def _light_shift(self, special: SpecialSpec, sector: int) -> float:
        """Returns by how much a special changes a sector's light from its initial level."""
        lights = self.nearby_lights(sector)
        reference = {"brightest": lights[1:].max(initial=0), "darkest": lights.min(), "zero": 0}[special.to]
        return np.clip(reference + special.offset, 0, 255) - lights[0]

    def _stair_sectors(self, first: int) -> list[int]:
        """Follows Doom's rule: each step lies behind a line that faces the previous one, and has the same floor."""
        flats = self.layout.sectors.texture[:, 0]
        steps = [first]
        while True:
            behind = self._back_sectors[steps[-1]]
            candidates = [sector for sector in behind if flats[sector] == flats[first] and sector not in steps]
            if not candidates:
                return steps
            steps.append(candidates[0])

    def _add_surface_model(self, trigger: Trigger, sector: int) -> None:
        resurface = trigger.special.resurface
        if resurface == "like_front" and trigger.front != NO_SECTOR:
            self.surface_models[sector] = trigger.front
        elif resurface and self.neighbours[sector]:
            floors = self.layout.sectors.floor
            self.surface_models[sector] = min(self.neighbours[sector], key=lambda neighbour: floors[neighbour])


def _make_command(trigger: int, mover: int, reference: str, offset: float, special: SpecialSpec) -> MoverCommands:
    flags = {
        MoverFlag.CYCLES: special.cycles,
        MoverFlag.BOUNCES: special.bounces,
        MoverFlag.TOGGLES: special.toggles,
        MoverFlag.SLOWS: special.slows,
        MoverFlag.STOPS: special.stops,
        MoverFlag.RESURFACES_FIRST: special.resurface == "like_front",
        MoverFlag.RESURFACES_LAST: special.resurface == "like_neighbour",
    }
    speed = _LIGHT_SPEED if special.moves == "light" else special.speed
    return from_numpy(MoverCommands)(
        trigger=trigger,
        mover=mover,
        to=HeightReference[reference.upper()],
        offset=offset,
        back=HeightReference[special.back.upper()],
        direction=_DIRECTIONS[special.direction],
        speed=speed,
        back_speed=special.back_speed or speed,
        wait=-1 if special.wait is None else special.wait,
        crush=special.crush,
        traits=sum(flag for flag, is_set in flags.items() if is_set),
    )


def _find_destination(trigger: Trigger, mesh: Mesh) -> Spot | None:
    """Returns the first destination that lies in one of the trigger's targets or, if it has none, in any sector."""
    if not trigger.destinations:
        return None
    cells = locate(mesh, np.array([spot[:2] for spot in trigger.destinations]))
    sectors = np.where(cells >= 0, mesh.sector[cells], NO_SECTOR).tolist()
    for sector in trigger.targets or [sector for sector in sectors if sector != NO_SECTOR]:
        if sector in sectors:
            return trigger.destinations[sectors.index(sector)]
    return None


class PackedSpecials(NamedTuple):
    """The specials of all levels."""

    levels: list[LevelSpecials]  # for the stages
    moving_planes: MoverMap | None  # for the terrain; None if no level has a trigger or a mover
    lights: LightEffects | None  # for the renderer; None if no light changes
    surface_changes: SurfaceChanges  # for the renderer
    changes: PackedChanges  # what scripts and rules may change


def pack_specials(plan: CombinedMesh, levels: Sequence[Level], damage: Float[np.ndarray, " sectors"]) -> PackedSpecials:
    """Resolves and packs the specials of all levels. `damage` has no entry for sector 0, the void."""
    specials = [
        LevelSpecials(level, mesh, first_sector)
        for level, mesh, first_sector in zip(levels, plan.meshes, plan.first_sector[:-1], strict=True)
    ]
    sector_count = plan.first_sector[-1]
    mover = np.zeros((sector_count, len(_PLANES)), int)
    model = np.arange(sector_count)
    for level in specials:
        for (sector, plane), number in level.all_movers().items():
            mover[level.first_sector + sector, plane] = number
        for sector, model_sector in level.surface_models.items():
            model[level.first_sector + sector] = level.first_sector + model_sector

    neighbours = [level.neighbours for level in specials]
    changes = pack_changes([level.changes for level in specials], plan.first_sector, mover, neighbours)

    moving_planes = None
    max_triggers = max(len(level.triggers) for level in specials)
    if max_triggers or changes.planes is not None or changes.member is not None:
        max_movers = 1 + int(mover.max())
        damage_when_resurfaced = np.append(0.0, damage)[model]
        moving_planes = from_numpy(MoverMap)(
            mover[:, :LIGHT].ravel(), damage_when_resurfaced, max_movers, max(max_triggers, 1)
        )

    lights = None
    pattern, dimming = _pack_light_patterns(levels, specials, sector_count)
    light_mover = mover[:, LIGHT]
    light_changes = (pattern > 0) | (light_mover > 0)
    if light_changes.any():
        # Scripts can light every sector, and evaluating hundreds of steady patterns would slow each frame.
        has_patterns = changes.member is None or bool(pattern.any())
        lights = from_numpy(LightEffects)(
            pattern, dimming, light_mover if light_mover.any() else None, changes.member, has_patterns
        )

    surface_changes = SurfaceChanges(light_changes, model, mover[:, FLOOR], *_pack_line_effects(plan, levels))
    return PackedSpecials(specials, moving_planes, lights, surface_changes, changes)


def _pack_light_patterns(
    levels: Sequence[Level], specials: Sequence[LevelSpecials], sector_count: int
) -> tuple[Int[np.ndarray, " sectors"], Float[np.ndarray, " sectors"]]:
    """Returns each sector's pattern, and by how much the pattern dims its light."""
    pattern = np.zeros(sector_count, int)
    dimming = np.zeros(sector_count)
    for level, level_specials in zip(levels, specials, strict=True):
        for sector, name in level.specials.lights.items():
            lights = level_specials.nearby_lights(sector)
            amount = lights[0] - lights.min()
            if not amount and name not in _PATTERNS_WITHOUT_BLACK:
                amount = lights[0]
            pattern[level_specials.first_sector + sector] = LIGHT_PATTERNS.index(name)
            dimming[level_specials.first_sector + sector] = amount
    return pattern, dimming


def _pack_line_effects(
    plan: CombinedMesh, levels: Sequence[Level]
) -> tuple[Float[np.ndarray, " lines"], Int[np.ndarray, " lines"], Bool[np.ndarray, " lines"]]:
    """Returns each line's scroll rate, the trigger whose switch it is or -1, and whether that works only once."""
    first_lines = np.cumsum([0, *(len(layout.lines.stops) for layout in plan.layouts)])
    scroll = np.zeros(first_lines[-1])
    switch = np.full(first_lines[-1], -1)
    once = np.zeros(first_lines[-1], bool)
    for level, first_line in zip(levels, first_lines[:-1], strict=True):
        for line, rate in level.specials.scroll.items():
            scroll[first_line + line] = rate
        for index, trigger in enumerate(level.specials.triggers):
            if trigger.special.on == "walk":
                continue
            for line, _ in trigger.lines:
                switch[first_line + line] = index
                once[first_line + line] = not trigger.special.repeat
    return scroll, switch, once
