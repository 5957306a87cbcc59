import sys
from types import SimpleNamespace

import pytest

from calibwatch.files import Problems, ReadOptions, read_events


@pytest.fixture
def save(tmp_path):
    def write(content, name="events"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.fixture
def read(save):
    """Gives a file's rows without their empty fields, their line numbers, and the bad rows by line."""

    def rows_of(content, **options):
        problems = Problems()
        chunks = list(read_events(save(content), ReadOptions(**options), problems))
        rows = [row for chunk in chunks for row in chunk.to_dicts()]
        return SimpleNamespace(
            lines=[row.pop("line") for row in rows],
            rows=[{name: value for name, value in row.items() if value is not None} for row in rows],
            bad={line: reason for _, line, reason in problems.first},
            bad_count=problems.count,
            chunks=chunks,
            notes=" ".join(problems.notes),
        )

    return rows_of


@pytest.fixture
def run(monkeypatch, capsys):
    """The real command line, in this process."""
    from calibwatch.cli import main

    def command(*arguments):
        monkeypatch.setattr(sys, "argv", ["calibwatch", *map(str, arguments)])
        with pytest.raises(SystemExit) as ending:
            main()
        out, err = capsys.readouterr()
        code = ending.value.code or 0
        if isinstance(code, str):
            code, err = 1, err + code
        return SimpleNamespace(code=code, out=out, err=err)

    return command
