"""The manual builds, and its examples run as they are written."""

import contextlib
import os
import re
import runpy
import shlex
import tomllib
from pathlib import Path

import pytest

import jaxworld as jw
from jaxworld.backend.promotion import standard_promotion
from jaxworld.cli.app import parse
from jaxworld.train.config import read_config
from tests.conftest import run_as_a_user

ROOT = Path(__file__).parents[1]
PAGES = {page.name: page for page in (ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")))}
TINY_RUN = 'steps = 64\nworld.source = "maze"\nagent.observe = "state"\nppo = { worlds = 4, horizon = 8 }'


def blocks(page, language):
    """A block marked `py`, and not `python`, needs a model that the reader has trained."""
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)


def test_the_quick_start_runs_in_a_new_process(tmp_path):
    pytest.importorskip("vizdoom")
    run_as_a_user("\n".join(blocks(PAGES["index.md"], "python")), tmp_path)
    for name in ("index.md", "README.md"):
        (config,) = map(tomllib.loads, blocks(PAGES[name], "toml"))
        assert read_config(config) == read_config(ROOT / "experiments" / "quick.toml")


@pytest.mark.parametrize("name", [name for name in PAGES if name != "index.md" and blocks(PAGES[name], "python")])
def test_a_pages_python_runs(name, tmp_path, monkeypatch):
    pytest.importorskip("vizdoom")
    if "import gymnax_env" in "".join(blocks(PAGES[name], "python")):
        pytest.importorskip("gymnax")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "experiments").mkdir()
    (tmp_path / "experiments" / "quick.toml").write_text(TINY_RUN)  # the real one takes a minute
    (tmp_path / "page.py").write_text("\n".join(blocks(PAGES[name], "python")), encoding="utf-8")
    # Adam and gymnax's wrappers fail under strict promotion.
    calls_others = re.search(r"optimiser\.update\(|gymnax import wrappers", PAGES[name].read_text("utf-8"))
    with standard_promotion() if calls_others else contextlib.nullcontext():
        assert any(not key.startswith("__") for key in runpy.run_path("page.py"))


@pytest.mark.parametrize("name", PAGES)
def test_a_pages_commands_are_understood_and_its_files_exist(name):
    text = "\n".join(blocks(PAGES[name], "sh")).replace("\\\n", " ")
    variables = {key: shlex.split(value)[0] for key, value in re.findall(r"^(\w+)=(.*)", text, re.M)}
    for line in re.findall(r"^ *jaxworld (.*?)&?$", text, re.M):
        parse(shlex.split(re.sub(r"\$(\w+)", lambda found: variables.get(found[1], "01"), line), comments=True))
    named = re.findall(r"\b(?:experiments|benchmarks|docs)/[\w/.]+\.(?:toml|py)", PAGES[name].read_text("utf-8"))
    assert [path for path in named if not (ROOT / path).exists()] == []


@pytest.mark.parametrize(
    "text", [text for page in PAGES.values() for text in blocks(page, "toml") if "[terrain]" in text]
)
def test_whole_world_files_load(world_from, text):
    assert isinstance(world_from(text), jw.World)


def test_every_world_has_a_picture_and_a_page_that_is_true():
    pytest.importorskip("vizdoom")
    maker = runpy.run_path(str(ROOT / "docs" / "make_worlds.py"))
    assert (maker["FOLDER"] / "index.md").read_text(encoding="utf-8") == maker["index_page"]()
    for name in maker["list_worlds"]():
        page = maker["FOLDER"] / f"{maker['stem_of'](name)}.md"
        assert page.read_text(encoding="utf-8") == maker["page_of"](name) and page.with_suffix(".png").exists()


def test_the_manual_builds_in_strict_mode_and_the_readmes_links_lead_somewhere(tmp_path):
    config = pytest.importorskip("mkdocs.config").load_config(os.fspath(ROOT / "mkdocs.yml"), site_dir=str(tmp_path))
    pytest.importorskip("mkdocs.commands.build").build(config)
    assert config.strict and (tmp_path / "worlds" / "maze" / "index.html").exists()
    links = re.findall(r"]\(([^)#:]+)[#)]", PAGES["README.md"].read_text(encoding="utf-8"))
    assert links and [link for link in links if not (ROOT / link).exists()] == []
