"""Levels of one's own: lists of grids, and generators."""

import itertools
import json

import numpy as np
import pytest

import jaxworld as jw
from jaxworld.train.config import read_config
from jaxworld.worlds.build.levels import MAX_UNSHARED_GRIDS
from jaxworld.worlds.recorded import make_recorded_world

CORRIDOR = "#####\n#@.G#\n#####"
CORNER = "@.\n.G"
MANY = MAX_UNSHARED_GRIDS + 1


def make(grid, **options):
    return jw.make("maze", grid=grid, **options)


def goals(world):
    """The x and y of each level's first place with the tag "goal"."""
    (places,) = (places for name, places in world.spawner.opening.marks.items() if "goal" in name)
    return np.asarray(places.pose)[:, 0, :2].tolist()


def two_grids():
    yield CORRIDOR
    yield CORNER


def test_the_fingerprint_follows_the_levels_however_they_are_given(world_from):
    world = make([CORRIDOR, CORNER])
    assert (world.levels, goals(world)) == ((0, 1), [[224, 96], [96, 32]])
    same = [
        make(("\r\n  " + CORRIDOR.replace("\n", " \r\n\r\n"), np.array([["@", "."], [".", "G"]]))),
        make(two_grids),
        make(lambda number: [CORRIDOR, CORNER.split()][number], levels=2),
        make(itertools.cycle([CORRIDOR, CORNER]), levels=iter([0, 1])),
        world_from(f'extends = "maze"\nterrain.grid = ["""\n{CORRIDOR}\n""", """{CORNER}"""]'),
    ]
    assert {other.fingerprint for other in same} == {world.fingerprint}
    others = [make([CORNER, CORRIDOR]), make([CORRIDOR, "@#\n.G"]), make({0: CORRIDOR, 2: CORNER})]
    assert len({other.fingerprint for other in [world, *others]}) == 4


def test_levels_picks_grids_and_keeps_their_numbers():
    world = make([CORRIDOR, CORNER], levels=[1])
    assert (world.levels, goals(world)) == ((1,), [[96, 32]])


def test_a_generator_with_an_rng_depends_only_on_the_levels_number():
    def corridor(rng):
        return "@" + "." * rng.integers(100) + "G"

    expected = [[64 * (np.random.default_rng(number).integers(100) + 1.5), 32] for number in (9, 4)]
    assert goals(make(corridor, levels=[9, 4])) == expected


def test_a_generated_world_is_made_again_without_its_generator(tmp_path):
    world = make(lambda number: "@" + "W" * (number % 3) + "G", levels=range(7, 10_000, 2), legend={"W": {"floor": -8}})
    about = {"source": "maze", "options": json.loads(world.options), "fingerprint": world.fingerprint, "params": {}}
    assert make_recorded_world(about, tmp_path).levels == world.levels == range(7, 10_000, 2)
    jw.save(tmp_path / "world", world)
    loaded = jw.load(tmp_path / "world")
    assert (loaded.fingerprint, loaded.levels, goals(loaded)) == (world.fingerprint, world.levels, goals(world))


def test_a_training_config_keeps_the_case_of_a_legend(tmp_path):
    (tmp_path / "run.toml").write_text('steps = 1\n[world]\nsource = "maze"\ngrid = ["@WG"]\nlegend.W.floor = -8')
    world = read_config(tmp_path / "run.toml").with_overrides({"seed": 1}).make_world()
    assert -8 in np.asarray(world.params["terrain/heights"])


def test_many_grids_share_a_mesh_and_hold_what_they_would_without():
    grids = ["@r#\n.RG\nrR.", "G.\n#R\nr@\n.R"]
    own = make(grids)
    shared = make(itertools.cycle(grids), levels=MANY)
    assert shared.terrain.edges.longest_walk == len(shared.terrain.cell_sector)
    assert goals(shared)[:2] == goals(own)
    is_key = np.asarray(own.spawner.placements.kind) == own.kinds.index("red_key")
    keys = [np.asarray(world.spawner.placements.position)[:2][is_key].tolist() for world in (own, shared)]
    assert keys[0] == keys[1] == [[96, 160, 0], [32, 32, 0], [32, 96, 0]]
    boxes = [np.asarray(world.stages["machinery"].movers.box)[:2, 1:].tolist() for world in (own, shared)]
    assert boxes[0][1] == boxes[1][1] == [[64, 128, 128, 192], [64, 0, 128, 64]]
    assert boxes[0][0][0] == boxes[1][0][0] == [64, 0, 128, 128]


def test_a_rule_changes_the_same_tag_in_every_grid(world_from):
    world = world_from(
        'terrain.grid = ["@ab", "@b"]\nterrain.legend = { a.tag = "a", b = { tag = "b", floor = 8 } }\n'
        '[[rules]]\nthen = "move_floor(b, by = 1)"'
    )
    can_move = np.asarray(world.terrain.moving.mover).reshape(-1, 2)[:, 0] > 0
    assert np.asarray(world.terrain.heights)[can_move, 0].tolist() == [8, 8]


def fails_on_two(number):
    return [CORRIDOR, CORNER][number]


def ragged_on_two(number):
    return "@.G\n.." if number == 2 else CORNER


def mask(rng):
    return rng.random((4, 4)) < 0.3


def lacks_a_goal(number):
    return "@.." if number == MANY - 1 else CORNER


@pytest.mark.parametrize(
    ("grid", "levels", "message"),
    [
        (fails_on_two, 3, "generator 'fails_on_two' failed on level 2: IndexError"),
        (fails_on_two, None, "generator 'fails_on_two' needs `levels`"),
        (ragged_on_two, 3, "'ragged_on_two', level 2: row 2 of the grid has 2 cells, and the first has 3"),
        (mask, 1, r"'mask', level 0: .* not an array of bool with shape \(4, 4\)"),
        (lacks_a_goal, MANY, f"'lacks_a_goal', level {MANY - 1} has no place tagged 'goal'"),
        (two_grids, 3, "'two_grids' has no level 2"),
        (iter([]), None, "gave no grid"),
        ([CORRIDOR, "@xG"], None, "level 1: in row 1, 'x' is not in the legend"),
        ([CORRIDOR, "##"], None, "level 1: every cell is solid"),
        (CORRIDOR.split(), None, "look like the rows of one"),
        ({CORRIDOR, CORNER}, None, "cannot be a set"),
        ({"first": CORNER}, None, "must be its level's number, not 'first'"),
        (None, [CORRIDOR], "Pass levels of your own as `grid`"),
    ],
    ids=lambda value: value[:24] if isinstance(value, str) else "",
)
def test_a_bad_grid_or_generator_is_named_with_its_level_and_the_cause(grid, levels, message):
    with pytest.raises(jw.JaxworldError, match=message):
        make(grid, levels=levels)


def test_a_mistake_in_a_files_second_grid_is_given_its_line(world_from):
    with pytest.raises(jw.JaxworldError, match="line 6, level 1: row 2 of the grid has 1 cells"):
        world_from('[terrain]\ngrid = [\n"@.",\n"""\n@.\n.\n""",\n]')
