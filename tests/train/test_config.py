"""Reading a training config, and the errors for a bad one."""

import tomllib
from pathlib import Path

import pytest

import jaxworld as jw
from jaxworld.train import train
from jaxworld.train.config import TrainConfig, read_config
from jaxworld.train.ppo.config import PpoTable
from jaxworld.train.pqn import PqnTable
from jaxworld.train.rl.config import AgentTable
from jaxworld.train.sweeps.config import PruneTable, SweepTable
from jaxworld.train.sweeps.space import Range

EXPERIMENTS = Path(__file__).parents[2] / "experiments"
VALID = 'steps = 100\n\n[world]\nsource = "maze"\nlevels = 1\n'


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (VALID + "[ppo]\nlerning_rate = 1", "line 7.*Did you mean 'learning_rate'"),
        (VALID + "[ppo]\ndiscount = 2", "line 7.*discount"),
        (VALID + "[ppo]\nlearning_rate = nan", "line 7.*learning_rate"),
        (VALID + "[ppo]\nhorizon = 30", "multiple of minibatches"),
        (VALID + "[ppo]\nworlds = 16_000_000\nhorizon = 65536", "line 7.*Use fewer worlds"),
        (VALID + '[agent]\nactions = ["none", "move_forwrd"]', "line 7.*Did you mean 'move_forward'"),
        (VALID + '[randomise]\n"movement/friction" = [0.9, 0.8]', r"line 7.*\[low, high\]"),
        (VALID + '[randomise]\n"movement/fiction" = [0.8, 0.9]', "line 7.*Did you mean 'movement/friction'"),
        (VALID + 'resolution = [32, 64]\n[agent]\nencoder = "nature"', "line 8.*at least 36 pixels"),
        (VALID + '[agent]\nencoder = "impala"\nobserve = "state"', 'needs observe = "pixels"'),
        (VALID.replace("maze", "mase"), "line 4.*Did you mean 'maze'"),
        (VALID.replace("steps = 100", ""), "steps"),
        ("version = 2\n" + VALID, "version"),
    ],
)
def test_a_bad_config_is_refused_before_anything_is_written(tmp_path, text, message):
    (tmp_path / "run.toml").write_text(text)
    with pytest.raises(jw.JaxworldError, match=f"run.toml.*{message}"):
        train(tmp_path / "run.toml", tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("word", "key"), [("gamma", "discount"), ("num_envs", "worlds"), ("gae_lambda", "trace_decay")]
)
def test_another_librarys_word_in_a_file_is_answered_with_our_key(tmp_path, word, key):
    (tmp_path / "run.toml").write_text(f"{VALID}[ppo]\n{word} = 1")
    with pytest.raises(jw.JaxworldError, match=f"line 7: unknown key '{word}'.*(called|mean) [`']{key}"):
        read_config(tmp_path / "run.toml")


@pytest.mark.parametrize(
    ("word", "key"),
    [
        ("gamma", "ppo.discount"),
        ("ppo.num_envs", "ppo.worlds"),
        ("ppo.frame_skip", "agent.repeat"),
        ("ppo.total_timesteps", "steps"),
        ("env_id", "world.source"),
    ],
)
def test_another_librarys_word_in_an_override_is_answered_with_our_key(word, key):
    config = read_config({"steps": 100, "world": {"source": "maze"}})
    with pytest.raises(jw.JaxworldError, match=f"--set: unknown key '{word}'. Did you mean '{key}'"):
        config.with_overrides({word: 1}, "--set")


@pytest.mark.parametrize("table", [TrainConfig, AgentTable, PpoTable, PqnTable, SweepTable, PruneTable, Range])
def test_every_synonym_leads_to_a_key_and_is_none_itself(table):
    for word, key in table.synonyms.items():
        assert word not in table.model_fields
        *parents, name = key.split(".")
        owner = TrainConfig.model_fields[parents[0]].annotation if parents else table
        assert name in owner.model_fields


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_from_windows_reads_as_a_clean_one(tmp_path, encoding):
    (tmp_path / "clean.toml").write_text(VALID)
    typed = VALID.replace("[world]", "[World]").replace("maze", "Maze").replace("\n", "\r\n\r\n")
    (tmp_path / "typed.toml").write_bytes(typed.encode(encoding))
    assert read_config(tmp_path / "typed.toml") == read_config(tmp_path / "clean.toml")


@pytest.mark.parametrize(
    "path", [EXPERIMENTS / "quick.toml", *sorted(EXPERIMENTS.glob("agents/*.toml"))], ids=lambda path: path.stem
)
def test_the_published_configs_read(path):
    assert read_config(path).steps == tomllib.loads(path.read_text())["steps"]
