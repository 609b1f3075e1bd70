"""Downloads, and the choice of Java."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from laneway.ops.stack import cache, java
from laneway.ops.stack.process import Command
from laneway.runtime.errors import LanewayError


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("LANEWAY_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def fetch(script, recipe="1"):
    def command(target):
        return Command(["sh", "-c", f'mkdir "$0"; {script}', target], target.parent)

    return cache.fetch("thing", recipe, "the thing", command)


def test_each_recipe_is_downloaded_once(root):
    with ThreadPoolExecutor(4) as pool:
        places = set(pool.map(lambda recipe: fetch("echo run >> runs", recipe), "11112222"))
    assert len(places) == 2
    assert (root / "runs").read_text() == "run\nrun\n"


def test_a_broken_download_is_explained_and_then_redone():
    with pytest.raises(LanewayError, match=r"(?s)Could not download the thing.*connection reset"):
        fetch('touch "$0/half"; echo connection reset; exit 1')
    assert [path.name for path in fetch('touch "$0/whole"').glob("[!.]*")] == ["whole"]


def test_downloads_are_readable_whatever_the_umask(root):
    before = os.umask(0o077)
    try:
        place = fetch("true")
    finally:
        os.umask(before)
    assert root.stat().st_mode & place.stat().st_mode & 0o005 == 0o005


def test_an_unusable_cache_names_the_variable(root):
    root.touch()
    with pytest.raises(LanewayError, match="Set LANEWAY_CACHE_DIR"):
        fetch("true")


@pytest.mark.parametrize(("version", "suits"), [("1.8", False), ("11", False), ("17", True), ("25", True)])
def test_only_a_recent_java_is_taken_from_path(version, suits, tmp_path, monkeypatch):
    program = tmp_path / "java"
    program.write_text(f"#!/bin/sh\necho java.home = /own; echo java.specification.version = {version}\n")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(cache, "conda", lambda *_: tmp_path)
    assert str(java.home()) == ("/own" if suits else f"{tmp_path}/lib/jvm")
