"""What a world file can say. Every world, built in or not, is made from one of these."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Annotated, Any, Literal, NoReturn, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from jaxworld.core.action import WALKING_BUTTONS
from jaxworld.core.protocols import MAX_RADIUS, MAX_SPEED
from jaxworld.errors import JaxworldError, JaxworldValueError

FORMAT_VERSION = 1
MAX_ENTITIES = 8192  # slots in one world
MAX_KINDS = 512
MAX_PLAYERS = 16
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


Measure = Literal[
    "start", "zero", "floor", "ceiling", "lowest_floor", "highest_floor", "next_floor_up", "next_floor_down",
    "lowest_ceiling", "highest_ceiling",
]  # fmt: skip
Biome = Literal["plains", "forest", "desert", "badlands", "tundra", "mountains"]


class SpecialSpec(Table):
    """Something that can be set off: what does that, and what it then moves, or does to whoever set it off."""

    inherits: str | None = None
    number: int | None = Field(None, ge=1)  # the line type that places it in a WAD with Doom's numbering
    on: Literal["use", "walk", "shoot", "enter", "rule"] = "use"
    by: Literal["players", "monsters", "all"] = "players"
    repeat: bool = True
    lock: list[str] = []  # a player needs one of these attributes above 0

    moves: Literal["floor", "ceiling", "light"] | None = None
    to: Measure | Literal["brightest", "darkest"] = "start"
    offset: Height = 0
    direction: Literal["up", "down"] | None = None
    speed: float = Field(1, gt=0, le=1024)
    wait: Ticks | None = None  # before it goes back; without, it stays
    back: Measure = "start"
    back_speed: float | None = Field(None, gt=0, le=1024)
    cycles: bool = False
    bounces: bool = False  # turns back at a body
    toggles: bool = False  # a player can turn it back
    crush: Amount = 0
    slows: bool = False  # while it crushes
    stairs: bool = False
    stops: bool = False
    resurface: Literal["like_front", "like_neighbour"] | None = None

    teleport: bool = False
    exit: bool = False
    secret: bool = False

    @model_validator(mode="after")
    def _measures_what_it_moves(self) -> Self:
        lights = ("start", "zero", "brightest", "darkest")
        if self.moves and (self.to not in lights if self.moves == "light" else self.to in lights[2:]):
            raise ValueError(f"a {self.moves} cannot move to {self.to!r}")
        return self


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
    special: str | None = None  # set off at the border of each patch of these cells
    target: Tag | None = None  # the cells that it acts on or teleports to; by default that patch
    light_pattern: Literal["steady", "flicker", "strobe", "slow_strobe", "beat", "slow_beat", "glow", "fire"] = "steady"
    scroll: float = Field(0, ge=-64, le=64)  # texels a tick by which its walls move to the left


class TerrainSpec(Table):
    """Exactly one of `wad`, `grid`, `generator` and `vox`."""

    wad: str | None = None  # a path, or "freedoom1" or "freedoom2"
    map: str | Annotated[list[str], Field(min_length=1, max_length=MAX_LEVELS)] | None = None
    iwad: str = "freedoom2"
    monsters: bool = True  # whether the level's own monsters are placed
    grid: str | None = None
    cell: float = Field(64, ge=8, le=1024)
    legend: dict[str, CellSpec] = {}
    generator: Literal["maze", "blocks"] | None = None
    size: int | None = Field(None, ge=2, le=512)  # a maze's rooms or a landscape's blocks along each side
    biomes: Annotated[list[Biome], Field(min_length=1)] | None = None
    vox: str | None = None  # a path
    voxels: bool | Annotated[float, Field(ge=2, le=256)] = False  # turns sectors into voxels; a number is their size
    edit_chunks: int = Field(0, ge=0, le=32767)  # above 0, voxels can be dug and placed
    capped: bool = False  # an edit past those chunks is dropped on purpose
    unexplored: bool = False  # only the voxels in the first view are known
    specials: bool = True  # without them, nothing in the terrain moves or changes
    animations: list[Annotated[list[str], Field(min_length=2, max_length=8)]] = Field([], max_length=256)
    levels: Annotated[list[Serial], Field(min_length=1, max_length=MAX_LEVELS)] = [0]
    textures: bool | Annotated[list[Serial | str], Field(min_length=1, max_length=MAX_POOL)] = False

    @property
    def is_still(self) -> bool:
        """Whether its specials do nothing, as in voxels they never do."""
        return not self.specials or bool(self.voxels)


class EpisodeSpec(Table):
    players: int = Field(1, ge=1, le=MAX_PLAYERS)
    bots: int = Field(0, ge=0, le=15)
    seats: int = Field(1, ge=1, le=16)  # more bots make players and bots up to this many
    respawn: Annotated[int, Field(ge=1, le=MAX_TICKS)] | None = None  # ticks for which a dead player lies
    buttons: list[str] = list(WALKING_BUTTONS)
    timeout: Ticks = 0
    start_tick: Ticks = Field(15, le=1000)
    living_reward: Number = 0
    death_penalty: Number = 0
    exit_reward: Number = 0
    skill: int = Field(3, ge=1, le=5)
    slots: int | None = Field(None, ge=1, le=MAX_ENTITIES)  # for each kind that rules spawn, and each delayed rule
    combat: bool = True  # without it, nothing acts or is hurt, and only keys are picked up

    @property
    def taken_seats(self) -> int:
        return max(self.players + self.bots, self.seats)


class ViewSpec(Table):
    weapon: bool = True
    crosshair: bool = False
    greyscale: bool = False
    status_bar: bool = False
    distance: float | None = Field(None, ge=64, le=32768)  # to which voxels are drawn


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
    pitch_range: tuple[Annotated[float, Field(ge=-90, le=0)], Annotated[float, Field(ge=0, le=90)]] = (-56, 32)
    sneaks: bool = False  # a crouching player does not walk off a ledge
    dig_reach: float = Field(144, gt=0, le=4096)
    dig_delay: Ticks = 7


class AttackSpec(Table):
    """A blow, some bullets or a projectile. Damage is `damage` times a throw of a die with `dice` faces."""

    damage: Amount = 0
    dice: int = Field(1, ge=1, le=256)
    bullets: int = Field(0, ge=0, le=64)
    spread: float = Field(0, ge=0, le=90)  # degrees, the farthest that a bullet strays
    reach: float = Field(2048, gt=0, le=65536)
    climb: float = Field(0, ge=0, le=45)  # the same as `spread`, up and down
    projectile: str | None = None
    # For each attack of a clip in turn, each projectile's degrees from the aim.
    volleys: list[Annotated[list[Number], Field(min_length=1, max_length=8)]] = Field([], max_length=8)
    blast: float = Field(0, ge=0, le=4096)
    charge: float = Field(0, ge=0, le=MAX_SPEED)  # the speed at which it flies at its target itself
    summons: str | None = None
    count: int = Field(1, ge=1, le=8)  # of what a burst summons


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
    capped: bool = False  # a spawn past that room is dropped on purpose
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
    boldness: float = Field(1, gt=0, le=256)  # divides the distance that puts it off shooting
    reluctance: float = Field(0.78125, ge=0, le=1)  # the greatest chance that a distance does
    persistence: float = Field(0.15625, ge=0, le=1)  # the chance of firing again at a target out of sight
    shoots_within: tuple[Amount, Amount] = (0, 65536)
    heals: bool = False
    revives: bool = True  # a healer can raise it, if it hunts and leaves a corpse
    blast_proof: bool = False
    burst: AttackSpec | None = None  # at the attack cue of its death clip
    impact: AttackSpec | None = None  # makes it a projectile
    homing: float = Field(0, ge=0, le=180)  # degrees that a projectile can turn every fourth tick
    homing_chance: float = Field(1, ge=0, le=1)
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
    boost: str | None = None  # while this attribute is above 0, its bullets do ten times the damage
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
    slots: int | None = Field(None, ge=1, le=MAX_ENTITIES)  # room for the matches that wait
    capped: bool = False  # further ones are dropped on purpose
    then: str | list[str]


class StageSpec(Table):
    model: str  # a shipped name, or the path of a checkpoint
    after: str | None = None  # the stage that it is added after; without, it replaces the one of its name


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
    specials: dict[str, SpecialSpec] = Field({}, max_length=MAX_KINDS)
    spawns: list[SpawnSpec] = Field([], max_length=MAX_RULES)
    rules: list[RuleSpec] = Field([], max_length=MAX_RULES)
    # False removes a stage, and true keeps the written one. The fingerprint takes the models' weights, not this.
    stages: dict[str, bool | str | StageSpec] = Field({}, max_length=MAX_RULES, exclude=True)


Key = tuple[str | int, ...]  # such as ("kinds", "imp", "radius") or ("rules", 2, "then", 0)


@dataclass(frozen=True)
class Source:
    """A checked spec, and where each part of it was written."""

    name: str
    spec: WorldSpec
    where: Callable[[Key], str]  # "game.toml, line 12", for the key or else the nearest table that holds it
    omissions: tuple[str, ...] = ()  # what its .cfg sets that changes play and is not simulated
    options: dict[str, Any] = dataclasses.field(default_factory=dict)  # that `jw.make` was given, as plain values

    def refuse(self, key: Key, cause: str) -> NoReturn:
        raise JaxworldValueError(f"{self.where(key)}: {cause}")

    @contextlib.contextmanager
    def blaming(self, key: Key) -> Iterator[None]:
        """Puts the key's place before what is refused inside."""
        try:
            yield
        except JaxworldError as error:
            raise JaxworldValueError(f"{self.where(key)}: {error}") from None
