"""What one run of a command tells its user: progress, notes, a summary, and errors."""

from __future__ import annotations

import atexit
import dis
import gc
import io
import json
import re
import sys
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from importlib.util import find_spec
from types import TracebackType
from typing import TYPE_CHECKING, Any

import typer

from kinshap._runtime.warning_types import UnseenLabelWarning

if TYPE_CHECKING:
    from rich.console import Console

BAD_INPUT, INTERRUPTED = 2, 130

_PYTHON_OPTION = re.compile(
    r'\b(dependence|method|output|max_evaluations|tolerance|pairs)="?([\w.,]*\w)"?'
)
_MOST_FROM_A_LINE = 20
_LIBRARY_CHANGES = (DeprecationWarning, FutureWarning, PendingDeprecationWarning, ResourceWarning)


class Run:
    """The terminal of one command. As a context manager, it turns mistakes into messages."""

    def __init__(self, command: str, as_json: bool, shorten: Callable[[str], str] = str) -> None:
        self.command = command
        """The command line that repeats the run."""
        self.notes: list[str] = []
        """Sentences on what was done to the inputs, warnings included, for the saved outputs."""
        self.if_stopped: str | None = None
        """What the user should know if the run ends early."""
        self._as_json, self._shorten = as_json, shorten
        self._remarks: list[str] = []
        self._warnings: list[str] = []
        self._by_line: dict[tuple[str, int], set[str]] = defaultdict(set)
        self._filters = warnings.catch_warnings()

    def __enter__(self) -> Run:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        # Collecting the libraries' objects at exit takes a fifth of a short command's time.
        atexit.unregister(gc.freeze)
        atexit.register(gc.freeze)
        self._filters.__enter__()
        warnings.showwarning = self._show_warning
        # A model without column names gets the table's, in an order that a note states.
        warnings.filterwarnings("ignore", "X has feature names, but")
        # The command names an unseen label itself, once for all parts and with its line.
        warnings.simplefilter("ignore", UnseenLabelWarning)
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._filters.__exit__(None, None, None)
        if isinstance(error, KeyboardInterrupt):
            self._fail("Interrupted. No file was left half-written.", INTERRUPTED)
        if isinstance(error, Exception) and (message := _mistake(error)) is not None:
            where = [n for n in getattr(error, "__notes__", []) if n.startswith("This was in")]
            self._fail(" ".join([message, *where]), BAD_INPUT)
        if isinstance(error, Exception) and not isinstance(error, BrokenPipeError):
            error.add_note("This is a fault in kinshap. Please report it with the lines above.")

    def note(self, sentence: str, is_saved: bool = True) -> None:
        if sentence not in self._remarks:
            self._remarks.append(sentence)
            if is_saved:
                self._save(sentence)

    def _save(self, sentence: str) -> None:
        if (sentence := self._shorten(sentence)) not in self.notes:
            self.notes.append(sentence)

    def warn(self, sentence: str, saved: str | None = None) -> None:
        """A note that the user sees at once, on standard error. Outputs hold `saved` if given."""
        if sentence not in self._warnings:
            self._save(saved or sentence)
            self._warnings.append(sentence)
            print(f"Warning: {_plain(sentence)}", file=sys.stderr)

    def stage(self, doing: str) -> AbstractContextManager[Any]:
        """A spinner in a terminal, for work that has no progress bar."""
        return _console(stderr=True).status(f"{doing}…") if sys.stderr.isatty() else nullcontext()

    def finish(self, record: Mapping[str, Any], *blocks: str | Sequence[Sequence[str]]) -> None:
        """Print `record` under --json, or else the blocks: paragraphs, and tables with a header."""
        notes = self._remarks
        if self._as_json:
            more = {"notes": notes, "warnings": self._warnings, "command": self.command}
            text = json.dumps({**record, **more}, default=lambda number: number.tolist())
            # JSON has no NaN or infinity.
            print(json.dumps(json.loads(text, parse_constant=lambda _: None), indent=2))
            return
        console = _console()
        written = [f"Wrote {path}" for path in record.get("files", ())]
        for block in (*notes, *blocks, *written):
            if isinstance(block, str):
                console.print(_plain(block), soft_wrap=not console.is_terminal)
            else:
                console.print(_table(block))

    def _show_warning(
        self, message: Any, category: type[Warning], filename: str, lineno: int, *_: Any, **__: Any
    ) -> None:
        if issubclass(category, _LIBRARY_CHANGES):
            return
        # Each of thousands of parts can have a wording of its own.
        text, shown = _with_flags(" ".join(str(message).split())), self._by_line[filename, lineno]
        if len(shown) < _MOST_FROM_A_LINE:
            shown.add(text)
        self.warn(text if text in shown else "There were more warnings, which are left out.")

    def _fail(self, message: str, status: int) -> None:
        message += f" {self.if_stopped}" if self.if_stopped else ""
        if self._as_json:
            print(json.dumps({"error": message}))
        print(f"Error: {_plain(message)}", file=sys.stderr)
        raise typer.Exit(status) from None


def check_extra(needer: str, extra: str, *modules: str) -> None:
    if not all(map(find_spec, modules)):
        raise ValueError(f'{needer} needs an extra. In the clone, run: pip install ".[{extra}]"')


def first_line(error: BaseException) -> str:
    """Another library's error, short enough to quote."""
    return (str(error).strip().partition("\n")[0] or type(error).__name__)[:300]


def _mistake(error: Exception) -> str | None:
    """The message for an error that the user can fix, or None for a fault of ours."""
    if isinstance(error, BrokenPipeError):
        return None
    for note in getattr(error, "__notes__", []):
        if note.startswith("The model raised"):
            return f"{note.rstrip('.')}: {first_line(error)}"
    if isinstance(error, OSError):
        return f"{error.filename}: {error.strerror}." if error.filename else str(error)
    if isinstance(error, MemoryError):
        return "There is not enough memory. Pass fewer rows, for instance with --sample."
    if isinstance(error, ValueError | TypeError) and _raised_on_purpose(error):
        return _with_flags(str(error))
    return None


def _raised_on_purpose(error: Exception) -> bool:
    """Whether a `raise` of kinshap's made it. NumPy raises the same types at our own slips."""
    trace = error.__traceback__
    while trace is not None and trace.tb_next is not None:
        trace = trace.tb_next
    if trace is None or not trace.tb_frame.f_globals.get("__name__", "").startswith("kinshap."):
        return False
    return trace.tb_frame.f_code.co_code[trace.tb_lasti] == dis.opmap["RAISE_VARARGS"]


def _with_flags(message: str) -> str:
    """A message of the library, with its options spelled as on the command line."""
    return _PYTHON_OPTION.sub(lambda found: f"--{found[1].replace('_', '-')} {found[2]}", message)


def _plain(text: str) -> str:
    """Control characters are shown, not obeyed."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def _console(stderr: bool = False) -> Console:
    from rich.console import Console

    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def _table(lines: Iterable[Sequence[str]]) -> Any:
    from rich import box
    from rich.table import Table
    from rich.text import Text

    header, *body = ([Text(_plain(cell)) for cell in line] for line in lines)
    table = Table(box=box.SIMPLE_HEAD)
    for k, title in enumerate(header):
        table.add_column(title, justify="right" if k else "left", overflow="fold")
    for line in body:
        table.add_row(*line)
    return table
