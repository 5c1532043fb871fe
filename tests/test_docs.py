"""The manual's examples run as they are written."""

import re
from pathlib import Path

import pytest

import jaxworld as jw
from tests.conftest import run_as_a_user

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)


def test_the_api_page_runs(tmp_path):
    run_as_a_user("\n".join(blocks(ROOT / "docs" / "api.md", "python")), tmp_path)


@pytest.mark.parametrize("text", [text for page in PAGES for text in blocks(page, "toml") if "[terrain]" in text])
def test_whole_world_files_load(world_from, text):
    assert isinstance(world_from(text), jw.World)


def test_links_between_pages_lead_somewhere():
    links = [
        (page, link) for page in PAGES for link in re.findall(r"]\(([^)#:]+)[#)]", page.read_text(encoding="utf-8"))
    ]
    assert len(links) > 20
    assert [(page.name, link) for page, link in links if not (page.parent / link).exists()] == []
