"""What the commands print."""

from rich.console import Console
from rich.table import Table

console = Console(markup=False, highlight=False, emoji=False)


def print_whole(table: Table) -> None:
    """A narrow terminal may wrap a row, but no cell is cut short."""
    table.width = console.measure(table, options=console.options.update_width(1000)).maximum
    console.print(table, crop=False)
