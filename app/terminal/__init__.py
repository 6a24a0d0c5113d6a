"""What the commands print."""

from rich.console import Console

console = Console(markup=False, highlight=False, emoji=False)
