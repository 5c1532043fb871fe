"""World files: their encodings, their mistakes and `extends`."""

import tomllib
from pathlib import Path

import pytest

from jaxworld import JaxworldError
from jaxworld.config.files import MAX_FILE_BYTES
from jaxworld.worlds.catalogue import list_worlds
from jaxworld.worlds.sources import MAX_EXTENDS, open_source
from jaxworld.worlds.spec import MAX_RULES, Source, WorldSpec
from tests import wadkit

GAME = '''\
# A café. [not.a.table] = "nor a string
description = "Two # rooms"

[terrain]
grid = """
#####

#@.G#
#####
"""
legend.G = { kind = "gem", floor = -8 }

[episode]
buttons = [
    "move_forward",  # ]
    "turn_left",
]

[kinds.gem]
blend = "half"
solid = true
"attributes".worth = 3

[[rules]]
name = "first"
then = "end()"

[[rules]]
name = "second"
then = [
    "reward(1)",
    "end()",
]

[[spawns]]
kind = "gem"

[spawns.set]
worth = 5
'''


def write_and_open(folder: Path, text: str | bytes, name: str = "game.toml") -> Source:
    path = folder / name
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(text.encode() if isinstance(text, str) else text)
    return open_source(str(path))


def test_a_clean_file_reads_as_tomllib_reads_it(tmp_path):
    assert write_and_open(tmp_path, GAME).spec == WorldSpec(**tomllib.loads(GAME))


@pytest.mark.parametrize(
    ("key", "line"),
    [
        (("description",), 2),
        (("terrain", "grid"), 5),
        (("terrain", "grid", 0), 6),
        (("terrain", "grid", 2), 8),
        (("terrain", "legend", "G", "floor"), 11),
        (("terrain", "cell"), 4),
        (("episode", "buttons", 1), 16),
        (("kinds", "gem", "attributes", "worth"), 22),
        (("kinds", "gem", "radius"), 19),
        (("rules", 0, "then", 0), 26),
        (("rules", 1, "when"), 28),
        (("rules", 1, "then", 1), 32),
        (("spawns", 0, "set", "worth"), 39),
    ],
)
def test_each_key_knows_its_line(tmp_path, key, line):
    assert write_and_open(tmp_path, GAME).where(key) == f"{tmp_path / 'game.toml'}, line {line}"


def test_a_key_that_no_file_set_is_placed_at_the_world(tmp_path):
    source = write_and_open(tmp_path, GAME)
    assert source.where(("movement", "friction")) == source.name


def test_escapes_do_not_shift_the_lines_of_a_grid(tmp_path):
    source = write_and_open(tmp_path, '[terrain]\ngrid = """\\\n  ###\\n#@#\n###"""')
    assert source.spec.terrain.grid == "###\n#@#\n###"
    assert [source.where(("terrain", "grid", row))[-1] for row in (1, 2)] == ["3", "4"]


@pytest.mark.parametrize(
    "saved",
    [
        GAME.encode("utf-8-sig"),
        GAME.replace("\n", "\r\n").encode(),
        GAME.replace("\n", "\r").encode(),
        GAME.replace("\n", "\r\n").encode("utf-16"),
        GAME.encode("utf-16-le"),
        GAME.encode("utf-16-be"),
        GAME.encode("latin-1"),
        GAME.encode() + b"\n \n\t\n\x1a",
        GAME.replace("[terrain]", "[Terrain]").replace("grid", "GRID").replace("kinds.gem", "KINDS.'Gem'").encode(),
        GAME.replace('"half"', '"Half"').replace("true", "True").replace("turn_left", "TURN_LEFT").encode(),
        GAME.replace('"gem"', '"GEM"').replace("worth = 3", "Worth = 3.0").encode(),
    ],
    ids=range(11),
)
def test_other_ways_of_saving_read_as_the_clean_file(tmp_path, saved):
    source = write_and_open(tmp_path, saved)
    assert source.spec == WorldSpec(**tomllib.loads(GAME))
    assert source.where(("rules", 1, "then", 1)).endswith("line 32")


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ("[episode]\n\ntimout = 3", 3, "unknown key 'timout' in `episode`. Did you mean 'timeout'?"),
        ("[episdoe]\ntimeout = 3", 1, "Did you mean 'episode'?"),
        ("[episode]\nmax_episode_steps = 3", 2, "Here it is called `timeout`."),
        ("frame_skip = 4", 1, "Here it is called `repeat`, and is an argument of `jw.Env`"),
        ("[terrain]\ngrayscale = true", 2, "Here it is called `greyscale`, in [view]."),
        ("[kinds.a]\ncolor = 'red'", 2, "Here it is called `colour`."),
        ("timeout = 3", 1, "It belongs in [episode]"),
        ("[view]\nextends = 'maze'", 2, "It belongs at the top"),
        ("[episode]\ntimeout = true", 2, "`timeout` must be a whole number from 0 to 16,777,216, not true"),
        ("[episode]\ntimeout = 1.5", 2, "whole number"),
        ("[episode]\ntimeout = '3'", 2, "Leave out the quotes"),
        ("[episode]\nliving_reward = nan", 2, "must be a number"),
        ("[episode]\ntimeout = " + "9" * 5000, 2, "too long"),
        ("[episode]\nbuttons = [\n'atack']", 3, "Did you mean 'attack'?"),
        ("[view]\nweapon = 1", 2, "must be true or false"),
        ("[kinds.a]\nradius = 0", 2, "a number above 0 and up to 128"),
        ("[kinds.a]\nblend = 'halve'", 2, "Did you mean 'half'?"),
        ("[kinds.a]\ngives.gold = 'much'", 2, "or a list of 2 numbers"),
        ("[kinds.a]\ngives.gold = [1, 2, 3]", 2, "has 3 items; it needs 2"),
        ("[kinds.a]\n[kinds.A]", 2, "already set"),
        ("[params]\nspeed = 1\nSpeed = 2", 3, "already set"),
        ("[kinds.'red key']", 1, "cannot be a name"),
        ("[[spawns]]\nkind = 'a'\n[[spawns]]\ncount = 2", 3, "needs the key `kind`"),
        ("[rules]\nthen = 'end()'", 1, "[[rules]]"),
        ("[[rules]]\nthen = [\n'end()',\n3]", 4, "item 2 of `then` must be text"),
        ("[[rules]]\nname = 'a'\nthen = ''\n[[rules]]\nname = 'A'\nthen = ''", 5, "another rule is called"),
        ("[terrain.legend]\nx.kind = 'inp'", 2, "Did you mean 'imp'?"),
        ("[terrain]\nlevels = 1_000_000_000", 2, "from 1 to 500,000"),
        ("\nversion = 2\nnew_table = 1", 2, "format version 2"),
        ("description = \u201cA game\u201d", 1, "curly quotes"),
        ("description = A game", 1, "must be in quotes"),
        ('\ndescription = "A game\n', 2, "not closed"),
        ("[episode]\nliving_reward = 0,5", 2, "decimal point"),
        ("[episode]\nbuttons = [", 2, "ends inside"),
        ('[terrain]\nwad = "C:\\maps\\my.wad"', 2, "forward slashes"),
        ('[terrain]\nwad = "maps\\test.wad"', 2, "forward slashes"),
        ("[terrain]\nwad = 'freedom2'", 2, "Did you mean 'freedoom2'?"),
        ("\nextends = 'maz'", 2, "Did you mean 'maze'?"),
        ("a = " + "[" * 100_000, 1, "nested too deeply"),
        ("\n" + "a." * 100_000 + "a = 1", 2, "nested too deeply"),
        ("[[rules]]\nthen = ''\n" * (MAX_RULES + 1), 1, f"the limit is {MAX_RULES}"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_mistake_is_reported_with_file_line_and_cause(tmp_path, text, line, cause):
    with pytest.raises(JaxworldError) as caught:
        write_and_open(tmp_path, text)
    assert str(caught.value).startswith(f"{tmp_path / 'game.toml'}, line {line}: ")
    assert cause in str(caught.value)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b" \n", "empty"),
        (b"#" * (MAX_FILE_BYTES + 1), "limit is 1 MB"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "not a text"),
    ],
    ids=["empty", "large", "binary"],
)
def test_a_file_that_is_no_world_file_is_refused(tmp_path, data, cause):
    with pytest.raises(JaxworldError, match=cause):
        write_and_open(tmp_path, data)


def test_a_file_cut_off_anywhere_loads_or_is_refused_by_name(tmp_path):
    refusals = []
    for length in range(0, len(GAME), 3):
        try:
            write_and_open(tmp_path, GAME[:length])
        except JaxworldError as error:
            refusals.append(str(error))
    assert refusals
    assert all(message.startswith(str(tmp_path / "game.toml")) for message in refusals)


def test_extends_merges_tables_appends_entries_and_replaces_rules_by_name(tmp_path):
    write_and_open(tmp_path, GAME, "base/game.toml")
    child = """extends = "base/game.toml"
        episode.buttons = ["use"]
        kinds.Gem.radius = 9
        spawns = [{ kind = "imp" }]
        [[rules]]
        then = "reward(3)"
        [[rules]]
        name = "Second"
        then = "reward(2)"
        """
    source = write_and_open(tmp_path, child, "child.toml")
    gem = source.spec.kinds["gem"]
    assert (gem.radius, gem.blend, source.spec.episode.buttons) == (9, "half", ["use"])
    assert [spawn.kind for spawn in source.spec.spawns] == ["gem", "imp"]
    assert [rule.then for rule in source.spec.rules] == ["end()", "reward(2)", "reward(3)"]
    places = {
        ("kinds", "gem", "blend"): "game.toml, line 20",
        ("kinds", "gem", "radius"): "child.toml, line 3",
        ("episode", "buttons", 1): "child.toml, line 2",
        ("spawns", 0, "kind"): "game.toml, line 36",
        ("spawns", 1, "kind"): "child.toml, line 4",
        ("rules", 0, "then"): "game.toml, line 26",
        ("rules", 1, "then", 1): "child.toml, line 9",
        ("rules", 2, "then"): "child.toml, line 6",
    }
    assert {key: Path(source.where(key)).name for key in places} == places


def test_a_terrain_of_another_type_replaces_the_inherited_one(tmp_path):
    write_and_open(tmp_path, 'extends = "MAZE"\nterrain = { levels = 3, textures = true }', "base.toml")
    terrain = write_and_open(tmp_path, 'extends = "base.toml"\nterrain.grid = "@"').spec.terrain
    assert terrain.model_dump(exclude_unset=True) == {"grid": "@", "legend": {"@": {"tag": "room"}}, "textures": True}


def test_paths_are_relative_to_the_file_that_names_them(tmp_path):
    (tmp_path / "maps").mkdir()
    wad = wadkit.write_map(tmp_path / "maps" / "Room.WAD", [wadkit.Room(wadkit.box(0, 0, 128, 128))])
    write_and_open(tmp_path, 'terrain.wad = "room.wad"', "maps/base.toml")
    assert Path(write_and_open(tmp_path, 'extends = "maps/base.toml"').spec.terrain.wad).samefile(wad)


def test_a_missing_file_does_not_matter_once_it_is_replaced(tmp_path):
    (tmp_path / "base.toml").write_text('terrain = { wad = "freedoom2", iwad = "doom2.wad" }')
    assert (
        write_and_open(tmp_path, 'extends = "base.toml"\nterrain.iwad = "Freedoom1"').spec.terrain.iwad == "freedoom1"
    )


def test_a_circle_of_extends_is_named(tmp_path):
    (tmp_path / "other.toml").write_text('extends = "./game.toml"')
    with pytest.raises(JaxworldError, match=r"other.toml, line 1: .*circle: .*game.toml -> other.toml -> ./game.toml"):
        write_and_open(tmp_path, 'extends = "other.toml"')


def test_a_chain_of_extends_has_a_limit(tmp_path):
    write_and_open(tmp_path, "description = 'bottom'", "0.toml")
    for number in range(MAX_EXTENDS):
        source = write_and_open(tmp_path, f'extends = "{number}.toml"', f"{number + 1}.toml")
    assert source.spec.description == "bottom"
    with pytest.raises(JaxworldError, match=f"the limit is {MAX_EXTENDS}"):
        write_and_open(tmp_path, f'extends = "{MAX_EXTENDS}.toml"')


def test_files_cannot_pass_a_limit_together(tmp_path):
    rules = "[[rules]]\nthen = 'end()'\n" * MAX_RULES
    write_and_open(tmp_path, rules, "base.toml")
    with pytest.raises(JaxworldError, match=f"game.toml, line 2: .*the limit is {MAX_RULES}"):
        write_and_open(tmp_path, "extends = 'base.toml'\n" + rules)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", list_worlds())
def test_every_built_in_world_opens_without_a_warning(name):
    assert open_source(name.upper()).name == name
