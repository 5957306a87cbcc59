"""The options that say how to read a file, declared once for every command that reads one.

Decorate a command with ``@reads_files`` and give it a parameter ``options: "ReadOptions"``.
"""

import functools
import inspect
import io
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from calibwatch.errors import CalibwatchError

if TYPE_CHECKING:
    from calibwatch.files import ReadOptions
    from calibwatch.files.options import Assignment

_FORMATS = "CSV, TSV, JSON, Parquet, a workbook or a folder of parts; - is standard input."
File = Annotated[Path, typer.Argument(help=_FORMATS)]
Files = Annotated[list[Path], typer.Argument(help=f"Pairs, or predictions and outcomes. {_FORMATS}")]
Only = Annotated[
    str | None, typer.Option(metavar="MODEL[@VERSION]", help="The one to use, in a file of several models.")
]


def _dimensions(names: list[str] | None) -> list[str]:
    if any(":" in name or not name for name in names or ()):
        raise typer.BadParameter("a dimension's name cannot be empty or hold a colon")
    return list(dict.fromkeys(names or ()))


CalibrateBy = Annotated[
    list[str] | None,
    typer.Option(metavar="COLUMN", help="Give each of its values an offset; repeat.", callback=_dimensions),
]


def _option(flag: str, text: str, metavar: str | None = "COLUMN") -> Any:
    return typer.Option(flag, help=text, metavar=metavar, show_default=False, rich_help_panel="Reading files")


def _read_options(
    score: Annotated[str, _option("--score", "Column of probabilities; for K classes, A,B,C.")] = "",
    logit: Annotated[str, _option("--logit", "Column of logits or margins; for K classes, A,B,C.")] = "",
    outcome: Annotated[
        str | None, _option("--outcome", "Column of what happened; if one-hot, A,B,C.")
    ] = None,
    time: Annotated[str | None, _option("--time", "Column of timestamps.")] = None,
    outcome_time: Annotated[
        str | None, _option("--outcome-time", "Column of when each outcome became known.")
    ] = None,
    id: Annotated[str | None, _option("--id", "Column that ties an outcome to its prediction.")] = None,
    model: Annotated[str | None, _option("--model", "Column of model names.")] = None,
    weight: Annotated[str | None, _option("--weight", "Column of weights.")] = None,
    amount: Annotated[str | None, _option("--amount", "Column of the money at stake.")] = None,
    predicted: Annotated[
        str | None, _option("--predicted", "Column of the label that each score is for.")
    ] = None,
    segment: Annotated[list[str] | None, _option("--segment", "Column to keep as a segment; repeat.")] = None,
    model_name: Annotated[
        str | None, _option("--model-name", "Model of rows that name none.", "NAME")
    ] = None,
    model_version: Annotated[
        str | None, _option("--model-version", "Model version of rows that name none.", "NAME")
    ] = None,
    mapped: Annotated[
        list[str] | None, _option("--map", "Any field's column; repeat.", "[FILE:]FIELD=COLUMN")
    ] = None,
    constant: Annotated[
        list[str] | None, _option("--set", "A field's value in every row; repeat.", "[FILE:]FIELD=VALUE")
    ] = None,
    classes: Annotated[str, _option("--classes", "Outcome labels in class order: ok,fraud.", "LABELS")] = "",
    percent: Annotated[bool, _option("--percent", "Scores run from 0 to 100.", None)] = False,
    day_first: Annotated[bool | None, _option("--day-first/--month-first", "For 03/04/2024.", None)] = None,
    encoding: Annotated[str, _option("--encoding", "If not UTF-8: cp1252, utf-16, ...", "NAME")] = "utf-8",
    sheet: Annotated[str | None, _option("--sheet", "Of a workbook that has several.", "NAME")] = None,
    as_is: Annotated[bool, _option("--as-is", "Go on where a file looks misleading.", None)] = False,
) -> "ReadOptions":
    from calibwatch.files.options import ReadOptions, listed

    labels = listed(classes)
    if score and logit:
        raise CalibwatchError("give --score or --logit, not both")
    if len(labels) == 1 or len(set(labels)) < len(labels):
        raise CalibwatchError("--classes needs two or more different labels, as in --classes ok,fraud")
    try:
        io.TextIOWrapper(io.BytesIO(), encoding)
    except LookupError:
        raise CalibwatchError(f"--encoding {encoding!r} is not a text encoding that Python knows") from None
    return ReadOptions(
        score=listed(score),
        logit=listed(logit),
        outcome=outcome,
        time=time,
        outcome_time=outcome_time,
        id=id,
        model=model,
        weight=weight,
        amount=amount,
        segments=tuple(segment or ()),
        predicted=predicted,
        assignments=(*_assignments("--map", mapped or ()), *_assignments("--set", constant or ())),
        model_name=model_name,
        model_version=model_version,
        sheet=sheet,
        as_is=as_is,
        classes=labels,
        percent=percent,
        day_first=day_first,
        encoding=encoding,
    )


def _assignments(option: str, texts: Iterable[str]) -> Iterator["Assignment"]:
    from calibwatch.files.layout import OTHER_FIELDS, PREDICTIONS
    from calibwatch.files.options import Assignment

    fields = OTHER_FIELDS if option == "--set" else (*PREDICTIONS, *OTHER_FIELDS, "amount", "predicted")
    for text in texts:
        if not (parts := re.fullmatch(rf"(?:(.+?):)??({'|'.join(fields)}|segments\.[^=:]+)=(.*)", text)):
            raise CalibwatchError(
                f"{option} takes FIELD=... or FILE:FIELD=..., not {text!r}. "
                f"The fields are {', '.join(fields)} and segments.NAME"
            )
        yield Assignment(parts[1] or "*", parts[2], parts[3], is_constant=option == "--set")


def reads_files(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer the shared options in place of the command's ``options``, and pass them on as one value."""
    shared = inspect.signature(_read_options).parameters
    own = [each for each in inspect.signature(command).parameters.values() if each.name != "options"]
    parameters = [each.replace(kind=each.KEYWORD_ONLY) for each in (*own, *shared.values())]

    @functools.wraps(command)
    def run(**values: Any) -> None:
        options = _read_options(**{name: values.pop(name) for name in shared})
        files = values["files"] if "files" in values else [values["file"]]
        for each in options.assignments:
            if not any(map(each.applies_to, files)):
                raise CalibwatchError(f"--map or --set names {each.files!r}, which is not among the files")
        command(options=replace(options, one_of_several=len(files) > 1), **values)

    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in parameters}
    return run


def write_output(path: Path, text: str | Iterable[str], *, sources: Sequence[Path]) -> None:
    try:
        if path.exists() and any(each.exists() and path.samefile(each) for each in sources):
            raise CalibwatchError(f"will not write over {path}, a file being read")
        with path.open("w", encoding="utf-8") as file:
            file.writelines([text] if isinstance(text, str) else text)
    except OSError as error:
        raise CalibwatchError(f"cannot write {path}: {error.strerror}") from None
    typer.echo(f"Wrote {path}", err=True)
