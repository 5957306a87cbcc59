"""``calibwatch serve``."""

import os
from typing import Annotated

import typer

from calibwatch.cli.backup import ConfigFile, StoreUrl


def serve(
    config: ConfigFile = None,
    store: StoreUrl = None,
    host: Annotated[str | None, typer.Option(help="Address to listen on, if not 127.0.0.1.")] = None,
    port: Annotated[int | None, typer.Option(help="Port to listen on, if not 8750.")] = None,
) -> None:
    """Run the service: take events, watch for drift, refit, and serve calibrators and metrics."""
    from calibwatch.settings import load_settings

    settings = load_settings(config, store=store, host=host, port=port)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # the matrices are small, and idle threads spin
    from calibwatch import server

    server.serve(settings)
