"""Ways to write a command line that scripts rely on."""

import pytest

from podgate.cli.main import app


def given(line):
    words = line.split() if isinstance(line, str) else line
    _, outer, _ = app.meta.parse_args(words)
    return {**outer.kwargs, **app.parse_args(outer.args)[1].arguments}


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("--json audit --pods a,b --tag c", {"json": True, "pods": ["a", "b", "c"]}),
        (
            "audit --pods=a --allow x,y --allow z --json --json",
            {"json": True, "pods": ["a"], "allow": ["x", "y", "z"]},
        ),
        (
            "retire --to shelf a b --discard *.pt,x",
            {"patterns": ["a", "b"], "to": "shelf", "discard": ["*.pt,x"]},
        ),
        ("retire --to x --to shelf -- -a", {"patterns": ["-a"], "to": "shelf"}),
        ("retire a --to shelf --detach --detach", {"patterns": ["a"], "to": "shelf", "detach": True}),
        (
            'eval m --set=a=[1,2] --set b= --set ["c"]',
            {"model": "m", "overrides": ["a=[1,2]", "b=", '["c"]']},
        ),
        ("logs -f run", {"run": "run", "follow": True}),
        ("restore run --from shelf", {"run": "run", "source": "shelf"}),
        (
            ["note", "run", "- it diverged", "--by", " ada "],
            {"run": "run", "text": "- it diverged", "by": "ada"},
        ),
        (
            ["reject", "g", "--by", "a", "--note", "-1 from me"],
            {"gate": "g", "by": "a", "note": "-1 from me"},
        ),
        (["rollback", "t", "--note", ""], {"track": "t", "note": ""}),
    ],
)
def test_a_line_means_what_it_did(line, expected):
    assert given(line) == expected
