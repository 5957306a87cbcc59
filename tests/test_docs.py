"""The manual's links lead somewhere, its configs load, and the README lists its pages."""

import re
from pathlib import Path

from calibwatch.settings import load_settings

ROOT = Path(__file__).parents[1]
MANUAL = sorted((ROOT / "docs").glob("*.md"))


def anchors(page):
    headings = re.findall(r"^#+ (.+)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_has_its_file_and_heading():
    broken = []
    for page in [ROOT / "README.md", ROOT / "CHANGELOG.md", *MANUAL]:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in MANUAL if f"(docs/{page.name})" not in readme] == []


def test_every_config_loads(tmp_path):
    examples = [each for page in MANUAL for each in re.findall(r"(?s)```toml\n(.*?)```", page.read_text())]
    assert len(examples) > 5
    for example in examples:
        with_tokens = re.sub(r'"\.\.\."', lambda dots: f'"{dots.start():016}"', example)
        (config := tmp_path / "calibwatch.toml").write_text(with_tokens)
        load_settings(config)
