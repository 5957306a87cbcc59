"""The options that say how to read a file, declared once for every command that reads one.

Decorate a command with ``@reads_files`` and give it a parameter ``options: "ReadOptions"``.
"""

import functools
import inspect
import io
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from calibwatch.errors import CalibwatchError

if TYPE_CHECKING:
    from calibwatch.files import ReadOptions

File = Annotated[
    Path, typer.Argument(help="CSV, TSV, JSON Lines or Parquet, perhaps gzipped; - is standard input.")
]
Only = Annotated[
    str | None, typer.Option(metavar="MODEL[@VERSION]", help="The one to use, in a file of several models.")
]


def _option(flag: str, text: str, metavar: str | None = "COLUMN") -> Any:
    return typer.Option(flag, help=text, metavar=metavar, show_default=False, rich_help_panel="Reading files")


def _read_options(
    score: Annotated[str, _option("--score", "Column of probabilities; for K classes, A,B,C.")] = "",
    logit: Annotated[str, _option("--logit", "Column of logits or margins; for K classes, A,B,C.")] = "",
    outcome: Annotated[str | None, _option("--outcome", "Column of what happened.")] = None,
    time: Annotated[str | None, _option("--time", "Column of timestamps.")] = None,
    outcome_time: Annotated[
        str | None, _option("--outcome-time", "Column of when each outcome became known.")
    ] = None,
    id: Annotated[str | None, _option("--id", "Column that ties an outcome to its prediction.")] = None,
    model: Annotated[str | None, _option("--model", "Column of model names.")] = None,
    weight: Annotated[str | None, _option("--weight", "Column of weights.")] = None,
    segment: Annotated[list[str] | None, _option("--segment", "Column to keep as a segment; repeat.")] = None,
    model_name: Annotated[
        str | None, _option("--model-name", "Model of rows that name none.", "NAME")
    ] = None,
    classes: Annotated[str, _option("--classes", "Outcome labels in class order: ok,fraud.", "LABELS")] = "",
    percent: Annotated[bool, _option("--percent", "Scores run from 0 to 100.", None)] = False,
    day_first: Annotated[bool | None, _option("--day-first/--month-first", "For 03/04/2024.", None)] = None,
    encoding: Annotated[str, _option("--encoding", "If not UTF-8: cp1252, utf-16, ...", "NAME")] = "utf-8",
) -> "ReadOptions":
    from calibwatch.files import ReadOptions

    labels = _listed(classes)
    if score and logit:
        raise CalibwatchError("give --score or --logit, not both")
    if len(labels) == 1 or len(set(labels)) < len(labels):
        raise CalibwatchError("--classes needs two or more different labels, as in --classes ok,fraud")
    try:
        io.TextIOWrapper(io.BytesIO(), encoding)
    except LookupError:
        raise CalibwatchError(f"--encoding {encoding!r} is not a text encoding that Python knows") from None
    return ReadOptions(
        score=_listed(score),
        logit=_listed(logit),
        outcome=outcome,
        time=time,
        outcome_time=outcome_time,
        id=id,
        model=model,
        weight=weight,
        segments=tuple(segment or ()),
        model_name=model_name,
        classes=labels,
        percent=percent,
        day_first=day_first,
        encoding=encoding,
    )


def _listed(text: str) -> tuple[str, ...]:
    return tuple(name.strip() for name in text.split(",")) if text else ()


def reads_files(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer the shared options in place of the command's ``options``, and pass them on as one value."""
    shared = inspect.signature(_read_options).parameters
    own = [each for each in inspect.signature(command).parameters.values() if each.name != "options"]
    parameters = [each.replace(kind=each.KEYWORD_ONLY) for each in (*own, *shared.values())]

    @functools.wraps(command)
    def run(**values: Any) -> None:
        options = _read_options(**{name: values.pop(name) for name in shared})
        command(options=options, **values)

    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in parameters}
    return run


def write_output(path: Path, text: str, *, source: Path) -> None:
    try:
        if path.exists() and source.exists() and path.samefile(source):
            raise CalibwatchError(f"will not write over {path}, the file being read")
        path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise CalibwatchError(f"cannot write {path}: {error.strerror}") from None
    typer.echo(f"Wrote {path}", err=True)
