"""The WAD container: lumps, namespaces, maps and damaged files."""

import hashlib
import importlib.util
import struct
import zipfile

import pytest

from jaxworld.errors import JaxworldError, JaxworldFileNotFoundError, JaxworldOSError, JaxworldValueError
from jaxworld.worlds.formats.wad.container import MAX_BYTES, MAX_LUMPS, Wad, installed_iwad
from tests import wadkit

ROOM = wadkit.draw([wadkit.Room(wadkit.box(0, 0, 128, 128))], [wadkit.Thing(64, 64)])


def test_lumps_match_in_any_case_and_the_last_duplicate_wins(tmp_path):
    path = wadkit.write_wad(tmp_path / "a.wad", [("NOTE", b"old"), ("note\0xyz", b"new")])
    path.chmod(0o444)
    wad = Wad.open(path)
    assert wad.lump("Note").data == b"new"
    assert wad.lump("absent") is None
    assert wad.digest == hashlib.sha256(path.read_bytes()).hexdigest()
    assert not wad.is_iwad


def test_namespaces_keep_equal_names_apart(tmp_path):
    lumps = [
        *[("FF_START", b""), ("F1_START", b""), ("STEP1", b"flat"), ("F1_END", b""), ("F_END", b"")],
        *wadkit.in_namespace("PP", [("STEP1", b"patch")]),
        *wadkit.in_namespace("SS", [("STEP1", b"sprite")]),
        *wadkit.in_namespace("TX", [("STEP1", b"texture")]),
        ("STEP1", b"plain"),
    ]
    wad = Wad.open(wadkit.write_wad(tmp_path / "a.wad", lumps))
    contents = [
        wad.lump("step1", namespace).data for namespace in ("flats", "patches", "sprites", "textures", "global")
    ]
    assert contents == [b"flat", b"patch", b"sprite", b"texture", b"plain"]
    assert list(wad.namespace("flats")) == ["STEP1"]


def test_maps_of_any_name_and_format_are_listed_in_file_order(tmp_path):
    lumps = [
        *wadkit.map_lumps(ROOM, "udmf", "office")[:-1],
        *wadkit.map_lumps(ROOM, "doom", "E1M1"),
        *wadkit.map_lumps(ROOM, "hexen", "ARENA"),
        ("DECORATE", b"actor Thing {}"),
    ]
    wad = Wad.open(wadkit.write_wad(tmp_path / "a.wad", lumps))
    assert wad.maps == ["OFFICE", "E1M1", "ARENA"]
    assert list(wad.find_map(None)[1]) == ["TEXTMAP"]
    assert "BEHAVIOR" not in wad.find_map("e1m1")[1]


def test_an_empty_lump_may_have_any_offset(tmp_path):
    path = tmp_path / "a.wad"
    path.write_bytes(b"PWAD" + struct.pack("<4i8s", 1, 12, -99, 0, b"MARK"))
    assert Wad.open(path).lump("MARK").data == b""


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "is empty"),
        (b"PWAD\1", "cut off at byte 5"),
        (b"<!DOCTYPE html>", "not a WAD file: it starts with b'<!DO'"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"PWAD" + struct.pack("<2i", 2, 12), "cut off.*ends at byte 44"),
        (b"PWAD" + struct.pack("<2i", -1, 12), "header is damaged"),
        (b"PWAD" + struct.pack("<2i", 1, -16), "header is damaged"),
        (b"PWAD" + struct.pack("<2i", MAX_LUMPS + 1, 12), f"limit is {MAX_LUMPS:,}"),
        (b"PWAD" + struct.pack("<4i8s", 1, 12, 20, 99, b"THINGS"), r"lump 0 \('THINGS'\) claims bytes 20 to 119"),
        (b"PWAD" + struct.pack("<4i8s", 1, 12, 20, -4, b"THINGS"), "lump 0"),
    ],
)
def test_a_bad_file_is_named_with_its_cause(tmp_path, data, cause):
    path = tmp_path / "bad.wad"
    path.write_bytes(data)
    with pytest.raises(JaxworldError, match=rf"bad\.wad: .*{cause}"):
        Wad.open(path)


def test_each_path_that_is_not_a_wad_has_its_own_error(tmp_path):
    with zipfile.ZipFile(tmp_path / "mod.pk3", "w") as archive:
        archive.writestr("maps/map01.wad", b"")
    with (tmp_path / "huge.wad").open("wb") as file:
        file.truncate(MAX_BYTES + 1)
    for name, error, cause in [
        ("mod.pk3", JaxworldValueError, "zip or pk3"),
        ("huge.wad", JaxworldValueError, "limit is 512 MB"),
        ("", JaxworldValueError, "a directory"),
        ("gone.wad", JaxworldFileNotFoundError, "no such file"),
        ("mod.pk3/map01.wad", JaxworldOSError, "cannot read"),
    ]:
        with pytest.raises(error, match=cause):
            Wad.open(tmp_path / name)


def test_freedoom_is_found_in_the_installed_package():
    first, second = (Wad.open(installed_iwad(name)) for name in ("Freedoom1", "freedoom2"))
    assert first.is_iwad
    assert first.maps == [f"E{episode}M{level}" for episode in range(1, 5) for level in range(1, 10)]
    assert second.maps == [f"MAP{level:02}" for level in range(1, 33)]


def test_without_the_extra_the_message_says_how_to_install_it(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(JaxworldError, match=r'pip install "\.\[doom\]".*your own IWAD'):
        installed_iwad("freedoom2")
