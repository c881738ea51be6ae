"""Terminal output. Names and values from users' data are never read as markup or escape codes."""

import io
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import override

from rich.console import Console
from rich.table import Table
from rich.text import Text
lazy from rich.progress import (
    BarColumn,
    Progress,
    TaskProgressColumn,
    TextColumn,
    TimeRemainingColumn,
)

STATUS_STYLES = frozendict(stable="green", warn="yellow", page="bold red", inconclusive="cyan")

_PIPE_WIDTH = 10_000  # Wide enough that output to a pipe or a file is never wrapped.


class _Console(Console):
    @override
    def on_broken_pipe(self) -> None:
        """Raise instead of exiting with 1, which `--fail-on` reserves for drift."""
        self.quiet = True
        raise BrokenPipeError


def escape_text(text: object) -> str:
    r"""Return `text` with each unprintable character replaced by its escape sequence.

    >>> print(escape_text("[red]Zürich\x1b[2J\n"))
    [red]Zürich\x1b[2J\n
    """
    return "".join(
        character if character.isprintable() else character.encode("unicode_escape").decode()
        for character in str(text)
    )


def style_text(text: object, style: str = "") -> Text:
    """Return `text`, escaped, in a rich `style`."""
    return Text(escape_text(text), style)


def create_console(stderr: bool = False) -> Console:
    """Return a console on standard output, or standard error, with markup disabled."""
    stream = sys.stderr if stderr else sys.stdout
    if isinstance(stream, io.TextIOWrapper):
        stream.reconfigure(errors="backslashreplace")
    width = None if stream.isatty() else _PIPE_WIDTH
    return _Console(stderr=stderr, width=width, markup=False, emoji=False, highlight=False)


def print_line(text: object = "", style: str = "", *, stderr: bool = False) -> None:
    """Print `text`, escaped and unwrapped."""
    create_console(stderr).print(style_text(text, style), soft_wrap=True)


def print_note(text: object) -> None:
    """Print a note on standard error, so that it is visible when the output is piped."""
    print_line(f"note: {text}", "yellow", stderr=True)


def create_table(
    headings: Sequence[str], rows: Iterable[Sequence[object]], right_aligned: Iterable[str] = ()
) -> Table:
    """Return a table without borders.

    Args:
        headings: The column names.
        rows: The cells. Each is any value, or the result of `style_text`.
        right_aligned: The headings of the numeric columns.
    """
    table = Table(box=None, pad_edge=False, header_style="bold")
    numeric_headings = set(right_aligned)
    for heading in headings:
        table.add_column(
            style_text(heading),
            justify="right" if heading in numeric_headings else "left",
            overflow="fold",
        )
    for row in rows:
        table.add_row(*(cell if isinstance(cell, Text) else style_text(cell) for cell in row))
    return table


@contextmanager
def show_progress(label: str) -> Iterator[Callable[[float], None]]:
    """Show a progress bar if standard error is a terminal.

    Yields:
        A callback that takes the completed fraction, from 0 to 1.
    """
    if not sys.stderr.isatty():
        yield lambda fraction: None
        return
    with Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeRemainingColumn(),
        console=create_console(stderr=True),
        transient=True,
        redirect_stdout=False,
    ) as progress:
        task = progress.add_task(escape_text(label), total=1.0)
        yield lambda fraction: progress.update(task, completed=fraction)
