"""Bad configs are refused by file, line and cause, before anything is written."""

import sys

import pytest

import jaxworld as jw
from jaxworld.train import sweep
from jaxworld.train.sweeps.plan import read_plan

FUNCTION = 'function = "own.py:score"\n'
TRAIN = 'train = "run.toml"\n'


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    (tmp_path / "own.py").write_text("def score(trial):\n    return 0\n")
    (tmp_path / "broken.py").write_text("\n1 / 0\n")
    (tmp_path / "world.toml").write_text('terrain.grid = "@."')
    (tmp_path / "run.toml").write_text('steps = 100\nworld.source = "world.toml"')


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (FUNCTION + "trails = 3\nspace.x = [1]", "line 2: unknown key 'trails'. Did you mean 'trials'"),
        (FUNCTION + 'search = "tpe"\nspace.x = [1]', "line 2: a tpe search needs `trials`"),
        (FUNCTION + "trials = 1_000_000\nspace.x = [1]", "line 2: .* to 10,000"),
        (FUNCTION + "seeds = [1, 1]\nspace.x = [1]", "line 2: .* twice"),
        (FUNCTION + "[space]\nX = 3", r"line 3: X must be a list"),
        (FUNCTION + "[space]\nx = []", "line 3: x needs 1 to"),
        (FUNCTION + "[space]\nx = [1, 1.0]", "line 3: x lists 1 twice"),
        (FUNCTION + "[space]\nx = [1, nan]", "line 3: space.x cannot be nan"),
        (FUNCTION + "[space]\nx = { low = 0, hihg = 1 }", "line 3: .*Did you mean 'high'"),
        (FUNCTION + "[space]\nx = { low = 2, high = 1 }", "line 3: `low` .* must be below"),
        (FUNCTION + "[space]\nx = { low = 0, high = 1, log = true }", "line 3: .* above 0"),
        (FUNCTION + "[space]\nx = { low = 0.0, high = 1 }", "line 3: a grid cannot cover"),
        (FUNCTION + "[space]\nx = { low = 1, high = 1_000_000_000 }", "1,000,000,000 points; the limit is 10,000"),
        (FUNCTION + "space.x = [1]\nfixed.x = 1", "line 3: x is set twice"),
        (FUNCTION + TRAIN + "space.x = [1]", "exactly one thing"),
        ('function = "own.py:scroe"\nspace.x = [1]', "line 1: .*Did you mean 'score'"),
        ('function = "broken.py:score"\nspace.x = [1]', "line 1: .* at line 2: ZeroDivisionError"),
        ('function = "own.py"\nspace.x = [1]', "line 1: write the function as"),
        ('steps = 1\nworld.source = "maze"', "this is a training config"),
        (TRAIN + "[space]\nlearning_rate = [1]", "line 3: .*Did you mean 'ppo.learning_rate'"),
        (TRAIN + "[space]\nppo.gamma = [0.9]", "line 3: .*Did you mean 'ppo.discount'"),
        (TRAIN + "[space]\nppo.clip = [0.1]\nppo.discount = [0.5, 2]", "line 4: `discount` must be"),
        (TRAIN + "[space]\nppo.clip = [0.1]\n[fixed]\nppo.epochs = 0", "line 5: `epochs` must be"),
        (TRAIN + "[space]\nseed = [1, 2]", "line 3: set the seeds with `seeds`"),
        (TRAIN + 'metric = "retrun"\nspace.steps = [1]', "line 2: .*Did you mean 'return'"),
        (TRAIN + '[space]\nsteps = [1]\nparams."movement/frction" = [1]', "line 4: .*'movement/friction'"),
    ],
)
def test_a_bad_config_is_refused(tmp_path, text, message):
    (tmp_path / "sweep.toml").write_text(text)
    with pytest.raises(jw.JaxworldError, match=message) as raised:
        sweep(tmp_path / "sweep.toml", tmp_path / "out")
    assert str(raised.value).startswith(str(tmp_path / "sweep.toml"))
    assert not (tmp_path / "out").exists()


def test_a_loss_is_minimised_in_any_letter_case(tmp_path):
    (tmp_path / "sweep.toml").write_text(TRAIN + 'metric = "Loss"\nspace.steps = [1]')
    assert read_plan(tmp_path / "sweep.toml", None).describe()["direction"] == "minimise"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_from_windows_reads_as_a_clean_one(tmp_path, encoding):
    text = FUNCTION + "[space]\nC = [1, 2]\nadam.B1 = { low = 1, high = 3 }\n"
    (tmp_path / "sweep.toml").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    plan = read_plan(tmp_path / "sweep.toml", None)
    assert (list(plan.space), plan.num_trials) == (["C", "adam.B1"], 6)


@pytest.mark.parametrize(("package", "extra", "ray"), [("optuna", "sweep", None), ("ray", "ray", 1)])
def test_a_missing_extra_says_how_to_install_it(tmp_path, monkeypatch, package, extra, ray):
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(jw.JaxworldError, match=rf"pip install .*\[{extra}\]"):
        sweep({"space": {"x": [1]}}, tmp_path / "out", abs, ray=ray)
