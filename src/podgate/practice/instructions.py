"""A few hundred small tasks in Alpaca's shape, so that a new workspace trains as it is."""

import random
from collections.abc import Callable

WORDS = (
    "amber anchor apple basket bridge candle castle cloud copper desert engine falcon forest garden harbour "
    "island jacket kettle ladder lemon marble meadow needle orchard pebble pencil river saddle silver tunnel "
    "valley violin walnut window winter yellow"
)
TASKS: dict[str, Callable[[list[str]], str]] = {
    "Sort these words.": lambda words: ", ".join(sorted(words)),
    "Reverse this list.": lambda words: ", ".join(reversed(words)),
    "Write these in capitals.": lambda words: ", ".join(words).upper(),
    "Which comes last?": lambda words: f"The last is {words[-1]}.",
    "Count these words.": lambda words: f"There are {len(words)}.",
}


def generate(each: int = 60) -> list[dict[str, str]]:
    draw = random.Random(0)
    return [
        {"instruction": task, "input": ", ".join(words), "output": answer(words)}
        for _ in range(each)
        for task, answer in TASKS.items()
        for words in [draw.sample(WORDS.split(), draw.randint(4, 7))]
    ]
