"""Sectors that rules change at run time, compared with ViZDoom running the same changes as a script."""

import re
import struct

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxworld as jw
from jaxworld.errors import JaxworldValueError
from tests.wadkit import Room, Thing, box, draw, map_lumps, write_wad

TICKS = 150
# The tick, the effect, and the same as ACS: a line special's number or an instruction's name, and its arguments
CHANGES = [
    (2, "move_floor(1, by=-48, speed=12.5)", (20, 1, 100, 48)),  # so fast that the player falls
    (3, "waggle_floor(2, 8, 64, ticks=35)", (138, 2, 64, 64, 0, 1)),
    (5, "move_ceiling(3, by=-8)", (40, 3, 8, 8)),  # the door ignores the player while this lasts
    (20, "set_floor_damage(1, 1, interval=4)", (214, 1, 1, 0, 4, 0)),
    (25, "move_ceiling(1, by=-200, speed=50)", (40, 1, 400, 200)),  # the player stops it
    (30, "set_floor_texture(1, flat14)", ("change_floor", 1, "FLAT14")),
    (35, "set_wall_texture(7, ickwall3)", ("set_line_texture", 7, 0, 1, "ICKWALL3")),
    (40, "glow_light(1, 255, 100, 20)", (114, 1, 255, 100, 20)),
    (100, "move_floor(1, to=20, speed=0.5, crush=3)", (28, 1, 4, 3)),
]
OPCODES = {"terminate": 1, "push": 3, "delay": 56, "change_floor": 65, "set_line_texture": 97}


def behavior():
    """Assembles CHANGES as one OPEN script."""
    code = []
    strings = []
    now = 0
    for tick, _, (action, *arguments) in CHANGES:
        code += [OPCODES["delay"], tick - now]
        now = tick
        for argument in arguments:
            code += [OPCODES["push"], len(strings) if isinstance(argument, str) else argument]
            strings += [argument] if isinstance(argument, str) else []
        code += [OPCODES[action]] if action in OPCODES else [OPCODES["push"] + len(arguments), action]
    body = struct.pack(f"<{len(code) + 1}i", *code, OPCODES["terminate"])
    offsets = [8 + len(body) + 12 * index for index in range(len(strings))]
    body += b"".join(struct.pack("12s", string.encode()) for string in strings)
    directory = struct.pack(f"<{5 + len(offsets)}i", 1, 1001, 8, 0, len(offsets), *offsets)
    return b"ACS\0" + struct.pack("<i", 8 + len(body)) + body + directory


def presses_use(tick):
    return tick in (8, 16)


@pytest.fixture(scope="module")
def wad(tmp_path_factory):
    """A room with a door ahead of the player, and a second room beside it."""
    rooms = [
        Room(box(0, 0, 256, 256), fields={"id": 1}),
        Room(box(0, 256, 256, 384), fields={"id": 2}),
        Room(box(256, 0, 272, 128), ceiling=16, fields={"id": 3}),
    ]
    drawing = draw(rooms, [Thing(200, 100, angle=0), Thing(40, 40, type=2012)])
    drawing.line((256, 0), (256, 128)).update(special=11, arg0=3, arg1=16, playeruse=True, repeatspecial=True)
    drawing.line((256, 128), (256, 256))["id"] = 7
    marker, textmap, end = map_lumps(drawing)
    return write_wad(tmp_path_factory.mktemp("wad") / "changes.wad", [marker, textmap, ("BEHAVIOR", behavior()), end])


@pytest.fixture(scope="module")
def reference(wad):
    vizdoom = pytest.importorskip("vizdoom")
    game = vizdoom.DoomGame()
    game.set_doom_scenario_path(str(wad))
    game.set_doom_config_path(str(wad.with_name("vizdoom.ini")))
    game.set_window_visible(False)
    game.set_screen_resolution(vizdoom.RES_160X120)
    game.set_screen_format(vizdoom.RGB24)
    game.set_render_weapon(False)
    game.set_render_screen_flashes(False)
    game.set_sectors_info_enabled(True)
    game.set_available_buttons([vizdoom.USE])
    game.set_available_game_variables([vizdoom.POSITION_Z, vizdoom.HEALTH])
    rows = []
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(wad.parent)
        game.init()
    try:
        for tick in range(1, TICKS + 1):
            game.make_action([presses_use(tick)])
            state = game.get_state()
            heights = [(sector.floor_height, sector.ceiling_height) for sector in state.sectors]
            rows.append((heights, *state.game_variables, state.screen_buffer.copy()))
    finally:
        game.close()
    return dict(zip(("heights", "z", "health", "rgb"), map(np.array, zip(*rows, strict=True)), strict=True))


def play(world, actions):
    def step(state, action):
        state = world.step(state, action)
        return state, state

    return jax.jit(lambda key: jax.lax.scan(step, world.reset(key), actions)[1])(jax.random.key(0))


def sector_heights(world, states):
    movers = np.asarray(world.terrain.moving.mover).reshape(-1, 2)
    return (np.asarray(world.terrain.heights) + np.asarray(states.terrain.shift)[:, movers])[:, 1:]


@pytest.fixture(scope="module")
def played(wad, world_from, reference):
    rules = "".join(f'[[rules]]\nwhen = "tick == {tick - 1}"\nthen = "{effect}"\n' for tick, effect, _ in CHANGES)
    settings = f"ignore_scripts = true\nterrain.wad = '{wad}'\nepisode.start_tick = 1\nview.weapon = false\n"
    world = world_from(settings + rules, resolution=(120, 160))
    return world, play(world, jw.Action(use=jnp.array([presses_use(tick) for tick in range(1, TICKS + 1)], float)))


def test_planes_move_and_are_blocked_as_in_vizdoom(played, reference):
    np.testing.assert_allclose(sector_heights(*played), reference["heights"], atol=0.02)


def test_the_player_falls_rides_and_is_hurt_as_in_vizdoom(played, reference):
    _, states = played
    np.testing.assert_array_equal(states.entities.position[:, 0, 2], reference["z"])
    np.testing.assert_array_equal(states.entities.health[:, 0], reference["health"])
    assert np.diff(reference["health"]).min() == -4  # the floor's damage and the crushing together


def test_an_item_stays_on_its_floor(played, reference):
    _, states = played
    np.testing.assert_array_equal(states.entities.position[20:, -1, 2], reference["heights"][20:, 0, 0])


def test_frames_show_new_textures_and_light_as_in_vizdoom(played, reference):
    world, states = played
    rows = np.array([27, 32, 37, 45, 55, 70])
    frames = jax.vmap(world.render)(jax.tree.map(lambda leaf: leaf[rows], states)).rgb
    errors = np.abs(np.asarray(frames, int) - reference["rgb"][rows]).mean(axis=(1, 2, 3))
    changes = np.abs(np.diff(reference["rgb"][rows].astype(int), axis=0)).mean(axis=(1, 2, 3))
    assert errors.max() < 1.5
    assert changes.min() > 3


TILES = """
terrain.grid = '''
tttttttt
Attttttt
tttttttt
'''
terrain.legend.t = { tag = "tile" }
terrain.legend.A = { tag = "tile", kind = "player" }
variables.busy = 0

[[rules]]
when = "tick == 0"
then = ["move_ceiling(tile, by=16, speed=4, where=roll < 0.5)", "move_floor(tile, to=8 if roll < 0.5 else 0, speed=8)"]

[[rules]]
when = "moving(tile)"
then = "busy += 1"

[[rules]]
each = "player"
when = "tick == 10"
then = "move_floor(tile, to=-64, speed=8, under=self)"
"""


@pytest.fixture(scope="module")
def tiles(world_from):
    world = world_from(TILES)
    states = play(world, jw.Action(forward=jnp.zeros(30)))
    return states, sector_heights(world, states)[:, np.asarray(world.terrain.changes.sector_group)[1:] > 0]


def test_each_cell_has_one_roll_for_all_effects(tiles):
    _, heights = tiles
    assert {tuple(cell) for cell in heights[9].tolist()} == {(0, 128), (8, 144)}


def test_under_changes_only_the_cell_that_an_entity_is_in(tiles):
    states, heights = tiles
    assert np.count_nonzero(heights[-1, :, 0] != heights[9, :, 0]) == 1
    assert states.entities.position[-1, 0, 2] == -64


def test_a_rule_sees_a_move_until_its_last_step(tiles):
    states, _ = tiles
    assert states.variables["busy"][9] == 3


@pytest.mark.parametrize(
    ("settings", "effect", "message"),
    [
        ("", "move_floor(tyle, by=8)", "no sector has the tag 'tyle'"),
        ("", "move_floor(range(5, 9), by=8)", "no sector has a tag in `range(5, 9)`"),
        ("", "move_floor(0, by=8)", "untagged sectors, which cannot move"),
        ("", "move_floor(tile, by=8, to=8)", "needs either `to`"),
        ("", "set_wall_texture(tile, brick)", "no wall has the tag 'tile'"),
        ("", "reward(roll)", "unknown name 'roll'"),
        ("episode.combat = false", "set_floor_damage(tile, 5)", "needs combat"),
        ("terrain.voxels = true", "set_light(tile, 5)", "needs a terrain of sectors"),
    ],
)
def test_a_wrong_call_is_refused_at_its_line(world_from, settings, effect, message):
    text = f'{settings}\nterrain.grid = "@t"\nterrain.legend.t.tag = "tile"\n[[rules]]\nthen = "{effect}"'
    with pytest.raises(JaxworldValueError, match=rf"world\.toml\D+5\b.*{re.escape(message)}"):
        world_from(text)
