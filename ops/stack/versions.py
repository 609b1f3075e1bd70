"""Which release of a server a stack runs: the one that made its data, or else the one that is asked for."""

import os
import re
from dataclasses import dataclass

from ...runtime.errors import LanewayError
from .service import Site


@dataclass(frozen=True)
class Releases:
    variable: str
    default: str
    oldest: str

    def asked(self) -> str:
        version = os.environ.get(self.variable) or self.default
        whole = re.fullmatch(r"\.".join("[0-9]+" for _ in self.default.split(".")), version)
        if not whole or numbers(version) < numbers(self.oldest):
            raise LanewayError(
                f"{self.variable} is {version!r}. Write a whole version, as in {self.default}, "
                f"that is {self.oldest} or later."
            )
        return version

    def settle(self, site: Site, original: Site | None = None) -> str:
        """A new standby, or a new node of a cluster, runs what its `original` does."""
        version = self._of(site) or (original and self._of(original)) or self.asked()
        if os.environ.get(self.variable) and version != self.asked():
            raise LanewayError(
                f"The data in {site.directory.parent} is from version {version}, and {self.variable} is "
                f"{self.asked()}. Unset it, use another --dir, or first run `laneway dev down --erase`."
            )
        if not (site.directory / "data").exists():
            (site.directory / "version").write_text(version)
        return version

    def _of(self, site: Site) -> str | None:
        note = site.directory / "version"
        if not (site.directory / "data").exists():
            return None
        return note.read_text() if note.exists() else self.default


def numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, version.split(".")))
