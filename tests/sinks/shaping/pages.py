"""The examples on a page of the manual."""

import re

from tests.support.paths import ROOT


def page(name):
    return (ROOT / "docs" / name).read_text("utf-8")


def blocks(name, language):
    return re.findall(rf"```{language}\n(.*?)```", page(name), re.DOTALL)


def write_files(name, folder):
    """Each block that begins with a comment naming a file becomes that file."""
    for text, file in re.findall(r"```\w+\n(# (\w+\.\w+)\n.*?)```", page(name), re.DOTALL):
        (folder / file).write_text(text)
