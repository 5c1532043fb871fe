"""`jaxworld author` against a mock server, with real trials."""

import json
from pathlib import Path

import numpy as np
import psutil
import pytest
from PIL import Image

import jaxworld as jw
from jaxworld.author.drafts import Draft
from jaxworld.author.sandbox import Sandbox
from jaxworld.cli import main
from tests import wadkit
from tests.author.mock_server import completion, failure, mock_server

KEY = "sk-not-a-real-key-1234"


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    """Also keeps the command from turning on a compilation cache for the other tests."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "blocked").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "blocked"))
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)


def coin_game(when, wall="wood", **kinds):
    return {
        "terrain": {"legend": {".": {"wall": wall}, "c": {"kind": "coin"}}},
        "kinds": {"coin": {"colour": "red", "height": 64}} | kinds,
        "rules": [{"when": when, "then": ["reward(3)", "end()"]}],
    }


def test_errors_are_fed_back_until_a_world_plays(capsys):
    Path("mine.toml").write_text('# mine\n[terrain]\ngrid = "@c"\nlegend.c.floor_texture = "my_own_mistake"\n')
    Image.new("RGB", (8, 8)).save("sketch.png")
    replies = [
        completion('{"kinds": {"coin"', "length"),
        completion({"extends": "mine.toml"}),
        completion(coin_game("__import__('os').mkdir('ran')")),
        completion(coin_game("tick >= 0", "wod", gem={})),
        completion(coin_game("tick >= 9")),
    ]
    before = set(psutil.Process().children())
    with mock_server(*replies) as server:
        options = f"--endpoint {server.url} --edit mine.toml --image sketch.png --attempts 5 --json"
        assert main(["author", "A coin", "--out", "new/coin_game.toml", *options.split()]) == 0
    printed = capsys.readouterr()
    result = json.loads(printed.out)
    assert set(psutil.Process().children()) <= before

    prompts = [request["messages"][-1]["content"] for request in server.requests]
    assert prompts[0][0]["image_url"]["url"].startswith("data:image/jpeg;base64,")
    assert '"grid": "@c"' in prompts[0][1]["text"]
    assert "cut off" in prompts[1]
    assert "cannot name a file" in prompts[2]
    assert "rules[0].when: " in prompts[3]
    assert all(words in prompts[4] for words in ("called 'wod'", "no gem ever appears", "ends at once"))
    assert "my_own_mistake" not in prompts[4]
    assert not Path("ran").exists()

    assert [attempt["problem"] is None for attempt in result["attempts"]] == [False] * 4 + [True]
    played = result["played"]
    assert (played["things"], played["ended"], played["mean_return"]) == ({"player": 1, "coin": 1}, 4, 3)
    text = Path("new/coin_game.toml").read_text()
    assert text.startswith("# mine\n")
    assert KEY not in text + printed.out + printed.err
    with pytest.warns(jw.JaxworldWarning, match="my_own_mistake"):
        assert "rules" in jw.make("new/coin_game.toml").stages
    with Image.open("new/coin_game.gif") as preview:
        red, green, _ = np.asarray(preview.convert("RGB"))[120, 160].astype(int)
        assert preview.n_frames > 24
        assert red > 2 * green + 40


def test_attempts_are_bounded_and_a_failure_saves_nothing(capsys, monkeypatch):
    with mock_server(*[completion("No.")] * 3) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        assert main(["author", "A coin", "--out", "coin_game.toml", "--attempts", "2"]) == 2
    assert len(server.requests) == 2
    assert "Its last answer: No." in capsys.readouterr().err
    assert [path.name for path in Path().iterdir()] == ["blocked"]


def test_with_no_endpoint_it_says_how_to_start_one_and_contacts_nothing(capsys, monkeypatch):
    monkeypatch.setattr("socket.socket.connect", lambda *_: pytest.fail("it connected"))
    assert main(["author", "A coin", "--out", "coin_game.toml"]) == 2
    assert "llama-server" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([" ", "--out", "coin_game.toml"], "the instruction is empty"),
        (["a", "--out", "coin_game.txt"], "must end in .toml"),
        (["a", "--out", "base.toml"], "base.toml already exists"),
        (["a", "--out", "coin_game.toml", "--preview", "coin_game.doc"], "not a known format"),
        (["a", "--out", "coin_game.toml", "--image", "base.toml"], "not a whole image"),
        (["a", "--out", "coin_game.toml", "--edit", "broken.toml"], "broken.toml, line 2"),
        (["a", "--out", "base.toml", "--edit", "child.toml", "--overwrite"], "child.toml extends this file"),
        (["a", "--out", "coin_game.toml", "--timeout", "nan"], "timeout must be above 0"),
    ],
)
def test_the_users_mistakes_are_found_before_the_model_is_asked(arguments, message, capsys):
    Path("base.toml").write_text('[terrain]\ngrid = "@"')
    Path("child.toml").write_text('extends = "base.toml"')
    Path("broken.toml").write_text('[terrain]\ngrid = "@?"')
    with mock_server() as server:
        assert main(["author", *arguments, "--endpoint", server.url]) == 2
    assert message in capsys.readouterr().err
    assert not server.requests


@pytest.mark.parametrize(("limits", "message"), [((0.1, 2**40), "over 0.1 s"), ((60, 2**24), "GB of memory")])
def test_a_costly_trial_is_stopped(limits, message):
    before = set(psutil.Process().children())
    with Sandbox(*limits) as sandbox:
        with pytest.raises(jw.JaxworldError, match=message):
            sandbox.run(Draft.new("").to_toml(None), [], render_preview=False)
        assert set(psutil.Process().children()) <= before


@pytest.mark.parametrize(
    ("base", "options", "sent"),
    [(None, "", None), ("https://example.test/v1", "", None), ("same", "", KEY), (None, "--key-variable MINE", "own")],
)
def test_a_key_goes_only_to_the_server_that_it_is_for(monkeypatch, base, options, sent):
    monkeypatch.setenv("MINE", "own")
    with mock_server(failure(400, "no")) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url if base == "same" else base or "")
        assert main(["author", "A coin", "--out", "a.toml", "--endpoint", server.url, *options.split()]) == 2
    assert server.requests[0]["key"] == (sent and f"Bearer {sent}")


def test_the_model_is_told_no_folder(tmp_path):
    folder = tmp_path / "Jo Bloggs" / "secret plans"
    folder.mkdir(parents=True)
    wadkit.write_map(folder / "level", [wadkit.Room(wadkit.box(0, 0, 256, 256))], [wadkit.Thing(64, 64)])
    (folder / "mine.toml").write_text('terrain.wad = "./level"')
    with mock_server(completion({"terrain": {"map": "MAP09"}}), failure(400, "no")) as server:
        assert (
            main(["author", "Go on", "--out", "a.toml", "--endpoint", server.url, "--edit", f"{folder}/mine.toml"]) == 2
        )
    prompts = json.dumps(server.requests[1]["messages"][-1])
    assert "MAP09" in prompts
    assert not any(part in prompts for part in ("Bloggs", "plans", tmp_path.name))
