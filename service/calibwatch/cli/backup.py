"""``calibwatch backup`` and ``calibwatch restore``."""

from pathlib import Path
from typing import Annotated

import typer

from calibwatch.errors import CalibwatchError

BackupFile = Annotated[Path, typer.Argument(metavar="FILE", help="The backup file.")]
StoreUrl = Annotated[str | None, typer.Option(help="sqlite:///PATH or redis://HOST:PORT.")]
ConfigFile = Annotated[Path | None, typer.Option(envvar="CALIBWATCH_CONFIG", help="A TOML file of settings.")]


def backup(file: BackupFile, store: StoreUrl = None, config: ConfigFile = None) -> None:
    """Copy the store into one file. Workers can go on running."""
    from calibwatch.settings import load_settings
    from calibwatch.store.backup import write_backup

    try:
        copied = write_backup(load_settings(config, store=store), file)
    except OSError as error:
        raise CalibwatchError(f"cannot write {file}: {error.strerror}") from None
    typer.echo(f"Wrote {file}: {copied.partitions} partitions, {copied.file_bytes:,} bytes.")


def restore(file: BackupFile, store: StoreUrl = None, config: ConfigFile = None) -> None:
    """Fill an empty store, of any kind, from a backup."""
    from calibwatch.settings import load_settings
    from calibwatch.store.backup import restore_backup

    try:
        copied = restore_backup(load_settings(config, store=store), file)
    except OSError as error:
        raise CalibwatchError(f"cannot read {file}: {error.strerror}") from None
    typer.echo(f"Restored {file}: {copied.partitions} partitions, {copied.file_bytes:,} bytes.")
