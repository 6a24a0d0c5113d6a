"""What the files that surgtwin hands on have in common."""

from importlib.metadata import version

SIGNATURE = {"written_by": f"surgtwin {version('surgtwin')}"}
"""Goes into every JSON file that describes an output."""

RECORD, DURATIONS = "export.json", "durations.csv"
"""The files of an export that are of no single video."""
