"""Recipes, the keys derived from them, and the addresses of results."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

STUDY = "study"
"""Stands in for the content ID in the address of a study-wide result."""


canonical = json.JSONEncoder(sort_keys=True, separators=(",", ":"), allow_nan=False).encode


def fingerprint(value: Any) -> str:
    """Return the SHA-256 of a JSON value, cut to 96 bits so that paths stay readable."""
    return hashlib.sha256(canonical(value).encode()).hexdigest()[:24]


@dataclass(frozen=True)
class Address:
    """Identifies a result by its recording's content ID, its stage, and its recipe's key."""

    content: str
    stage: str
    key: str

    @property
    def name(self) -> str:
        """Return the name of the result's folder without its ending, which is also that of its lock."""
        return f"{self.stage}-{self.key}"

    @property
    def path(self) -> str:
        """Return where the result lies, relative to the store."""
        return f"results/{self.content}/{self.stage}-{self.key}.zarr"

    @classmethod
    def parse(cls, path: str) -> Self:
        """Return the address in a path that ends with `CONTENT_ID/STAGE-KEY.zarr`."""
        *_, content, name = path.removesuffix(".zarr").split("/")
        stage, _, key = name.rpartition("-")
        return cls(content, stage, key)


@dataclass(frozen=True)
class ResultRecipe:
    """Holds all that affects a result's values, and nothing else."""

    stage: str
    version: int
    content: str
    settings: Mapping[str, Any]
    inputs: Mapping[str, str]
    """Keys of the results that it reads. One of the same video is named by its stage alone.

    One of another video is named `STAGE/CONTENT_ID`.
    """

    @cached_property
    def address(self) -> Address:
        """Return the result's address, whose key is the fingerprint of the whole recipe."""
        fields = {name: getattr(self, name) for name in self.__dataclass_fields__}
        return Address(self.content, self.stage, fingerprint(fields))
