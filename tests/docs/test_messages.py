"""The commands that podgate's own messages name, held against its command line."""

import ast
import re
import shlex

import pytest
from cyclopts import CoercionError, CycloptsError, MissingArgumentError

from podgate import codes
from podgate.cli.main import app
from podgate.fleet.bundles import SOURCE

STAND_IN = "77"  # For what an f-string fills in. It passes for a name, a path and a number.
QUOTED = re.compile(r"(?P<order>\b[Rr]un |: )?`podgate (?P<line>[^`]+)`")
LISTED = re.compile(r"(?m)^ +podgate (.+)$")
# After a colon, "podgate" may also begin a sentence. A command's name tells the two apart.
AFTER_A_COLON = re.compile(rf"(?m): +podgate ((?:{'|'.join(app)})\b.*?)(?:\. |\.?$)")


def strings(node):
    """Each string and f-string with its line, but for docstrings, which are for those who read the source."""
    match node:
        case ast.Expr(value=ast.Constant()):
            return
        case ast.Constant(value=str(text)):
            yield node.lineno, text
        case ast.JoinedStr(values=parts):
            yield node.lineno, "".join(p.value if isinstance(p, ast.Constant) else STAND_IN for p in parts)
            for part in (part for part in parts if not isinstance(part, ast.Constant)):
                yield from strings(part.value)
        case _:
            for child in ast.iter_child_nodes(node):
                yield from strings(child)


def messages():
    # The four linked folders are not entered by rglob.
    for file in sorted({file for root in (SOURCE, *SOURCE.glob("*/")) for file in root.rglob("*.py")}):
        for line, text in strings(ast.parse(file.read_text())):
            yield f"{file.relative_to(SOURCE)}:{line}", text


def commands(text):
    """Each with whether the reader is told to run it. Otherwise it may be a command's bare name."""
    yield from ((found["line"], bool(found["order"])) for found in QUOTED.finditer(text))
    yield from ((line, True) for line in LISTED.findall(text) + AFTER_A_COLON.findall(text))


def fault(line, is_order):
    """Why the command line would not parse, if it would not."""
    words = [word for word in shlex.split(line, comments=True) if word not in ("--help", "--version")]
    if not words or words[0].startswith(STAND_IN):  # The command itself is filled in.
        return None
    try:
        app.parse_args(app.meta.parse_args(words)[1].args)
    except MissingArgumentError as error:
        is_bare = not app.parse_commands(words)[2]
        return None if "--help" in line or (is_bare and not is_order) else str(error)
    except CoercionError as error:  # A placeholder, such as N, need not be a value that its flag takes.
        value = error.token.value if error.token else ""
        return None if STAND_IN in value or value.isupper() else str(error)
    except CycloptsError as error:
        return str(error)
    return None


def test_every_command_in_a_message_parses():
    found = [(place, *command) for place, text in messages() for command in commands(text)]
    assert len(found) > 80
    wrong = [
        f"{place}: `podgate {line}`: {why}" for place, line, order in found if (why := fault(line, order))
    ]
    assert not wrong, "\n".join(wrong)


def test_every_code_that_a_message_says_to_allow_can_be_allowed():
    named = {code for _, text in messages() for code in re.findall(r"--allow ([a-z]+\.[a-z_]+)", text)}
    assert named
    assert named <= {name for name, code in codes.CODES.items() if code.allowable}


@pytest.mark.parametrize(
    ("source", "parses"),
    [
        ('f"Run `podgate sync --pods {pod}`."', True),
        ('f"Run `podgate export {model} --as {kind}`."', True),
        ('"`podgate data export` makes one."', True),
        ('f"Run `podgate sync {pod}`."', False),
        ('f"Run `podgate retire {path}`."', False),
        ('"Run `podgate preflight`."', False),
        ('"`podgate pods forget` does that."', False),
        ('f"Next: podgate health --host {pod}"', False),
        ('f"  podgate export {model} --as onnx"', False),
    ],
)
def test_the_check_tells_a_wrong_command_from_a_right_one(source, parses):
    ((_, text),) = strings(ast.parse(source, mode="eval"))
    (command,) = commands(text)
    assert (fault(*command) is None) == parses
