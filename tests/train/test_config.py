from pathlib import Path

import pytest

import jaxworld as jw
from jaxworld.train import train
from jaxworld.train.config import read_config

EXPERIMENTS = Path(__file__).parents[2] / "experiments"
GOOD = 'steps = 100\n\n[world]\nsource = "maze"\nlevels = 1\n'


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (GOOD + "[ppo]\nlerning_rate = 1", "line 7.*Did you mean 'learning_rate'"),
        (GOOD + "[ppo]\ndiscount = 2", "line 7.*discount"),
        (GOOD + "[ppo]\nlearning_rate = nan", "line 7.*learning_rate"),
        (GOOD + "[ppo]\nhorizon = 30", "multiple of minibatches"),
        (GOOD + "[ppo]\nworlds = 16_000_000\nhorizon = 65536", "line 7.*Use fewer worlds"),
        (GOOD + '[agent]\nactions = ["none", "move_forwrd"]', "line 7.*Did you mean 'move_forward'"),
        (GOOD + '[randomise]\n"movement/friction" = [0.9, 0.8]', r"line 7.*\[low, high\]"),
        (GOOD + '[randomise]\n"movement/fiction" = [0.8, 0.9]', "line 7.*Did you mean 'movement/friction'"),
        (GOOD + 'resolution = [32, 64]\n[agent]\nencoder = "nature"', "line 8.*at least 36 pixels"),
        (GOOD + '[agent]\nencoder = "impala"\nobserve = "state"', 'needs observe = "pixels"'),
        (GOOD.replace("maze", "mase"), "line 4.*Did you mean 'maze'"),
        (GOOD.replace("steps = 100", ""), "steps"),
        ("version = 2\n" + GOOD, "version"),
    ],
)
def test_a_mistake_is_named_before_anything_is_written(tmp_path, text, message):
    (tmp_path / "run.toml").write_text(text)
    with pytest.raises(jw.JaxworldError, match=f"run.toml.*{message}"):
        train(tmp_path / "run.toml", tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_from_windows_reads_as_a_clean_one(tmp_path, encoding):
    (tmp_path / "clean.toml").write_text(GOOD)
    typed = GOOD.replace("[world]", "[World]").replace("maze", "Maze").replace("\n", "\r\n\r\n")
    (tmp_path / "typed.toml").write_bytes(typed.encode(encoding))
    assert read_config(tmp_path / "typed.toml") == read_config(tmp_path / "clean.toml")


@pytest.mark.parametrize(
    "path", [EXPERIMENTS / "quick.toml", *sorted(EXPERIMENTS.glob("agents/*.toml"))], ids=lambda path: path.stem
)
def test_the_published_configs_read(path):
    assert read_config(path).steps >= 100_000
