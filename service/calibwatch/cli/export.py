"""``calibwatch export``: the current map, for a stack that cannot run the client."""

import json
from enum import StrEnum
from typing import Annotated, Any

import typer

from calibwatch.cli.manage import ModelArgument, ModelVersion, call
from calibwatch.cli.remote import DEFAULT_URL, Token, Url
from calibwatch.errors import CalibwatchError


class Form(StrEnum):
    sql = "sql"
    json = "json"


def export(
    model: ModelArgument = None,
    form: Annotated[Form, typer.Option("--as", help="What to write.")] = Form.json,
    score: Annotated[
        str, typer.Option(metavar="COLUMN", help="Column of scores: score, or for K classes p0,p1,...")
    ] = "",
    logit: Annotated[str, typer.Option(metavar="COLUMN", help="Column of logits, in place of scores.")] = "",
    segment: Annotated[
        list[str] | None,
        typer.Option(metavar="DIMENSION=COLUMN", help="For offsets, if a column has another name; repeat."),
    ] = None,
    table: Annotated[
        str, typer.Option(metavar="NAME", help="What the query for K classes reads.")
    ] = "predictions",
    materialize: Annotated[
        bool, typer.Option("--materialize", help="For K classes on SQLite or PostgreSQL.")
    ] = False,
    model_version: ModelVersion = None,
    url: Url = DEFAULT_URL,
    token: Token = None,
) -> None:
    """Write the current map as JSON or SQL. Export it again after each refit."""
    from calib_core import from_dict, sql

    if score and logit:
        raise CalibwatchError("give --score or --logit, not both")
    # The status first: for a name that the service does not know, the calibrator is the identity.
    classes = call(url, token, model, model_version, "GET", "")["classes"]
    answer = call(url, token, model, model_version, "GET", "/calibrator")
    if form is Form.json:
        print(json.dumps(answer))
        return
    calibrator = from_dict(answer)
    count = classes if classes > 2 or calibrator.classes == 2 else 1
    usual = "score" if count == 1 else ",".join(f"p{at}" for at in range(count))
    columns = [name.strip() for name in (score or logit or usual).split(",")]
    if len(columns) != count:
        wanted = "the positive class's column alone" if count == 1 else f"{count} columns, in class order"
        raise CalibwatchError(f"name {wanted}, not {len(columns)}")
    named = {name: column for name, _, column in (each.partition("=") for each in segment or ())}
    if not all(named.values()):
        raise CalibwatchError("--segment takes DIMENSION=COLUMN, as in --segment carrier=airline_code")
    options: dict[str, Any] = {"logit": bool(logit), "segments": named}
    try:
        if count == 1:
            print(sql.binary_expression(calibrator, columns[0], **options))
        else:
            print(sql.classes_query(calibrator, columns, table, materialize=materialize, **options))
    except ValueError as error:
        raise CalibwatchError(str(error)) from None
    offsets = ", its segments and offsets_applied true" if calibrator.offsets else ""
    typer.echo(f"Log what this serves with calibrator_version {answer['version']}{offsets}.", err=True)
