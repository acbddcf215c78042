"""The README and docs/, held against the code."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from cyclopts import CycloptsError, MissingArgumentError
from markdown_it import MarkdownIt

from podgate.cli.main import app
from podgate.codes import CODES
from podgate.recipes.pipeline import load_pipeline
from podgate.workspace.config import Config
from podgate.workspace.documents import dump_yaml, parse_yaml, validate

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# What a fragment of a recipe takes for granted.
REST_OF_A_RECIPE = {"name": "example", "base_model": "lab/model", "data": {"train": "train.jsonl"}}


def tokens(page):
    for token in MarkdownIt("commonmark").enable("table").parse(page.read_text()):
        yield from (token, *(token.children or ()))


def commands(page):
    """Each as its words, and whether it must be whole: prose may name a command without its arguments."""
    for token in tokens(page):
        if token.type == "code_inline" or (token.type == "fence" and token.info in ("sh", "bash", "")):
            text = token.content.replace("\\\n", " ")
            for line in re.findall(r"(?m)(?:^|&& |\$\(|bin/)podgate (.*?)(?= &&| [|>] |\)\"|$)", text):
                # Options in brackets are tried too, and of A|B, the first.
                words = shlex.split(re.sub(r"[\[\]]|\.\.\.|\|\S+", "", line), comments=True)
                if "…" not in line:  # That is a quoted message.
                    yield words, token.type == "fence"


def anchors(page):
    listed = list(tokens(page))
    headings = (listed[at + 1].content for at, token in enumerate(listed) if token.type == "heading_open")
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_reference_is_up_to_date():
    generated = subprocess.check_output([sys.executable, ROOT / "tools/reference"], encoding="utf-8")
    assert (ROOT / "docs/reference.md").read_text().splitlines() == generated.splitlines(), "Run `make docs`."


def test_every_command_parses():
    wrong = []
    found = [(page.name, *command) for page in PAGES for command in commands(page)]
    for name, words, whole in found:
        try:
            app.parse_args(
                app.meta.parse_args([word for word in words if word != "--help"] or ["runs"])[1].args
            )
        except CycloptsError as error:
            if whole or not isinstance(error, MissingArgumentError):
                wrong.append((name, words, str(error)))
    assert len(found) > 50
    assert wrong == []


@pytest.mark.parametrize(
    "text",
    [
        pytest.param(token.content, id=page.stem)
        for page in PAGES
        for token in tokens(page)
        if token.type == "fence" and token.info == "yaml"
    ],
)
def test_every_yaml_example_loads(text, tmp_path):
    written = parse_yaml(text, "example")
    if written.keys() & Config.model_fields.keys():
        assert validate(Config, written, "example") != Config()
    else:
        rest = {key: value for key, value in REST_OF_A_RECIPE.items() if key not in written}
        (tmp_path / "recipe.yaml").write_text(text + (dump_yaml(rest) if rest else ""))
        assert load_pipeline(tmp_path / "recipe.yaml").findings == []


def test_every_link_leads_somewhere_and_the_readme_lists_every_page():
    links = [
        (page, *address.partition("#")[::2])
        for page in PAGES
        for token in tokens(page)
        for address in [token.attrs.get("href") or token.attrs.get("src")]
        + (re.findall(r'src="(.*?)"', token.content) if token.type.startswith("html") else [])
        if address and "://" not in address
    ]
    for page, path, anchor in links:
        target = page.parent / path if path else page
        assert target.exists(), f"{page.name} links to {path}"
        assert not anchor or anchor in anchors(target), f"{page.name} links to {path}#{anchor}"
    assert set(PAGES[1:]) <= {ROOT / path for page, path, _ in links if page == PAGES[0]}


def test_every_finding_that_a_page_shows_has_a_real_code():
    shown = r"(?m)^(?:error|warning|unknown) \[(.+?)\]"
    found = {code for page in PAGES for code in re.findall(shown, page.read_text())}
    assert len(found) > 10
    assert found <= CODES.keys()
