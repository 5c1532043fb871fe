"""The schema of a world file. Every world, whatever its source, is built from a `WorldSpec`.

Each class is a table, and each field is a key that users type and that fingerprints hash. Lengths are in Doom's units,
times in ticks, speeds in units per tick and angles in degrees.
"""

import contextlib
import dataclasses
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal, NoReturn, Self

from pydantic import Field, model_validator

from jaxworld.config.messages import describe_wrong_value, format_key, format_value
from jaxworld.config.tables import KeyPath, Normaliser, Table
from jaxworld.config.validation import PlaceFinder, validate_fields
from jaxworld.core.action import BUTTONS, WALKING_BUTTONS
from jaxworld.core.protocols import MAX_RADIUS, MAX_SPEED
from jaxworld.errors import JaxworldError, JaxworldValueError, match_name

FORMAT_VERSION = 1
MAX_ENTITIES = 8192  # slots in one world
MAX_KINDS = 512
MAX_PLAYERS = 16
MAX_RULES = 128
MAX_LEVELS = 4096  # that each have a mesh or a volume of their own
MAX_GENERATED_LEVELS = 500_000  # mazes or grids that share one mesh
MAX_WADS = 128
MAX_TEXTURE_POOL = 4096  # textures that a reset draws from
MAX_TICKS = 2**24

# Other libraries' words for our keys and options. `Table.synonyms` explains the format.
ACTION_REPEAT_SYNONYMS = ("frame_skip", "frameskip", "action_repeat")
_ACTION_REPEAT_ADVICE = dict.fromkeys(
    ACTION_REPEAT_SYNONYMS, "Here it is called `repeat`, and is an argument of `jw.Env` and `jw.rollout`."
)
_RESOLUTION_SYNONYMS = ("screen_resolution", "screen_size", "image_size")
_TIMEOUT_SYNONYMS = ("max_episode_steps", "episode_timeout", "episode_length", "time_limit")
_TERRAIN_SYNONYMS = {
    "num_levels": "levels",
    "grids": "grid",
    "keys": "doors",
    "doom_map": "map",
    "doom_game_path": "iwad",
    "randomize_textures": "textures",
}
_EPISODE_SYNONYMS = {
    "difficulty": "skill",
    "doom_skill": "skill",
    "num_players": "players",
    "num_agents": "players",
    "num_bots": "bots",
}
_VIEW_SYNONYMS = {
    "grayscale": "greyscale",
    "grayscale_obs": "greyscale",
    "render_weapon": "weapon",
    "render_crosshair": "crosshair",
    "render_hud": "status_bar",
    "hud": "status_bar",
}
OPTION_SYNONYMS = {  # for the options of `jw.make`
    **_TERRAIN_SYNONYMS,
    **dict.fromkeys(("generator", "level_generator"), "grid"),
    **_EPISODE_SYNONYMS,
    **_VIEW_SYNONYMS,
    **_ACTION_REPEAT_ADVICE,
    **dict.fromkeys(_RESOLUTION_SYNONYMS, "resolution"),
    **dict.fromkeys(
        _TIMEOUT_SYNONYMS, "Here it is called `timeout`, counts ticks, and is in a world file's [episode]."
    ),
}


def _lower_case(value: Any, key: KeyPath) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _match_button(value: Any, key: KeyPath) -> Any:
    return match_name(value, BUTTONS, "button") if isinstance(value, str) else value


def _check_identifier(name: Any, key: KeyPath) -> Any:
    if not re.fullmatch(r"[a-z_][a-z0-9_]*", str(name)):
        raise JaxworldValueError(
            f"{format_value(name)} cannot be a name in {format_key(key[:-1])}: use the letters a to z, digits and "
            "underscores, and do not begin with a digit"
        )
    return name


def _expand_levels(value: Any, key: KeyPath) -> Any:
    """Turns `levels = 3` into [0, 1, 2], and `levels = { start = 5, stop = 7 }` into [5, 6]."""
    if isinstance(value, list | tuple):
        return value
    if isinstance(value, dict):
        bounds: dict[str, Any] = {"start": 0, "stop": None, "step": 1} | value
        if len(bounds) != 3 or any(type(bound) is not int for bound in bounds.values()) or bounds["step"] < 1:
            raise JaxworldValueError("a range of `levels` has the whole numbers `start`, `stop` and, above 0, `step`")
        return list(range(bounds["start"], bounds["stop"], bounds["step"])[: MAX_GENERATED_LEVELS + 1])
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    if is_number and 1 <= value <= MAX_GENERATED_LEVELS and value % 1 == 0:
        return list(range(int(value)))
    count_or_list = Annotated[int, Field(ge=1, le=MAX_GENERATED_LEVELS)] | list[int]
    raise JaxworldValueError(describe_wrong_value(value, count_or_list, key))


Number = Annotated[float, Field(ge=-1e9, le=1e9)]
NonNegative = Annotated[float, Field(ge=0, le=1e9)]
Height = Annotated[float, Field(ge=-32768, le=32768)]
Ticks = Annotated[int, Field(ge=0, le=MAX_TICKS)]
Seed = Annotated[int, Field(ge=0, le=2**31 - 1)]  # the number of a generated level or texture
Levels = Annotated[list[Seed], Field(min_length=1, max_length=MAX_GENERATED_LEVELS), Normaliser(_expand_levels)]
Name = Annotated[str, Normaliser(_lower_case)]  # refers to a kind, a texture or the like, in any letter case
Identifier = Annotated[str, Normaliser(_check_identifier)]  # a name that a file defines, and that rules can use
Button = Annotated[str, Normaliser(_match_button)]
Expression = str | Number  # in the rule language
Tag = Name | int
Biome = Literal["plains", "forest", "desert", "badlands", "tundra", "mountains"]
# A height that a special moves to: one of its own sector's, or the lowest, highest or next among the neighbours'
HeightReference = Literal[
    "start", "zero", "floor", "ceiling", "lowest_floor", "highest_floor", "next_floor_up", "next_floor_down",
    "lowest_ceiling", "highest_ceiling",
]  # fmt: skip


class SpecialSpec(Table):
    """[specials.NAME]: a door, lift, teleport, exit or the like. It says what triggers it, and what it then does."""

    inherits: Name | None = None
    number: int | None = Field(None, ge=1)  # the line type that places it in a WAD with Doom's numbering
    on: Literal["use", "walk", "shoot", "enter", "rule"] = "use"
    by: Literal["players", "monsters", "all"] = "players"
    repeat: bool = True
    lock: list[Name] = Field([])  # a player needs one of these attributes above 0

    moves: Literal["floor", "ceiling", "light"] | None = None
    to: HeightReference | Literal["brightest", "darkest"] = "start"
    offset: Height = 0  # added to `to`
    direction: Literal["up", "down"] | None = None  # it jumps to a goal that lies the other way
    speed: float = Field(1, gt=0, le=1024)
    wait: Ticks | None = None  # before it returns to `back`; with None, it stays
    back: HeightReference = "start"
    back_speed: float | None = Field(None, gt=0, le=1024)
    cycles: bool = False  # after returning, it waits and starts again
    bounces: bool = False  # it reverses when a body is in the way
    toggles: bool = False  # triggering it again reverses it
    crush: NonNegative = 0  # the damage to a body in the way
    slows: bool = False  # while it crushes
    stairs: bool = False  # each next sector with the same floor texture rises by one more `offset`
    stops: bool = False  # it halts what is moving
    resurface: Literal["like_front", "like_neighbour"] | None = None  # whose floor texture and damage it takes

    teleport: bool = False
    exit: bool = False
    secret: bool = False

    @model_validator(mode="after")
    def _check_goal(self) -> Self:
        light_only = ("brightest", "darkest")
        if self.moves == "light":
            is_valid = self.to in ("start", "zero", *light_only)
        else:
            is_valid = self.moves is None or self.to not in light_only
        if not is_valid:
            raise ValueError(f"a {self.moves} cannot move to {self.to!r}")
        return self


class CellSpec(Table):
    """An entry of [terrain.legend]: what one character of a text grid means."""

    solid: bool = False
    wall: Name = "brick"
    floor: Height = 0
    ceiling: Height = 128
    light: float = Field(192, ge=0, le=255)
    floor_texture: Name = "tiles"
    ceiling_texture: Name = "plaster"  # "sky" leaves it open
    damage: NonNegative = 0
    tag: Tag | None = None  # marks the cell's centre
    kind: Name | None = None  # of an entity that stands at the cell's centre
    angle: Number = 0  # the facing of the mark or the entity
    special: Name | None = None  # triggered at the border of each connected patch of these cells
    target: Tag | None = None  # the cells that the special moves or teleports to; by default that patch
    light_pattern: Literal["steady", "flicker", "strobe", "slow_strobe", "beat", "slow_beat", "glow", "fire"] = "steady"
    scroll: float = Field(0, ge=-64, le=64)  # texels per tick by which its walls scroll to the left


class TerrainSpec(Table):
    """[terrain]: the levels' geometry. It needs exactly one of `wad`, `grid`, `generator` and `vox`."""

    # A path, or "freedoom1" or "freedoom2". Several give a level each.
    wad: str | Annotated[list[str], Field(min_length=1, max_length=MAX_WADS)] | None = None
    map: str | Annotated[list[str], Field(min_length=1, max_length=MAX_LEVELS)] | None = None
    iwad: str = "freedoom2"
    monsters: bool = True  # whether the level's own monsters are placed
    # One level, a list of them, or a table of them by number
    grid: str | Annotated[list[str], Field(min_length=1)] | Annotated[dict[str, str], Field(min_length=1)] | None = None
    cell: float = Field(64, ge=8, le=1024)  # the side of a grid's cell
    legend: dict[str, CellSpec] = Field({})
    generator: Literal["maze", "blocks"] | None = None
    size: int | None = Field(None, ge=2, le=512)  # a maze's rooms or a landscape's blocks along each side
    doors: int = Field(0, ge=0, le=3)  # in each maze, locked, and each with its key
    biomes: Annotated[list[Biome], Field(min_length=1)] | None = None
    vox: str | None = None  # a path
    voxels: bool | Annotated[float, Field(ge=2, le=256)] = False  # turns sectors into voxels; a number is their size
    edit_chunks: int = Field(0, ge=0, le=32767)  # the capacity for edited chunks; above 0, voxels can be dug and placed
    capped: bool = False  # an edit past that capacity is dropped without an error
    unexplored: bool = False  # only the voxels in the first view are known
    specials: bool = True  # without them, nothing in the terrain moves or changes
    animations: list[Annotated[list[str], Field(min_length=2, max_length=8)]] = Field([], max_length=256)
    levels: Levels = Field([0])
    textures: bool | Annotated[list[Seed | Name], Field(min_length=1, max_length=MAX_TEXTURE_POOL)] = False

    synonyms: ClassVar[dict[str, str]] = {**_TERRAIN_SYNONYMS, "doom_scenario_path": "wad", "cell_size": "cell"}

    @property
    def wads(self) -> list[str]:
        """The value of `wad` as a list, which is empty for another type of terrain."""
        return [self.wad] if isinstance(self.wad, str) else self.wad or []

    @property
    def is_static(self) -> bool:
        """Whether specials are off. They never work in a map that is turned into voxels."""
        return not self.specials or bool(self.voxels)


class EpisodeSpec(Table):
    """[episode]: who plays, with which buttons, for how long and for what reward."""

    players: int = Field(1, ge=1, le=MAX_PLAYERS)
    bots: int = Field(0, ge=0, le=15)
    seats: int = Field(1, ge=1, le=16)  # bots are added until there are this many players and bots
    respawn: Annotated[int, Field(ge=1, le=MAX_TICKS)] | None = None  # ticks before a dead player returns
    buttons: list[Button] = Field(list(WALKING_BUTTONS))
    timeout: Ticks = 0  # 0 for none
    start_tick: Ticks = Field(15, le=1000)  # ViZDoom's `episode_start_time`
    living_reward: Number = 0
    death_penalty: Number = 0
    exit_reward: Number = 0
    # For each point by which a player's count, health or armour rises
    kill_reward: Number = 0
    item_reward: Number = 0
    secret_reward: Number = 0
    frag_reward: Number = 0
    hit_reward: Number = 0
    hit_taken_penalty: Number = 0
    damage_made_reward: Number = 0
    damage_taken_penalty: Number = 0
    health_reward: Number = 0
    armour_reward: Number = 0
    infinite_ammo: bool = False
    autoaim: bool = True  # a player's shots are aimed up or down at a target that is nearly straight ahead
    skill: int = Field(3, ge=1, le=5)
    slots: int | None = Field(None, ge=1, le=MAX_ENTITIES)  # for each kind that rules spawn, and each delayed rule
    combat: bool = True  # without it, nothing acts or is hurt, and only keys are picked up

    synonyms: ClassVar[dict[str, str]] = {
        **_EPISODE_SYNONYMS,
        **_ACTION_REPEAT_ADVICE,
        **dict.fromkeys(_TIMEOUT_SYNONYMS, "timeout"),
        **dict.fromkeys(("available_buttons", "actions", "action_space"), "buttons"),
        "episode_start_time": "start_tick",
        "map_exit_reward": "exit_reward",
        "armor_reward": "armour_reward",
        "hit_taken_reward": "hit_taken_penalty",
        "damage_taken_reward": "damage_taken_penalty",
        "step_reward": "living_reward",
    }

    @property
    def total_players(self) -> int:
        """The number of players and bots together."""
        return max(self.players + self.bots, self.seats)


class ViewSpec(Table):
    """[view]: what a frame shows."""

    weapon: bool = True
    crosshair: bool = False
    greyscale: bool = False
    status_bar: bool = False
    # These two are drawn only in a world with ACS scripts.
    splashes: bool = True  # blood and puffs of smoke where bullets hit
    flashes: bool = True  # the screen turns red with damage, and gold with a pickup
    aspect_ratio: float = Field(4 / 3, ge=1.33, le=4)  # of the screen; a wider one shows more to the sides
    # The height and width of ViZDoom's screen. A smaller frame samples the crosshair and status bar from it.
    screen: list[Annotated[int, Field(ge=1, le=4096)]] | None = Field(None, min_length=2, max_length=2)
    distance: float | None = Field(None, ge=64, le=32768)  # up to which voxels are drawn

    synonyms: ClassVar[dict[str, str]] = {
        **_VIEW_SYNONYMS,
        **dict.fromkeys(
            ("resolution", *_RESOLUTION_SYNONYMS), "It is no key of a file: pass `resolution` to `jw.make`."
        ),
        **dict.fromkeys(("render_distance", "draw_distance"), "distance"),
    }


class GradientsSpec(Table):
    """[gradients]: what is differentiable. Neither key changes a state or an ordinary frame."""

    softness: NonNegative = 0  # the width of surrogate gradients
    float_textures: bool = False  # whether the pictures' colours are in `world.params`


class MovementSpec(Table):
    """[movement]: how players move. The defaults are Doom's."""

    thrust: NonNegative = 0.78125  # speed gained in a tick of walking forwards
    strafe_thrust: NonNegative = 0.75
    sprint: tuple[NonNegative, NonNegative] = (2, 5 / 3)  # multiplies those two
    air_control: NonNegative = 1 / 256  # the share of the thrust that works in the air
    friction: float = Field(0.90625, ge=0, le=1)  # the share of the speed that is left after a tick on the ground
    stop_speed: NonNegative = 0.0625  # below it, a body that is not pushed stops
    gravity: NonNegative = 1
    jump_speed: NonNegative = 8
    jump_delay: Ticks = 7  # from a landing to the next jump
    step_height: NonNegative = 24
    eye_height: float = Field(41, gt=0, le=1024)
    bob: NonNegative = 0.25  # how much the view bobs with speed
    # Degrees per tick: during the first `slow_turn_ticks`, then while walking, and while sprinting
    turn_speed: tuple[NonNegative, NonNegative, NonNegative] = (1.7578125, 3.515625, 7.03125)
    slow_turn_ticks: Ticks = 5
    pitch_range: tuple[Annotated[float, Field(ge=-90, le=0)], Annotated[float, Field(ge=0, le=90)]] = (-56, 32)
    sneaks: bool = False  # a crouching player does not walk off a ledge
    dig_reach: float = Field(144, gt=0, le=4096)
    dig_delay: Ticks = 7

    synonyms: ClassVar[dict[str, str]] = {"acceleration": "thrust", "view_height": "eye_height"}


class AttackSpec(Table):
    """A melee blow, some bullets or a projectile. A hit does `damage` times a random integer from 1 to `dice`."""

    damage: NonNegative = 0
    dice: int = Field(1, ge=1, le=256)
    bullets: int = Field(0, ge=0, le=64)  # hitscan rays
    spread: float = Field(0, ge=0, le=90)  # the largest horizontal deviation of a bullet
    reach: float = Field(2048, gt=0, le=65536)
    climb: float = Field(0, ge=0, le=45)  # the largest vertical deviation of a bullet
    projectile: Name | None = None
    # For each attack cue of the clip in turn, each projectile's angle from the aim
    volleys: list[Annotated[list[Number], Field(min_length=1, max_length=8)]] = Field([], max_length=8)
    in_flight: int | None = Field(None, ge=1, le=256)  # slots for one monster's projectiles; by default 3 for each shot
    blast: float = Field(0, ge=0, le=4096)  # splash damage at the centre, which is also the radius
    charge: float = Field(0, ge=0, le=MAX_SPEED)  # the speed at which the attacker itself flies at its target
    summons: Name | None = None
    count: int = Field(1, ge=1, le=8)  # how many a `burst` summons

    synonyms: ClassVar[dict[str, str]] = {"range": "reach", "pellets": "bullets", "splash": "blast"}


class KindSpec(Table):
    """[kinds.NAME]: a type of entity, such as a monster, an item or a projectile."""

    inherits: Name | None = None
    number: int | None = None  # the thing type that places it in a WAD
    category: Name = "decoration"  # its class in the semantic channel
    radius: float = Field(20, gt=0, le=MAX_RADIUS)
    height: float = Field(16, gt=0, le=1024)
    solid: bool = False
    hangs: bool = False  # from the ceiling
    floats: bool = False
    slots: int | None = Field(None, ge=0, le=MAX_ENTITIES)  # the capacity beyond those that are there at the start
    capped: bool = False  # a spawn past that capacity is dropped without an error
    attributes: dict[Identifier, Number] = Field({})  # with their initial values

    shape: Name = "box"
    colour: Name = "white"
    clips: dict[Identifier, str] = Field({})  # animations, by activity
    scale: float = Field(1, gt=0, le=64)
    blend: Literal["opaque", "half", "additive", "shadow"] = "opaque"
    bright: bool = False  # light and distance do not dim it

    health: NonNegative = 0  # above 0, it can be hurt
    vulnerability: NonNegative = 1  # multiplies the damage that it takes
    mass: float = Field(100, gt=0, le=1e9)
    pain_chance: float = Field(0, ge=0, le=1)
    drops: Name | None = None  # the item that it leaves when it dies
    speed: float = Field(0, ge=0, le=MAX_SPEED)  # the length of a monster's stride, or a projectile's speed
    fast_speed: float | None = Field(None, ge=0, le=MAX_SPEED)  # on skill 5
    fast_clips: list[Name] = Field([])  # that play twice as fast on skill 5
    rises_as: Name | None = None  # the kind that its corpse respawns as on skill 5; by default its own
    hunts: bool = False  # it wakes, chases and attacks
    reaction: Ticks = 8  # strides between waking and the first shot
    melee: AttackSpec | None = None
    ranged: AttackSpec | None = None
    # Its chance to shoot falls by 1/256 for every `boldness` units of distance, and by at most `reluctance` in all.
    boldness: float = Field(1, gt=0, le=256)
    reluctance: float = Field(0.78125, ge=0, le=1)
    persistence: float = Field(0.15625, ge=0, le=1)  # the chance of firing again at a target that is out of sight
    shoots_within: tuple[NonNegative, NonNegative] = (0, 65536)  # the minimum and the maximum distance
    heals: bool = False  # it resurrects corpses
    revives: bool = True  # a healer can resurrect it, if it hunts and leaves a corpse
    blast_proof: bool = False
    burst: AttackSpec | None = None  # happens at the attack cue of its death clip
    impact: AttackSpec | None = None  # makes it a projectile
    homing: float = Field(0, ge=0, le=180)  # the angle by which a projectile can turn every fourth tick
    homing_chance: float = Field(1, ge=0, le=1)
    gives: dict[Identifier, NonNegative | tuple[NonNegative, NonNegative]] = Field({})  # amount or [amount, limit]
    always_taken: bool = False  # it is picked up even if it would add nothing
    counts_as_kill: bool | None = None  # for KILLCOUNT; by default, if its category is "monster"
    counts_as_item: bool = False  # for ITEMCOUNT
    weapons: list[Name] = Field([])  # a player's, who starts with the first in hand

    synonyms: ClassVar[dict[str, str]] = {
        "color": "colour",
        **dict.fromkeys(("hp", "hit_points", "max_health"), "health"),
        **dict.fromkeys(("armor", "armour"), "attributes.armour"),
        **dict.fromkeys(("extends", "parent"), "inherits"),
        "animations": "clips",
        "doomednum": "number",
    }


class WeaponSpec(Table):
    """[weapons.NAME]: a weapon that a player can hold."""

    inherits: Name | None = None
    slot: int = Field(1, ge=1, le=9)  # the value of `Action.weapon` that selects it
    rank: int = 0  # when a weapon runs out of ammo, the one with the highest rank is chosen
    ammo: Name | None = None  # the player's attribute that it spends
    ammo_use: NonNegative = 1
    attack: AttackSpec = AttackSpec()
    boost: Name | None = None  # while this attribute is above 0, its bullets do ten times the damage
    steady: bool = False  # the first shot of a burst has no spread
    autofire: bool = True  # without it, a trigger that is still held when the weapon becomes ready does nothing
    clips: dict[Identifier, str] = Field({})
    colour: Name = "grey"  # used if its clips name no sprite

    synonyms: ClassVar[dict[str, str]] = {"color": "colour", "extends": "inherits", "damage": "attack.damage"}


class SpawnSpec(Table):
    """[[spawns]]: entities that are placed at the start of each episode, at `at`, at a `tag` or else at random."""

    kind: Name
    count: int = Field(1, ge=0, le=MAX_ENTITIES)
    at: Annotated[list[Expression], Field(min_length=2, max_length=3)] | None = None
    tag: Tag | Annotated[list[Tag], Field(min_length=1)] | None = None
    angle: Expression | None = None
    set: dict[Identifier, Expression] = Field({})  # initial values of attributes

    synonyms: ClassVar[dict[str, str]] = {"type": "kind", "position": "at", "pos": "at", "yaw": "angle"}


class RuleSpec(Table):
    """[[rules]]: a condition and its effects, in the rule language."""

    name: str | None = None
    each: Name | list[Name] | None = None  # the kinds that `self` ranges over
    other: Name | list[Name] | None = None  # the kinds that `other` ranges over
    when: str = "true"
    once: bool = False
    after: Expression | None = None  # ticks between the condition and the effects
    slots: int | None = Field(None, ge=1, le=MAX_ENTITIES)  # the capacity for matches that wait for `after`
    capped: bool = False  # a match past that capacity is dropped without an error
    then: str | list[str]

    synonyms: ClassVar[dict[str, str]] = {
        **dict.fromkeys(("if", "condition"), "when"),
        **dict.fromkeys(("do", "effects", "actions"), "then"),
        "delay": "after",
    }


class StageSpec(Table):
    """An entry of [stages]: a learned stage."""

    model: str  # a shipped name, or the path of a checkpoint
    after: str | None = None  # the stage that it is added after; with None, it replaces the stage of its own name


class WorldSpec(Table):
    """A whole world file."""

    version: int = Field(FORMAT_VERSION, ge=1)
    extends: str | None = None
    description: str = ""
    ignore_scripts: bool = Field(False, exclude=True)  # it changes no behaviour, so the fingerprint leaves it out
    terrain: TerrainSpec = TerrainSpec()
    episode: EpisodeSpec = EpisodeSpec()
    view: ViewSpec = ViewSpec()
    gradients: GradientsSpec = GradientsSpec()
    movement: MovementSpec = MovementSpec()
    params: dict[Identifier, Number] = Field({})
    variables: dict[Identifier, Number] = Field({})
    kinds: dict[Identifier, KindSpec] = Field({}, max_length=MAX_KINDS)
    weapons: dict[Identifier, WeaponSpec] = Field({}, max_length=32)
    specials: dict[Identifier, SpecialSpec] = Field({}, max_length=MAX_KINDS)
    spawns: list[SpawnSpec] = Field([], max_length=MAX_RULES)
    rules: list[RuleSpec] = Field([], max_length=MAX_RULES)
    # False removes a stage, and true keeps the rule-based one. The fingerprint hashes the models' weights instead.
    stages: dict[Identifier, bool | str | StageSpec] = Field({}, max_length=MAX_RULES, exclude=True)

    synonyms: ClassVar[dict[str, str]] = {
        **dict.fromkeys(("entities", "actors"), "kinds"),
        **dict.fromkeys(("inherits", "base"), "extends"),
        "physics": "movement",
    }


@dataclass(frozen=True)
class Source:
    """A validated spec, and where each part of it was written."""

    name: str
    spec: WorldSpec
    where: Callable[
        [KeyPath], str
    ]  # gives "game.toml, line 12" for a key, or else for the nearest table that encloses it
    omissions: tuple[str, ...] = ()  # the settings of its .cfg that change play and are not simulated
    options: dict[str, Any] = dataclasses.field(default_factory=dict)  # that `jw.make` was given, as JSON values
    is_port: bool = False  # its rules stand in for the scripts of a WAD that it no longer uses
    grid_maker: str = ""  # names the user's function or iterator that made its grids, for messages

    def fail(self, key: KeyPath, cause: str) -> NoReturn:
        """Raises a `JaxworldValueError` that gives the key's file and line, and then the cause."""
        raise JaxworldValueError(f"{self.where(key)}: {cause}")

    @contextlib.contextmanager
    def errors_at(self, key: KeyPath) -> Iterator[None]:
        """Prefixes the key's file and line to any `JaxworldError` that the block raises."""
        try:
            yield
        except JaxworldError as error:
            raise error.with_prefix(self.where(key)) from None


def validate_world_tables(tables: dict[str, Any], where: PlaceFinder) -> dict[str, Any]:
    """Validates the tables of one world file, which may extend another, and returns them normalised.

    Names come back in lower case, and `levels = N` as a list.
    """
    return validate_fields(WorldSpec, tables, where, FORMAT_VERSION)
