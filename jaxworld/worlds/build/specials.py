"""Packs the levels' triggers into the tables of the terrain, the renderer and the stages that work them."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import numpy as np
from jaxtyping import Float

from jaxworld.core.kinds import Kinds, Pool
from jaxworld.ops.trees import from_numpy, padded_rows
from jaxworld.render.sectors.animation import PATTERNS, Changes, Lamps
from jaxworld.stages.level.movers import CEILING, FLOOR, LIGHT, STAGE, Machinery, Movers, Orders, Reference, Trait
from jaxworld.stages.level.teleports_and_exits import Transits
from jaxworld.stages.level.triggers import Footprints, Triggers, Tripwires
from jaxworld.terrain.sectors.layout import NO_SECTOR, Layout
from jaxworld.terrain.sectors.mesh import Mesh, locate
from jaxworld.terrain.sectors.plan import Plan
from jaxworld.terrain.sectors.terrain import Moving
from jaxworld.worlds.build.stages import Staging
from jaxworld.worlds.level import Level, Spot, Trigger
from jaxworld.worlds.spec import Source, SpecialSpec

MAX_KEYS = 30
_PLANES = {"floor": FLOOR, "ceiling": CEILING, "light": LIGHT}
_DIRECTIONS = {"up": 1.0, "down": -1.0, None: 0.0}
_AT_ONCE = 1e6  # a light's speed
_NO_ORDER = (0, 0, 0, 0.0, 0, 0.0, 0.0, 0.0, 0, 0.0, 0)


class Circuit:
    """One level's movers and orders. Sectors have the layout's numbers."""

    def __init__(self, level: Level, mesh: Mesh) -> None:
        self.layout, self.triggers = cast(Layout, level.layout), level.wiring.triggers
        self.movers: dict[tuple[int, int], int] = {}  # from 1, by sector and plane
        self.models: dict[int, int] = {}  # by sector, the one whose floor it takes after
        self.orders: list[tuple[Any, ...]] = []
        self.neighbours: dict[int, dict[int, None]] = defaultdict(dict)  # in the order of the lines
        self._beyond: dict[int, list[int]] = defaultdict(list)  # only across lines that face the sector
        for front, back in self.layout.lines.sector.tolist() if self.triggers or level.wiring.lights else ():
            if NO_SECTOR not in (front, back) and front != back:
                self.neighbours[front][back] = self.neighbours[back][front] = None
                self._beyond[front].append(back)
        for index, trigger in enumerate(self.triggers):
            for sector in trigger.targets if trigger.special.moves else ():
                self._order(index, trigger, sector)
        self.destinations = [_destination(trigger, mesh) for trigger in self.triggers]

    def lights_round(self, sector: int) -> Float[np.ndarray, " n"]:
        """Its own first."""
        return self.layout.sectors.light[[sector, *self.neighbours[sector]]]

    def _order(self, index: int, trigger: Trigger, sector: int) -> None:
        special, floors = trigger.special, self.layout.sectors.floor
        to, offset, steps = special.to, special.offset, [sector]
        if special.moves == "light" and to != "start":
            lights = self.lights_round(sector)
            wanted = {"brightest": lights[1:].max(initial=0), "darkest": lights.min()}.get(to, 0)
            to, offset = "zero", np.clip(wanted + offset, 0, 255) - lights[0]
        while special.stairs and (step := self._next_step(steps)) is not None:
            steps.append(step)
        for count, step in enumerate(steps, 1):
            mover = self.movers.setdefault((step, _PLANES[str(special.moves)]), len(self.movers) + 1)
            rise = floors[sector] + count * offset - floors[step] if special.stairs else offset
            self.orders.append((index, mover, Reference[to.upper()], rise, *_manner(special)))
        if special.resurface == "like_front" and trigger.front != NO_SECTOR:
            self.models[sector] = trigger.front
        elif special.resurface and self.neighbours[sector]:
            self.models[sector] = min(self.neighbours[sector], key=floors.__getitem__)

    def _next_step(self, steps: list[int]) -> int | None:
        flats = self.layout.sectors.texture[:, 0]
        return next(
            (one for one in self._beyond[steps[-1]] if flats[one] == flats[steps[0]] and one not in steps), None
        )

    def box(self, sector: int) -> list[float]:
        corners = self.layout.lines.ends[(self.layout.lines.sector == sector).any(axis=1)].reshape(-1, 2)
        return [*corners.min(axis=0), *corners.max(axis=0)] if len(corners) else [0.0] * 4


def _manner(special: SpecialSpec) -> tuple[Any, ...]:
    """The fields of an order from `back` on."""
    traits: int = sum(
        Trait[name.upper()] for name in ("cycles", "bounces", "toggles", "slows", "stops") if getattr(special, name)
    )
    traits |= {"like_front": Trait.RESURFACES_FIRST, "like_neighbour": Trait.RESURFACES_LAST, None: 0}[
        special.resurface
    ]
    speed = _AT_ONCE if special.moves == "light" else special.speed
    wait = -1 if special.wait is None else special.wait
    back = Reference[special.back.upper()]
    return back, _DIRECTIONS[special.direction], speed, special.back_speed or speed, wait, special.crush, traits


def _destination(trigger: Trigger, mesh: Mesh) -> Spot | None:
    if not trigger.destinations:
        return None
    cells = locate(mesh, np.array([spot[:2] for spot in trigger.destinations]))
    sectors = np.where(cells >= 0, mesh.sector[cells], NO_SECTOR).tolist()
    wanted = trigger.targets or [sector for sector in sectors if sector != NO_SECTOR]
    return next((trigger.destinations[sectors.index(sector)] for sector in wanted if sector in sectors), None)


class Wired(NamedTuple):
    circuits: list[Circuit]
    moving: Moving | None
    lamps: Lamps | None
    changes: Changes


def wire_levels(plan: Plan, levels: Sequence[Level], damage: Float[np.ndarray, " sectors"]) -> Wired:
    """`damage` leaves out the void."""
    circuits = [Circuit(level, mesh) for level, mesh in zip(levels, plan.meshes, strict=True)]
    count, lines = plan.first_sector[-1], np.cumsum([0, *(len(layout.lines.stops) for layout in plan.layouts)])
    mover, model = np.zeros((count, 3), int), np.arange(count)
    pattern, depth = np.zeros(count, int), np.zeros(count)
    scroll, switch, once = np.zeros(lines[-1]), np.full(lines[-1], -1), np.zeros(lines[-1], bool)
    for level, circuit, first, first_line in zip(levels, circuits, plan.first_sector, lines, strict=False):
        for (sector, plane), number in circuit.movers.items():
            mover[first + sector, plane] = number
        for sector, other in circuit.models.items():
            model[first + sector] = first + other
        for sector, name in level.wiring.lights.items():
            lights = circuit.lights_round(sector)
            pattern[first + sector] = PATTERNS.index(name)
            depth[first + sector] = lights[0] - lights.min() or lights[0] * (name not in ("flicker", "glow", "fire"))
        for line, rate in level.wiring.scroll.items():
            scroll[first_line + line] = rate
        for index, trigger in enumerate(circuit.triggers):
            for line, _ in trigger.lines if trigger.special.on != "walk" else ():
                switch[first_line + line], once[first_line + line] = index, not trigger.special.repeat

    moving = lamps = None
    if triggers := max(len(circuit.triggers) for circuit in circuits):
        movers = 1 + max(len(circuit.movers) for circuit in circuits)
        moving = from_numpy(Moving)(mover[:, :LIGHT].ravel(), np.append(0.0, damage)[model], movers, triggers)
    if (lit := (pattern > 0) | (mover[:, LIGHT] > 0)).any():
        lamps = from_numpy(Lamps)(pattern, depth, mover[:, LIGHT] if mover[:, LIGHT].any() else None)
    return Wired(circuits, moving, lamps, Changes(lit, model, mover[:, FLOOR], scroll, switch, once))


def keys_of(levels: Sequence[Level]) -> tuple[str, ...]:
    """The attributes that open locks."""
    return tuple(sorted({key for level in levels for one in level.wiring.triggers for key in one.special.lock}))


def add_triggers(
    staging: Staging, source: Source, plan: Plan, circuits: Sequence[Circuit], keys: tuple[str, ...]
) -> None:
    """What finds out which triggers are set off. It comes after whatever moves bodies."""
    if len(keys) > MAX_KEYS:
        source.refuse(("specials",), f"the locks name {len(keys)} attributes; the limit is {MAX_KEYS}")
    kinds: Kinds = staging.kinds
    wires = [
        [
            (circuit.layout.lines.ends[line][:: -1 if flipped else 1].ravel(), trigger.causes, index)
            for index, trigger in enumerate(circuit.triggers)
            for line, flipped in trigger.lines
        ]
        for circuit in circuits
    ]
    lines = _columns(wires, (np.zeros(4), 0, 0))
    rows = [
        [
            (
                sum(1 << keys.index(key) for key in set(one.special.lock)),
                not one.special.repeat,
                -1 if one.entered == NO_SECTOR else first + one.entered,
            )
            for one in circuit.triggers
        ]
        for circuit, first in zip(circuits, plan.first_sector, strict=False)
    ]
    lock, once, sector = _columns(rows, (0, False, -1))
    staging.stages = {"footprints": Footprints()} | staging.stages
    staging.stages["triggers"] = from_numpy(Triggers)(
        lines=from_numpy(Tripwires)(*lines),
        lock=lock,
        once=once,
        sector=sector if (sector >= 0).any() else None,
        bosses=_by_kind(circuits, kinds, "boss"),
        victims=_by_kind(circuits, kinds, "victim"),
        keys=keys,
        causes=int(np.bitwise_or.reduce(lines[1], axis=None)),
        slots=kinds.pool_ends[Pool.PLAYERS],
    )
    staging.need(Pool.PLAYERS, "use_held", *keys)
    staging.need(
        Pool.PLAYERS, *["secrets"] * any(one.special.secret for circuit in circuits for one in circuit.triggers)
    )
    staging.report(Pool.ACTORS, origin_x="float", origin_y="float")
    staging.events["triggered"] = (lock.shape[1], "int32")


def add_works(staging: Staging, source: Source, plan: Plan, circuits: Sequence[Circuit]) -> None:
    """What triggers do. It comes after the rules, which can set them off too."""
    rows = [
        [
            (spot[:3] if spot else (0, 0, 0), spot is not None, one.special.exit, one.special.secret)
            for one, spot in zip(circuit.triggers, circuit.destinations, strict=True)
        ]
        for circuit in circuits
    ]
    destination, teleports, exits, secret = _columns(rows, ((0.0, 0.0, 0.0), False, False, False))
    if (teleports | exits | secret).any():
        reward, actors = np.float64(source.spec.episode.exit_reward), staging.kinds.pool_ends[Pool.ACTORS]
        staging.stages["transits"] = from_numpy(Transits)(
            destination if teleports.any() else None, teleports, exits, secret, reward, actors
        )
    if not any(circuit.orders for circuit in circuits):
        return
    widest = max(1, *(len(circuit.neighbours[sector]) for circuit in circuits for sector, _ in circuit.movers))
    nothing = (LIGHT, 0, [0.0] * 4, [0] * widest)
    movers = [
        [nothing]
        + [
            (
                plane,
                first + sector,
                circuit.box(sector),
                [*(first + one for one in circuit.neighbours[sector]), *nothing[3]][:widest],
            )
            for sector, plane in circuit.movers
        ]
        for circuit, first in zip(circuits, plan.first_sector, strict=False)
    ]
    orders = _columns([circuit.orders for circuit in circuits], _NO_ORDER)
    staging.stages[STAGE] = Machinery(from_numpy(Movers)(*_columns(movers, nothing)), from_numpy(Orders)(*orders))


def _columns(rows: Sequence[Sequence[tuple[Any, ...]]], filler: tuple[Any, ...]) -> list[np.ndarray]:
    """Each level's tuples, as one table for each of their fields."""
    return [padded_rows([[row[at] for row in level] for level in rows], value) for at, value in enumerate(filler)]


def _by_kind(circuits: Sequence[Circuit], kinds: Kinds, field: str) -> np.ndarray | None:
    """For each level, the kind and the number of each trigger that names a kind in that field."""
    named = [[getattr(trigger, field) for trigger in circuit.triggers] for circuit in circuits]
    rows = [[(kinds.index(name), index) for index, name in enumerate(row) if name in kinds.names] for row in named]
    return padded_rows(rows, (-1, 0)) if any(rows) else None
