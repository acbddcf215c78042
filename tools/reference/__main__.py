"""Print docs/reference.md, from the commands, the models and the table of codes. `make docs` saves it."""

from pathlib import Path

import codes
import commands
import keys

HEAD = """\
# Reference

`make docs` generates this page from the code: [commands](#commands), the keys of [podgate.yaml](#keys-of-podgateyaml)
and of a [recipe](#keys-of-a-recipe), and [finding codes](#finding-codes).
"""

print(
    HEAD, *commands.page(), *keys.page(), *codes.page(Path(__file__).resolve().parents[2]), sep="\n", end=""
)
