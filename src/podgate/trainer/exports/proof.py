"""Hold what an export's runtime says against what the trained model said."""

from typing import Literal

from podgate.agent.exports import Difference, Proof
from podgate.trainer.exports import Export, Heard, Refused, Runtime
from podgate.trainer.exports.cases import Case
from podgate.trainer.prefix_sharing.passes import common_start
from podgate.trainer.scoring.replies import Reader

END = "\u2403"  # Stands for stopping, in a text that is compared.
BROKEN = "\ufffd"  # Stands for part of a character, which runtimes pass on or drop as they like.
SHOWN_TOKENS, SHOWN_CHARACTERS = 8, 40


def prove(job: Export, runtime: Runtime, cases: list[Case]) -> Proof:
    differences, faults, heard = [], 0, []
    for number, case in enumerate(cases, 1):
        is_fault = True
        try:
            difference = _in_prompt(job, case, runtime.tokens(case.prompt))
            if not difference:
                heard.append((case, said := runtime.answer(case.prompt, case.limit)))
                difference = _in_stop(job, case, said)
            if not difference:
                difference = _in_answer(job, case, said)
                is_fault = bool(difference and not (difference["near_tie"] or job.is_quantized))
        except Refused as reason:
            got = f"an error: {reason}"
            difference = Difference(
                row=case.row, what="answer", at=0, expected="an answer", got=got, near_tie=False
            )
        if difference:
            differences.append(difference)
            faults += is_fault
        job.progress.note(step=number)
        job.progress.beat()
    verdict, why = _verdict(job, len(cases), faults, heard)
    if verdict != "fail":
        _look_at_calls(job, runtime, heard)
    same = len(cases) - len(differences)
    return Proof(
        verdict=verdict, why=why, runtime=runtime.name, prompts=len(cases), same=same, differences=differences
    )


def without_answers(verdict: Literal["fail", "unknown"], why: str) -> Proof:
    return Proof(verdict=verdict, why=why, runtime="", prompts=0, same=0, differences=[])


def _verdict(
    job: Export, prompts: int, faults: int, heard: list[tuple[Case, Heard]]
) -> tuple[Literal["pass", "fail", "unknown"], str]:
    if faults:
        return "fail", f"It differs from the trained model on {faults} of {prompts} prompts."
    if any(said.stopped for _, said in heard):
        return "pass", ""
    if (ended := sum(case.answer[-1] in job.stops for case, _ in heard)) > prompts / 2:
        return "fail", f"It ended none of its answers, and the trained model ended {ended} of {prompts}."
    why = f"The trained model ended only {ended} of {prompts} answers within their limits"
    return "unknown", f"{why}, and the export none, so it is not shown to stop."


def _in_prompt(job: Export, case: Case, got: list[int]) -> Difference | None:
    if got == (expected := case.prompt.input_ids):
        return None
    at = common_start(expected, got)
    parts = [ids[at : at + SHOWN_TOKENS] for ids in (expected, got)]
    texts = [f"{job.tokenizer.decode(ids)} {ids}" for ids in parts]  # The same text may be other tokens.
    return Difference(row=case.row, what="prompt", at=at, expected=texts[0], got=texts[1], near_tie=False)


def _in_stop(job: Export, case: Case, said: Heard) -> Difference | None:
    """It wrote a stop token and went on. No quantization excuses that."""
    marks = [job.tokenizer.decode([token]) for token in job.stops]
    written = _compared(job, case, case.answer)  # A model may also spell one out of other tokens.
    if not (found := [said.text.find(mark) for mark in marks if mark in said.text and mark not in written]):
        return None
    at = len(job.tokenizer(said.text[: min(found)], add_special_tokens=False)["input_ids"])
    got = said.text[min(found) :][:SHOWN_CHARACTERS]
    return Difference(row=case.row, what="stop", at=at, expected="the end", got=got, near_tie=False)


def _in_answer(job: Export, case: Case, said: Heard) -> Difference | None:
    got, expected = said.text.replace(BROKEN, "") + END * said.stopped, _compared(job, case, case.answer)
    if got == expected:
        return None
    starts = (_compared(job, case, case.answer[:length]) for length in range(1, len(case.answer) + 1))
    at = next((at for at, start in enumerate(starts) if not got.startswith(start)), len(case.answer) - 1)
    # The token before may be the one that lost, to a longer one that begins with it.
    rivals = (
        _compared(job, case, [*case.answer[:place], rival])
        for place in range(max(0, at - 1), at + 1)
        for rival in case.rivals[place]
    )
    start = len(_compared(job, case, case.answer[:at]))
    is_partial = not got[start : start + 1].isascii()  # A token that is part of a character adds no text.
    near_tie = any(got.startswith(text) and len(text) + is_partial > start for text in rivals)
    texts = [text[start:][:SHOWN_CHARACTERS].replace(END, "[the end]") for text in (expected, got)]
    return Difference(row=case.row, what="answer", at=at, expected=texts[0], got=texts[1], near_tie=near_tie)


def _compared(job: Export, case: Case, ids: list[int]) -> str:
    stopped = bool(ids) and ids[-1] in job.stops
    return job.text_of(case.prompt, ids[: len(ids) - stopped]).replace(BROKEN, "") + END * stopped


def _look_at_calls(job: Export, runtime: Runtime, heard: list[tuple[Case, Heard]]) -> None:
    """The model may write its call rightly, and the runtime still not know it for one."""
    offered = [(case, said) for case, said in heard if case.prompt.row.get("tools") and said.calls == []]
    reader = Reader(job.tokenizer) if offered else None
    for case, said in offered:
        is_call = reader and reader.read(case.prompt, case.answer).answer.form == "native"
        if is_call and not _in_answer(job, case, said):
            message = f"On {case.row} the model calls a tool, and {runtime.name} returns that as text."
            job.warn(
                "export.calls_as_text",
                message,
                "Read calls from the text, or train with a template that it knows.",
            )
            return
