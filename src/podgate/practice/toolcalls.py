"""A small tool-calling data set, generated from templates, that a 135M model learns on a CPU."""

import itertools
import json
from collections.abc import Iterator

from podgate.data.records import UserRow

# Every row repeats this prompt, so its length sets most of the training time.
SYSTEM = (
    'Tools: weather(city), timer(minutes). Answer in JSON: "decision" '
    '(call, no_tool, clarify or unsupported), then "tool" and "arguments", or "reason_code".'
)
ARGUMENTS = {"weather": "city", "timer": "minutes"}
CLARIFY_REASONS = {"target": "ambiguous_target", "intent": "ambiguous_intent"}
ROWS_PER_PHRASING = 2

# By decision and family: what fills a phrasing's blank, and then the phrasings, for each split.
Templates = dict[tuple[str, str], tuple[list[str] | list[int], list[str]]]

TRAIN: Templates = {
    ("call", "weather"): (
        ["Paris", "Tokyo", "Cairo", "Denver", "Madrid", "Oslo", "Boston"],
        [
            "What is the weather in {}?",
            "Is it raining in {} today?",
            "Give me the forecast for {}.",
            "How cold is it in {}?",
            "Check the {} weather, please.",
            "I want the temperature in {}.",
            "Will it snow in {} tomorrow?",
            "Tell me if {} is sunny.",
            "Any wind or rain for {}?",
            "Hey, how is the weather over in {}?",
            "{} forecast for the weekend.",
            "Do I need an umbrella in {}?",
        ],
    ),
    ("call", "timer"): (
        [5, 10, 3, 20, 45, 8, 15],
        [
            "Set a timer for {} minutes.",
            "Start a {} minute countdown.",
            "Can you time {} minutes?",
            "I need a {} minute timer.",
            "Alert me in {} minutes.",
            "Count down {} minutes for my tea.",
            "Timer, {} minutes, please.",
            "Ring when {} minutes have passed.",
            "Wake me after {} minutes.",
            "Please run the timer for {} minutes.",
            "{} minutes on the clock, go.",
            "The rice needs {} minutes, time it.",
        ],
    ),
    ("clarify", "target"): (
        ["that one", "the other one", "that thing", "the same one", "this one"],
        [
            "Check {}.",
            "Look up {} again.",
            "What about {}?",
            "Can you do {}?",
            "Set {} for me.",
            "I meant {}.",
            "How is {} doing?",
            "Now try {}, please.",
            "No, use {}.",
            "Switch to {} instead.",
            "Actually I prefer {}.",
            "Wait, show me {}.",
        ],
    ),
    ("clarify", "intent"): (
        ["something", "the usual", "whatever", "some stuff", "anything"],
        [
            "Just do {}.",
            "I need {}, you know.",
            "Could you handle {}?",
            "Um, maybe {}?",
            "Sort out {} for me.",
            "Get {} going.",
            "Go ahead with {}.",
            "Take care of {}, please.",
            "Hmm, {} I suppose.",
            "Let's try {}.",
            "Perhaps fix {} somehow.",
            "We should get to {}.",
        ],
    ),
    ("no_tool", "chat"): (
        ["friend", "buddy", "assistant", "pal", "mate"],
        [
            "Hello, {}!",
            "Thanks a lot, {}.",
            "How are you today, {}?",
            "Good night, {}.",
            "Nice to meet you, {}.",
            "That was helpful, {}.",
            "See you later, {}.",
            "I am happy today, {}.",
            "Hi {}, good morning!",
            "Bye for now, {}.",
            "Great job, {}, thank you.",
            "Hope you are well, {}.",
        ],
    ),
    ("no_tool", "knowledge"): (
        ["gravity", "democracy", "jazz", "algebra", "evolution", "chess", "poetry"],
        [
            "What is {}?",
            "Explain {} simply.",
            "Tell me a fact about {}.",
            "Why does {} matter?",
            "Can you define {}?",
            "I want to understand {}.",
            "How does {} work?",
            "Give me a summary of {}.",
            "Who invented {}?",
            "Teach me about {}.",
            "Where does the word {} come from?",
            "Describe the history of {}.",
        ],
    ),
    ("unsupported", "booking"): (
        ["Rome", "Dublin", "Tokyo", "Chicago", "Paris"],
        [
            "Book a flight to {}.",
            "Reserve a hotel in {}.",
            "Can you rent a car in {}?",
            "Buy me a train ticket to {}.",
            "Order a taxi to {}.",
            "Cancel my trip to {}.",
            "I need this parcel shipped to {}.",
            "Get me a table for dinner in {}.",
            "Please purchase a bus pass for {}.",
            "Find and book a tour of {}.",
            "Arrange a ride to the {} airport.",
            "Pay for my room in {}.",
        ],
    ),
    ("unsupported", "contacts"): (
        ["Anna", "my boss", "Omar", "my sister", "Lee"],
        [
            "Send an email to {}.",
            "Phone {} now.",
            "Text {} that I am late.",
            "Transfer 50 dollars to {}.",
            "Can you schedule a meeting with {}?",
            "Delete the messages from {}.",
            "I want my photos shared with {}.",
            "Add {} to my contacts.",
            "Forward this file to {}.",
            "Please message {} about lunch.",
            "Block {} on my phone.",
            "Invite {} to the party.",
        ],
    ),
}

EVAL: Templates = {
    ("call", "weather"): (
        ["Lisbon", "Seattle", "Nairobi", "Vienna"],
        [
            "Is rain expected around {} this evening?",
            "Current weather and humidity near {}?",
            "I'm off to {}, so what's the forecast?",
        ],
    ),
    ("call", "timer"): (
        [12, 25, 7, 40],
        [
            "Buzz me once {} minutes are over.",
            "Keep a timer running, {} minutes long.",
            "My eggs take {} minutes, so start timing.",
        ],
    ),
    ("clarify", "target"): (
        ["the last one", "the other thing", "that other one", "the first one"],
        ["No wait, go back to {}.", "Pick {} instead, then.", "Actually, {} would be better."],
    ),
    ("clarify", "intent"): (
        ["that stuff", "something else", "the usual thing", "whatever works"],
        ["Hmm, deal with {} somehow.", "Well, let's have {} then, I guess.", "Maybe just get {} done."],
    ),
    ("no_tool", "chat"): (
        ["partner", "chief", "dear", "champ"],
        [
            "Good evening {}, hope your day went nicely.",
            "Thank you so much, {}, goodbye.",
            "Hello again {}, great seeing you!",
        ],
    ),
    ("no_tool", "knowledge"): (
        ["geometry", "opera", "calculus", "baseball"],
        [
            "Who came up with {} in the first place?",
            "Could you explain the basics of {}?",
            "What does the term {} mean?",
        ],
    ),
    ("unsupported", "booking"): (
        ["Athens", "Sydney", "Prague", "Miami"],
        [
            "Buy two ferry tickets bound for {}.",
            "Reserve an airport shuttle when I land in {}.",
            "Please book us two rooms near {}.",
        ],
    ),
    ("unsupported", "contacts"): (
        ["Priya", "the landlord", "Tom", "my dentist"],
        [
            "Email the latest invoice over to {}.",
            "Delete every voicemail that {} left.",
            "Please send {} our new address.",
        ],
    ),
}


def generate() -> dict[str, list[UserRow]]:
    """The `train` and `eval` rows, the same at every call. The two share no phrasing."""
    return {"train": list(_rows("train", TRAIN)), "eval": list(_rows("eval", EVAL))}


def preferences() -> list[UserRow]:
    """The training rows, each with the answer of a row a quarter further on, which has another decision."""
    rows = generate()["train"]
    others = rows[len(rows) // 4 :] + rows[: len(rows) // 4]
    return [
        {
            **{key: value for key, value in row.items() if key != "messages"},
            "prompt": row["messages"][:-1],
            "chosen": row["messages"][-1:],
            "rejected": other["messages"][-1:],
        }
        for row, other in zip(rows, others, strict=True)
    ]


def labelled() -> list[UserRow]:
    """Each side of the preferences as a row of its own, labelled good or bad."""
    sides = {"chosen": True, "rejected": False}
    return [
        {
            **{key: value for key, value in row.items() if key not in sides},
            "example_id": f"{row['example_id']}-{side}",
            "completion": row[side],
            "label": label,
        }
        for row in preferences()
        for side, label in sides.items()
    ]


def documents() -> list[UserRow]:
    """Each training row in prose."""
    turns = (row["messages"][1:] for row in generate()["train"])
    return [
        {"text": f'To the request "{asked["content"]}" the right reply is {answer["content"]}.'}
        for asked, answer in turns
    ]


def _rows(split: str, templates: Templates) -> Iterator[UserRow]:
    for (decision, family), (fillers, phrasings) in templates.items():
        values = itertools.cycle(fillers)
        for number, phrasing in enumerate(phrasings, 1):
            group = f"{split}-{decision}-{family}-{number}"
            for copy, value in enumerate(itertools.islice(values, ROWS_PER_PHRASING), 1):
                yield {
                    "messages": [
                        {"role": "system", "content": SYSTEM},
                        {"role": "user", "content": phrasing.format(value)},
                        {"role": "assistant", "content": json.dumps(_answer(decision, family, value))},
                    ],
                    "example_id": f"{group}-{copy}",
                    "lineage_group_id": group,
                    "family": family,
                    "decision": decision,
                    "provenance": {"source": "generated", "generator": __name__, "phrasing": phrasing},
                }


def _answer(decision: str, family: str, value: object) -> UserRow:
    if decision == "call":
        return {"decision": decision, "tool": family, "arguments": {ARGUMENTS[family]: value}}
    if decision == "clarify":
        return {"decision": decision, "reason_code": CLARIFY_REASONS[family]}
    if decision == "unsupported":
        return {"decision": decision, "reason_code": "no_matching_tool"}
    return {"decision": decision}
