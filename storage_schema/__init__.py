"""The store on disk: array declarations, keys, commit and reader. `docs/format.md` is its specification."""

FORMAT_VERSION = 1


class StoreError(Exception):
    """A stored result is absent, damaged or of a format that this release cannot read."""


def check_format(what: object, version: int) -> None:
    """Raise StoreError if a format version is newer than this release can read."""
    if version > FORMAT_VERSION:
        raise StoreError(
            f"{what} has format {version}, and this surgtwin reads formats up to {FORMAT_VERSION}. "
            "Upgrade surgtwin."
        )
