import json
import math

from hypothesis import example, given
from hypothesis import strategies as st

from podgate.errors import UsageError
from podgate.training.losses import parse_losses
from support.seeded import JSON, seeded, soup

LINES = [
    "step {step} loss={loss}",
    "Step: {step} | Loss: {loss} | lr: 1e-4",
    "{{'loss': {loss}, 'grad_norm': 2.5, 'epoch': 0.{step}}}",
    "{{'loss': '{loss}', 'step': '{step}'}}",
    "\x1b[32mINFO\x1b[0m step={step}, train_loss={loss}, policy_loss=7",
    "step {step} loss: tensor({loss}, device='cuda:0').",
    " 5%|#  | {step}/99 [00:01<00:09, 9it/s, loss={loss}]",
]
LOSSES = st.lists(st.floats(), min_size=1, max_size=6)


def finite(losses):
    return [loss if math.isfinite(loss) else None for loss in losses]


@seeded(100)
@given(LOSSES, st.sampled_from(LINES), st.sampled_from(["\n", "\r\n", "\nSaving the model\n"]))
def test_a_log_gives_back_every_loss_that_was_written(losses, line, between):
    text = between.join(line.format(step=step, loss=loss) for step, loss in enumerate(losses, 1))
    assert parse_losses(text).train == finite(losses)


@seeded()
@given(LOSSES, LOSSES)
def test_a_trainers_state_keeps_training_and_evaluation_apart(train, dev):
    history = [
        {"step": n, key: loss}
        for key, of in (("loss", train), ("eval_loss", dev))
        for n, loss in enumerate(of)
    ]
    found = parse_losses(json.dumps({"log_history": history}))
    assert (found.train, found.dev) == (finite(train), finite(dev))


@seeded(150)
@given(
    soup(
        *[
            "loss",
            "loss=",
            "eval_",
            "train_",
            "step",
            "epoch",
            "nan",
            "null",
            "e",
            ".",
            ",",
            ":",
            "{",
            "}",
            "[",
            "]",
            "|",
            "/",
            "it",
        ],
        '"',
        "'",
        '"loss":',
    )
    | st.builds(
        lambda key, value: json.dumps({key: value}), st.sampled_from(["loss", "losses", "log_history"]), JSON
    )
)
@example('{"losses": ' + "[" * 900 + "]" * 900 + "}")
def test_any_text_gives_finite_losses_or_a_refusal(text):
    try:
        found = parse_losses(text)
    except UsageError as refused:
        assert refused.findings[0].code in ("loss.none", "loss.unreadable")
    else:
        assert found.train
        assert all(loss is None or math.isfinite(loss) for loss in found.train + found.dev)


@seeded()
@given(LOSSES, st.sampled_from(["\t", ",", ";", " | ", "   "]), st.booleans())
def test_a_table_gives_back_every_loss(losses, between, loss_first):
    lines = [("Step", "Training Loss"), *((str(step), str(loss)) for step, loss in enumerate(losses))]
    text = "\n".join(between.join(cells[:: -1 if loss_first else 1]) for cells in lines)
    assert parse_losses(text).train == finite(losses)
