"""A checkpoint on disk: where it goes, what it may replace, and how damage is reported."""

import asyncio
import errno
import json
import resource
import shutil
from pathlib import Path

import numpy as np
import pytest

from jaxworld import Recorder
from jaxworld.errors import JaxworldError, JaxworldOSError
from jaxworld.storage import atomic
from jaxworld.storage.checkpoints import manifest
from jaxworld.storage.checkpoints.checkpoint import load, save
from jaxworld.storage.checkpoints.serialise import MAX_DEPTH


@pytest.fixture
def saved(tmp_path):
    save(tmp_path / "saved", {"values": np.arange(500), "name": "first"})
    return tmp_path / "saved"


def rewrite_manifest(folder, **changes):
    content = json.loads((folder / "manifest.json").read_text()) | changes
    del content["checksum"]
    (folder / "manifest.json").write_text(json.dumps(content | {"checksum": manifest.checksum(content)}))


@pytest.mark.parametrize("path", ["relative", "~/home", "new/parents/deep", "a b%20@1|é#?[x].v2", "a\\b/c", "../up"])
def test_paths_of_every_form_work(tmp_path, monkeypatch, path):
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    monkeypatch.setenv("HOME", str(tmp_path))
    save(path, np.arange(3))
    assert (Path(path).expanduser() / "manifest.json").is_file()
    assert load(path).tolist() == [0, 1, 2]


@pytest.mark.parametrize("path", ["", None, {"swapped": "arguments"}, "scheme://bucket/run"])
def test_what_is_no_local_path_is_refused(path):
    with pytest.raises(JaxworldError, match="expected the path of a local file or folder"):
        load(path)


def test_works_inside_an_event_loop_as_in_a_notebook(tmp_path):
    async def cell():
        save(tmp_path, np.arange(3))
        return load(tmp_path)

    assert asyncio.run(cell()).tolist() == [0, 1, 2]


@pytest.mark.parametrize("can_exchange", [True, False])
def test_overwrites_only_when_asked(saved, monkeypatch, can_exchange):
    if not can_exchange:
        monkeypatch.setattr(atomic, "_exchange", lambda *_: False)
    with pytest.raises(JaxworldOSError, match="overwrite=True"):
        save(saved, "second")
    assert load(saved)["name"] == "first"
    save(saved, "second", overwrite=True)
    assert load(saved) == "second"
    assert list(saved.parent.iterdir()) == [saved]


def test_overwrite_never_deletes_other_files(saved, tmp_path):
    (tmp_path / "manifest.json").write_text('{"name": "a web app"}')
    (saved / "notes.txt").write_text("mine")
    for path, message in {
        tmp_path: "not a jaxworld",
        saved / "notes.txt": "not a jaxworld",
        saved: "notes.txt",
    }.items():
        with pytest.raises(JaxworldError, match=message):
            save(path, 1, overwrite=True)
    assert (saved / "notes.txt").read_text() == "mine"


def test_full_disk_keeps_the_old_checkpoint(saved):
    noise = np.random.default_rng(0).random(2**20)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**22, limits[1]))
    try:
        with pytest.raises(JaxworldOSError, match="saved: cannot be written: File too large"):
            save(saved, noise, overwrite=True)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert load(saved)["name"] == "first"
    assert list(saved.parent.iterdir()) == [saved]


def test_failed_rename_puts_the_old_checkpoint_back(saved, monkeypatch):
    def rename(source, target, real=Path.rename):
        if source.name == "new":
            raise OSError(errno.EIO, "Input/output error")
        return real(source, target)

    monkeypatch.setattr(atomic, "_exchange", lambda *_: False)
    monkeypatch.setattr(Path, "rename", rename)
    with pytest.raises(JaxworldOSError, match="Input/output error"):
        save(saved, "second", overwrite=True)
    assert load(saved)["name"] == "first"


@pytest.mark.parametrize("damage", ["cut", "flip", "delete"])
def test_damage_to_any_file_is_found(saved, tmp_path, damage):
    files = [file.relative_to(saved) for file in saved.rglob("*") if file.is_file() and file.stat().st_size]
    assert len(files) > 2
    for number, name in enumerate(files):
        copy = shutil.copytree(saved, tmp_path / str(number))
        data = bytearray((copy / name).read_bytes())
        data[len(data) // 2] ^= 1
        (copy / name).write_bytes(data[: len(data) // 2] if damage == "cut" else data)
        if damage == "delete":
            (copy / name).unlink()
        with pytest.raises(JaxworldError, match=f"damaged: {name.as_posix()} "):
            load(copy)


def test_damaged_checkpoint_can_be_overwritten(saved):
    (saved / "manifest.json").write_bytes(b"")
    save(saved, "second", overwrite=True)
    assert load(saved) == "second"


def test_missing_and_foreign_paths_are_told_apart(tmp_path):
    (tmp_path / "file").write_text("text")
    for name, message in {"absent": "no such checkpoint", "file": "not a jaxworld", ".": "not a jaxworld"}.items():
        with pytest.raises(JaxworldError, match=message):
            load(tmp_path / name)


def test_newer_format_is_refused(saved):
    rewrite_manifest(saved, format_version=99, jaxworld_version="9.0")
    with pytest.raises(JaxworldError, match=r"newer format \(version 99, from jaxworld 9.0\).*Upgrade"):
        load(saved)


@pytest.mark.parametrize(
    ("tree", "message"),
    [
        ({"kind": "node", "type": "subprocess.Popen", "static": {}, "fields": {}}, "no such class"),
        ({"kind": "array", "form": "numpy", "shape": [7], "dtype": "int64", "data": "0"}, "damaged"),
        ({"kind": "riddle"}, "damaged"),
    ],
)
def test_manifest_that_describes_no_tree_is_refused(saved, tree, message):
    rewrite_manifest(saved, tree=tree)
    with pytest.raises(JaxworldError, match=message):
        load(saved)


def test_nesting_is_limited_both_ways(saved, tmp_path):
    tree = 0
    node = {"kind": "list", "items": [0]}
    for _ in range(MAX_DEPTH):
        tree = [tree]
        node = {"kind": "list", "items": [node]}
    save(tmp_path / "deep", tree)
    assert load(tmp_path / "deep") == tree
    with pytest.raises(JaxworldError, match="nested more than 100 deep"):
        save(tmp_path / "deeper", [tree])
    rewrite_manifest(saved, tree=node)
    with pytest.raises(JaxworldError, match="nested more than 100 deep"):
        load(saved)


def test_manifest_size_is_limited_both_ways(saved, tmp_path):
    long = "x" * manifest.MAX_MANIFEST_BYTES
    with pytest.raises(JaxworldError, match="the limit is 16,777,216"):
        save(tmp_path / "large", long)
    rewrite_manifest(saved, tree=long)
    with pytest.raises(JaxworldError, match="the limit is 16,777,216"):
        load(saved)


def test_a_checkpoint_does_not_tell_where_it_was_written(tmp_path):
    save(tmp_path / "saved", np.arange(3))
    files = [path for path in (tmp_path / "saved").rglob("*") if path.is_file()]
    assert len(files) > 2 and not [path for path in files if tmp_path.name.encode() in path.read_bytes()]


@pytest.mark.parametrize("name", ["latest", "long" * 20])
def test_a_checkpoint_that_a_kill_left_between_two_renames_is_found(tmp_path, monkeypatch, name):
    live = tmp_path / "live"
    killed = tmp_path / "killed"

    def rename_and_snapshot(source, target, real=Path.rename):
        """Copies the folder as a kill after the first rename would leave it."""
        real(source, target)
        if source == live / name:
            shutil.copytree(live, killed)

    save(live / name, [1])
    with monkeypatch.context() as patch:
        patch.setattr(atomic, "_exchange", lambda *_: False)
        patch.setattr(Path, "rename", rename_and_snapshot)
        save(live / name, [2], overwrite=True)
    assert not (killed / name).exists()
    assert load(killed / name) == [1]
    with pytest.raises(JaxworldError, match="already exists"):
        save(killed / name, [3])
    assert [path.name for path in killed.iterdir()] == [name]


@pytest.mark.parametrize("write", [lambda path: save(path, [1]), Recorder])
def test_a_url_that_was_made_a_path_is_not_written_to_the_local_disk(tmp_path, monkeypatch, write):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(JaxworldError, match="'memory://bucket/x'"):
        write(Path("memory://bucket/x"))
    assert not list(tmp_path.iterdir())
