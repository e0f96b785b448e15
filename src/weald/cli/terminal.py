"""Results on standard output, and notes, progress and one-line errors on standard error."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from difflib import get_close_matches
from typing import Any

import click

_INTERRUPTED = 130


def run(command: click.Command, arguments: Sequence[str] | None) -> int:
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: note(str(message))
        try:
            return command.main(arguments, "weald", standalone_mode=False) or 0
        except click.exceptions.NoArgsIsHelpError as error:
            error.show()
            return error.exit_code
        except click.ClickException as error:
            return _fail(error.format_message(), error.exit_code)
        except click.Abort:
            return _fail("Interrupted.", _INTERRUPTED)
        except OSError as error:
            return _fail(f"{error.filename}: {error.strerror}." if error.filename else str(error))
        except MemoryError:
            return _fail("Out of memory. Use fewer rows or columns, or a smaller model.")
        except (ValueError, TypeError, ImportError) as error:
            return _fail(str(error))


def _fail(message: str, status: int = 1) -> int:
    say(f"Error: {' '.join(message.splitlines())}", err=True)
    return status


def note(message: str) -> None:
    say(f"Note: {' '.join(message.splitlines())}", err=True)


def say(line: str = "", *, err: bool = False) -> None:
    click.echo(printable(line), err=err)


def printable(text: str) -> str:
    """With control characters spelt out, so that a table's text cannot steer the terminal."""
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)


def say_table(rows: Sequence[Sequence[str]]) -> None:
    """The first column to the left, and the others to the right."""
    from rich.cells import cell_len

    cells = [list(map(printable, row)) for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    for name, *rest in cells:
        padded = (" " * (width - cell_len(cell)) + cell for cell, width in zip(rest, widths[1:], strict=True))
        say("  ".join([name + " " * (widths[0] - cell_len(name)), *padded]).rstrip())


def shows_progress() -> int:
    """As estimators take it for `verbose`."""
    return int(sys.stderr.isatty())


def working(description: str) -> AbstractContextManager[Any]:
    """A spinner, for a step of unknown length."""
    from rich.console import Console

    return Console(stderr=True).status(description) if shows_progress() else nullcontext()


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def nearest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the closest of the known names, if one is close."""
    by_folded = {each.casefold(): each for each in known}
    close = get_close_matches(name.casefold(), by_folded, n=1)
    return f"Did you mean {by_folded[close[0]]!r}?" if close else ""
