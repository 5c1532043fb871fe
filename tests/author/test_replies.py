"""How a model's reply is parsed and checked, and the prompts and schemas that ask for it."""

import base64
import io
import json

import jsonschema
import pytest
from PIL import Image

import jaxworld as jw
from jaxworld.author.drafts import Draft
from jaxworld.author.examples import read_examples_file
from jaxworld.author.prompts import initial_messages, read_image
from jaxworld.author.replies import parse_change
from jaxworld.author.schemas import full_schema, small_schema

EXAMPLES = read_examples_file()["examples"]


@pytest.mark.parametrize(
    "reply",
    [
        '{"Episode": {"TIMEOUT": 5, "respawn": null}} I hope this helps {:',
        'Use {braces}:\n```json\n{"episode": {"timeout": 5}}\n```',
        '<think>{"episode": {"timeout": 9}}</think>{"episode": {"timeout": 5}}',
    ],
)
def test_the_object_is_found_in_a_reply(reply):
    assert parse_change(reply).tables == {"episode": {"timeout": 5}}


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        ({"extends": "secret.toml"}, "cannot name a file"),
        ({"EXTENDS": "freedoom2/../secret.toml"}, "cannot name a file"),
        ({"extends": "vizdoom:basic.cfg"}, "cannot name a file"),
        ({"terrain": {"wad": "secret.wad"}}, "cannot name a file"),
        ({"Terrain": {"IWAD": "secret"}}, "cannot name a file"),
        ({"terrain": {"vox": "secret.vox"}}, "names files"),
        ({"stages": {"movement": {"model": "runs/mine"}}}, "names files"),
        ({"terrain.wad": "secret.wad"}, "unknown key"),
        ({"terrain": {"generator": "blocks", "size": 512}}, "terrain.size: 512 is too many"),
        ({"terrain": {"generator": "maze", "levels": 4096}}, "terrain.levels: 4,096 is too many"),
        ({"terrain": {"grid": "@" + "." * 64}}, "64 cells a side"),
        ({"spawns": [{"kind": "imp", "count": 8000}]}, r"spawns\[0].count: 8,000 is too many"),
        ({"description": "\x1b[2J"}, "control characters"),
        ({"remove": "rules"}, "must be a list"),
        ({"movement": {"gravity": float("nan")}}, "must be a number"),
        ("I cannot.", "no JSON object"),
        ('{"kinds": {"coin": {}}, "spawns": [', "not valid JSON"),
        ('{"a":' * 10000, "nested too deeply"),
        ("{" + " " * 2**16, "the limit is 65,536"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_files_sizes_and_nonsense_are_refused(answer, message):
    with pytest.raises(jw.JaxworldError, match=message):
        parse_change(answer if isinstance(answer, str) else json.dumps(answer))


def test_built_in_names_are_allowed():
    change = parse_change('{"extends": "Freedoom2/map01", "terrain": {"iwad": "FREEDOOM1"}}')
    assert change.tables == {"extends": "freedoom2/MAP01", "terrain": {"iwad": "freedoom1"}}


def test_every_example_fits_its_schemas_and_loads(world_from):
    for example in EXAMPLES:
        answer = json.loads(example["answer"])
        world = json.loads(example.get("world", "null"))
        jsonschema.validate(answer, full_schema(), jsonschema.Draft202012Validator)
        assert jsonschema.Draft202012Validator(small_schema(world)).is_valid(answer) == example.get("small", True)
        draft = Draft.new("")
        for text in filter(None, (example.get("world"), example["answer"])):
            draft = draft.apply_change(parse_change(text))
        assert isinstance(world_from(draft.to_toml(None)), jw.World)


def test_the_schema_enforces_the_limits_and_forbids_files():
    validator = jsonschema.Draft202012Validator(full_schema())
    assert validator.is_valid(Draft.open("examples/works").resolved_tables)
    for answer in ({"stages": {}}, {"terrain": {"wad": "a.wad"}}, {"spawns": [{"kind": "imp", "count": 257}]}):
        assert not validator.is_valid(answer)


def test_only_the_last_message_depends_on_the_instruction():
    first, second = (initial_messages(words, None, None, small=False) for words in ("one", "two"))
    assert first[:-1] == second[:-1]
    assert "pain_chance=0" in first[0]["content"]
    assert len(json.dumps(initial_messages("one", None, None, small=True))) < len(json.dumps(first)) / 2


def test_a_small_model_sees_the_nearest_example_last():
    assert "floor_texture" in initial_messages("Sand on the ground", None, None, small=True)[-2]["content"]
    assert "timeout" in initial_messages("A shorter time limit", None, None, small=True)[-2]["content"]


def test_an_image_is_sent_upright_small_and_without_metadata(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6  # the orientation: a quarter turn
    exif[0x010F] = "my camera"  # the make
    Image.new("RGB", (1600, 800), "red").save(tmp_path / "photo.jpg", exif=exif)
    data = base64.b64decode(read_image(tmp_path / "photo.jpg").partition(",")[2])
    assert Image.open(io.BytesIO(data)).size == (384, 768)
    assert b"my camera" not in data
    (tmp_path / "half.jpg").write_bytes(data[:800])
    with pytest.raises(jw.JaxworldError, match=r"half\.jpg: this is not a whole image"):
        read_image(tmp_path / "half.jpg")
