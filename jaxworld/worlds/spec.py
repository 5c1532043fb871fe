"""What a world file can say. Every world, built in or not, is made from one of these."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Literal, NoReturn

from pydantic import BaseModel, ConfigDict, Field

from jaxworld.core.action import WALKING_BUTTONS
from jaxworld.core.errors import JaxworldError
from jaxworld.core.protocols import MAX_RADIUS, MAX_SPEED

FORMAT_VERSION = 1
MAX_ENTITIES = 8192  # slots in one world
MAX_KINDS = 512
MAX_RULES = 128
MAX_LEVELS = 4096
MAX_POOL = 4096  # textures to draw from
MAX_TICKS = 2**24

Number = Annotated[float, Field(ge=-1e9, le=1e9)]
Amount = Annotated[float, Field(ge=0, le=1e9)]
Height = Annotated[float, Field(ge=-32768, le=32768)]
Ticks = Annotated[int, Field(ge=0, le=MAX_TICKS)]
Serial = Annotated[int, Field(ge=0, le=2**31 - 1)]  # of a generated level or texture
Expression = str | Number  # in the rule language
Tag = str | int


class Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class CellSpec(Table):
    """What one character of a text grid means."""

    solid: bool = False
    wall: str = "brick"
    floor: Height = 0
    ceiling: Height = 128
    light: float = Field(192, ge=0, le=255)
    floor_texture: str = "tiles"
    ceiling_texture: str = "plaster"  # "sky" leaves it open
    damage: Amount = 0
    tag: Tag | None = None  # marks the cell's centre
    kind: str | None = None  # stands at the cell's centre
    angle: Number = 0  # degrees, of either


class TerrainSpec(Table):
    """Exactly one of `wad`, `grid` and `generator`."""

    wad: str | None = None  # a path, or "freedoom1" or "freedoom2"
    map: str | Annotated[list[str], Field(min_length=1, max_length=MAX_LEVELS)] | None = None
    iwad: str = "freedoom2"
    monsters: bool = True  # whether the level's own monsters are placed
    grid: str | None = None
    cell: float = Field(64, ge=8, le=1024)
    legend: dict[str, CellSpec] = {}
    generator: Literal["maze"] | None = None
    size: int = Field(4, ge=2, le=64)
    levels: Annotated[list[Serial], Field(min_length=1, max_length=MAX_LEVELS)] = [0]
    textures: bool | Annotated[list[Serial | str], Field(min_length=1, max_length=MAX_POOL)] = False


class EpisodeSpec(Table):
    players: int = Field(1, ge=1, le=16)
    buttons: list[str] = list(WALKING_BUTTONS)
    timeout: Ticks = 0
    start_tick: Ticks = Field(15, le=1000)
    living_reward: Number = 0
    death_penalty: Number = 0
    skill: int = Field(3, ge=1, le=5)
    combat: bool = True  # without it, nothing acts, is hurt or is picked up


class ViewSpec(Table):
    weapon: bool = True
    crosshair: bool = False
    greyscale: bool = False


class GradientsSpec(Table):
    """None of this changes a state or an ordinary frame."""

    softness: Amount = 0
    float_textures: bool = False


class MovementSpec(Table):
    """Speeds are in units a tick, and angles in degrees."""

    thrust: Amount = 0.78125
    strafe_thrust: Amount = 0.75
    sprint: tuple[Amount, Amount] = (2, 5 / 3)
    air_control: Amount = 1 / 256
    friction: float = Field(0.90625, ge=0, le=1)
    stop_speed: Amount = 0.0625
    gravity: Amount = 1
    jump_speed: Amount = 8
    jump_delay: Ticks = 7
    step_height: Amount = 24
    eye_height: float = Field(41, gt=0, le=1024)
    bob: Amount = 0.25
    turn_speed: tuple[Amount, Amount, Amount] = (1.7578125, 3.515625, 7.03125)
    slow_turn_ticks: Ticks = 5
    pitch_range: tuple[Annotated[float, Field(ge=-80, le=0)], Annotated[float, Field(ge=0, le=80)]] = (-56, 32)


class AttackSpec(Table):
    """A blow, some bullets or a projectile. Damage is `damage` times a throw of a die with `dice` faces."""

    damage: Amount = 0
    dice: int = Field(1, ge=1, le=256)
    bullets: int = Field(0, ge=0, le=32)
    spread: float = Field(0, ge=0, le=90)  # degrees, the farthest that a bullet strays
    reach: float = Field(2048, gt=0, le=65536)
    projectile: str | None = None


class KindSpec(Table):
    inherits: str | None = None
    number: int | None = None  # the thing type that places it in a WAD
    category: str = "decoration"  # its class in the semantic channel
    radius: float = Field(20, gt=0, le=MAX_RADIUS)
    height: float = Field(16, gt=0, le=1024)
    solid: bool = False
    hangs: bool = False
    floats: bool = False
    slots: int | None = Field(None, ge=0, le=MAX_ENTITIES)  # room for this many more than are there at the start
    attributes: dict[str, Number] = {}

    shape: str = "box"
    colour: str = "white"
    clips: dict[str, str] = {}
    scale: float = Field(1, gt=0, le=64)
    blend: Literal["opaque", "half", "additive", "shadow"] = "opaque"
    bright: bool = False

    health: Amount = 0  # above 0, it can be hurt
    vulnerability: Amount = 1
    mass: float = Field(100, gt=0, le=1e9)
    pain_chance: float = Field(0, ge=0, le=1)
    drops: str | None = None
    speed: float = Field(0, ge=0, le=MAX_SPEED)  # a monster's stride, or a projectile's flight in a tick
    fast_speed: float | None = Field(None, ge=0, le=MAX_SPEED)  # on skill 5
    fast_clips: list[str] = []  # those that play twice as fast on skill 5
    rises_as: str | None = None  # what its corpse comes back as on skill 5; by default itself
    hunts: bool = False
    reaction: Ticks = 8  # strides between waking and the first shot
    melee: AttackSpec | None = None
    ranged: AttackSpec | None = None
    impact: AttackSpec | None = None  # makes it a projectile
    gives: dict[str, Amount | tuple[Amount, Amount]] = {}  # attribute = amount, or [amount, limit]
    always_taken: bool = False
    weapons: list[str] = []  # a player's; it starts with the first in hand


class WeaponSpec(Table):
    inherits: str | None = None
    slot: int = Field(1, ge=1, le=9)
    rank: int = 0  # the highest is chosen when another runs dry
    ammo: str | None = None  # the player's attribute that it spends
    ammo_use: Amount = 1
    attack: AttackSpec = AttackSpec()
    steady: bool = False  # the first shot of a burst does not stray
    clips: dict[str, str] = {}
    colour: str = "grey"  # if its clips name no sprite


class SpawnSpec(Table):
    """At the start of each episode: at a place, at a tagged place, or else at a random free spot."""

    kind: str
    count: int = Field(1, ge=0, le=MAX_ENTITIES)
    at: Annotated[list[Expression], Field(min_length=2, max_length=3)] | None = None
    tag: Tag | Annotated[list[Tag], Field(min_length=1)] | None = None
    angle: Expression | None = None  # degrees
    set: dict[str, Expression] = {}


class RuleSpec(Table):
    name: str | None = None
    each: str | list[str] | None = None  # the kinds that `self` ranges over
    other: str | list[str] | None = None  # the kinds that `other` ranges over
    when: str = "true"
    once: bool = False
    after: Expression | None = None  # ticks between the condition and the effects
    then: str | list[str]


class WorldSpec(Table):
    version: int = Field(FORMAT_VERSION, ge=1)
    extends: str | None = None
    description: str = ""
    ignore_scripts: bool = Field(False, exclude=True)  # it changes no behaviour, so no fingerprint holds it
    terrain: TerrainSpec = TerrainSpec()
    episode: EpisodeSpec = EpisodeSpec()
    view: ViewSpec = ViewSpec()
    gradients: GradientsSpec = GradientsSpec()
    movement: MovementSpec = MovementSpec()
    params: dict[str, Number] = {}
    variables: dict[str, Number] = {}
    kinds: dict[str, KindSpec] = Field({}, max_length=MAX_KINDS)
    weapons: dict[str, WeaponSpec] = Field({}, max_length=32)
    spawns: list[SpawnSpec] = Field([], max_length=MAX_RULES)
    rules: list[RuleSpec] = Field([], max_length=MAX_RULES)


Key = tuple[str | int, ...]  # such as ("kinds", "imp", "radius") or ("rules", 2, "then", 0)


@dataclass(frozen=True)
class Source:
    """A checked spec, and where each part of it was written."""

    name: str
    spec: WorldSpec
    where: Callable[[Key], str]  # "game.toml, line 12", for the key or else the nearest table that holds it
    scripts: Literal["refuse", "warn", "ignore"] = "ignore"  # what to do if the map has compiled scripts

    def refuse(self, key: Key, cause: str) -> NoReturn:
        raise JaxworldError(f"{self.where(key)}: {cause}")
