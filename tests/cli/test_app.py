"""What every command shares, and `jaxworld info`."""

import json
import os
import subprocess
import sys

import jax
import pytest

from jaxworld.cli import app, info, main
from jaxworld.cli.arguments import WorldOptions, parse_levels


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    """Also keeps the commands from turning on a compilation cache for the other tests."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "blocked").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "blocked"))


def test_the_overview_and_the_version_are_printed(capsys):
    assert (main([]), main(["--version"]), main(["rollout", "--help"])) == (0, 0, 0)
    out = capsys.readouterr().out
    assert all(part in out for part in (*app.COMMANDS, "jaxworld 0.", "--no-monsters"))


def test_info_lists_the_worlds(capsys):
    assert main(["info", "--json"]) == 0
    assert {"maze", "freedoom1", "freedoom2"} <= json.loads(capsys.readouterr().out)["worlds"].keys()


def test_a_users_text_is_not_read_as_markup(tmp_path, capsys):
    (tmp_path / "[b]a.toml").write_text('description = "[/red] :smile:"\nterrain.grid = "@."')
    assert main(["info", "[b]a.toml"]) == 0
    out = capsys.readouterr().out
    assert "[b]a.toml" in out
    assert "[/red] :smile:" in out


def test_a_warning_is_one_line_on_stderr_beside_clean_json(tmp_path, capsys):
    (tmp_path / "a.toml").write_text('[terrain]\ngrid = "@#"\nlegend."#".wall = "brik"')
    assert main(["info", "a.toml", "--json"]) == 0
    out, err = capsys.readouterr()
    assert json.loads(out)["missing_pictures"] == ["brik"]
    assert err.startswith("warning: a.toml")
    assert err.count("\n") == 1


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("rolout maze", "Did you mean 'rollout'?"),
        ("info mase --json", "Did you mean 'maze'?"),
        ("info --skill 2", "name one"),
        ("info maze --levels 5:2", "--levels must be"),
        ("info maze --levels 0:99999999999", "the limit is 500,000"),
        ("rollout maze --worlds 0", "--worlds must be"),
        ("rollout maze --steps -1", "--steps must be"),
        ("rollout maze --seed -1", "--seed must be"),
        ("rollout maze --resolution 64", "HEIGHTxWIDTH"),
        ("rollout maze --resolution 0x64", "the height must be"),
        ("rollout maze --view dept", "Did you mean 'depth'?"),
        ("rollout maze --out a.avi", ".mp4, .gif or .png"),
        ("rollout maze --out blocked/a.png", "blocked"),
        ("rollout maze --worlds 1000000000000", "GB of memory"),
        ("rollout maze --steps 1000000000 --out a.mp4", "a video of 1,000,000,000 frames"),
    ],
)
def test_bad_input_is_one_line_and_status_2(capsys, line, message):
    assert main(line.split()) == 2
    out, err = capsys.readouterr()
    assert (out, err.count("\n")) == ("", 1)
    assert message in err


def test_an_unknown_flag_is_status_2(capsys):
    assert main(["rollout", "maze", "--wrlds", "3"]) == 2
    assert "--wrlds" in capsys.readouterr().err


def test_ctrl_c_is_quiet(monkeypatch, capsys):
    def interrupted():
        raise KeyboardInterrupt

    monkeypatch.setattr(info, "list_worlds", interrupted)
    assert main(["info"]) == 130
    assert capsys.readouterr() == ("", "")


def test_a_closed_pipe_is_quiet():
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([sys.executable, "-m", "jaxworld", "info"], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


@pytest.mark.parametrize(("folder", "chosen"), [("cache", None), ("blocked", None), ("cache", "mine")])
def test_compilations_are_cached_where_that_is_possible_and_not_yet_chosen(tmp_path, monkeypatch, folder, chosen):
    option = "jax_compilation_cache_dir"
    before = jax.config.values[option]
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / folder))
    jax.config.update(option, chosen)
    try:
        assert main(["info"]) == 0
        assert jax.config.values[option] == (chosen or {"cache": str(tmp_path / "cache" / "jaxworld")}.get(folder))
    finally:
        jax.config.update(option, before)


def test_flags_become_the_options_of_make():
    assert (parse_levels("200"), list(parse_levels(":2, 7,10:12"))) == (200, [0, 1, 7, 10, 11])
    options = WorldOptions(map="map01,map02", textures=["brick,3"], no_monsters=True).for_make()
    assert (options["map"], options["textures"], options["monsters"]) == (["map01", "map02"], ["brick", 3], False)
    assert WorldOptions(textures=[]).for_make()["textures"] is True
    assert set(WorldOptions().for_make().values()) == {None}
