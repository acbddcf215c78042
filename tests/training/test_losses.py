import gzip
import json

import pytest

from podgate.cli.loss import loss_report
from podgate.errors import UsageError
from podgate.training.curves import rating_of_log
from podgate.training.losses import Losses, parse_losses, read_losses

STATE = {
    "log_history": [
        {"loss": 2, "step": 5},
        {"eval_loss": 3, "step": 5},
        {"loss": 1, "step": 9},
        {"train_loss": 7},
    ]
}


@pytest.mark.parametrize(
    ("text", "train", "dev"),
    [
        (json.dumps(STATE, indent=2), [2, 1], [3]),
        (json.dumps(STATE["log_history"]), [2, 1], [3]),
        ('{"final_loss": 0.2, "train_loss": 0.9}', [0.2], []),
        ('{"train_loss": "0.9", "eval_loss": null}', [0.9], []),
        ('{"loss": NaN, "eval_loss": 1}', [None], [1]),
        (
            '{"train_loss": 9, "losses": [2, null, 1], "dev_losses": [[2, 1.5], [3, 1.4]]}',
            [2, None, 1],
            [1.5, 1.4],
        ),
        ('{"final_loss": 1, "loss_history": [2, 1]}', [2, 1], []),
        ('{"step": 1, "loss": 2}\n{"step": 1, "eval_loss": 3}\n{"step": 2, "loss": null}', [2, None], [3]),
        ('{"loss": 2, "eval_loss": null}\n{"loss": null, "eval_loss": 3}', [2], [3]),
        (
            "{'loss': '2.5', 'epoch': '0.1'}\n{'loss': nan}\n{'train_runtime': 3, 'train_loss': 9}",
            [2.5, None],
            [],
        ),
        ("step 1/9 loss=0.5 lr=1e-4\nstep 2/9 loss=5e-2 lr=1e-4\nstep 2/9 eval_loss=0.7", [0.5, 0.05], [0.7]),
        ("loss=0.4\nloss=0.4\nLoss: -inf\nloss = -.5.", [0.4, 0.4, None, -0.5], []),
        ("\x1b[32mloss\x1b[0m=\x1b[1m0.4\x1b[0m", [0.4], []),
        ("loss=1.#INF\nloss=-1.#IND00\nloss=1.#QNAN\nloss=1. # of many", [None, None, None, 1], []),
        (
            "loss=1.5\xd710^-3\nloss=2 x 10^{-1}\nloss=3*10**2\nloss=4\xb710\u207b\xb2",
            [0.0015, 0.2, 300, 0.04],
            [],
        ),
        ("loss=0.4\rloss=0.4\rloss=0.3\n", [0.4, 0.3], []),
        ("\r9%|#| 1/9 [0:01, loss=2]\r9%|#| 1/9 [0:02, loss=2]\r22%|#| 2/9 [0:03, loss=1]", [2, 1], []),
        ("|#| 2/2 [0:01, loss=2]\n|#| 1/2 [0:01, loss=1]", [2, 1], []),
        ("\r9%|#| 1/9 [0:01<0:09]{'loss': 2}\n\r9%|#| 1/9 [0:01<0:09]{'loss': 1}", [2, 1], []),
        ("step 1 loss=3\nstep 2 loss=2\nstep 3 loss=nan\nresuming\nstep 2 loss=2.1", [3, 2.1], []),
        ("Epoch 1/2\nstep 1 loss=3\nstep 2 loss=2\nEpoch 2/2\nstep 1 loss=1", [3, 2, 1], []),
        ("step 1 train_loss=3 val_loss=4\nstep 2 train/loss=2 eval/loss=3", [3, 2], [4, 3]),
        ("loss=2 policy_loss=8\neval loss: 3\n[validation] loss=4\ntest loss: 9\nfinal loss: 9", [2], [3, 4]),
        ('{"loss": 2, "split": "train"}\n{"loss": 3, "split": "eval"}', [2], [3]),
        ("loss=2 eval_runtime_loss=5 eval mean loss: 7 rewards/kl/loss=1", [2], []),
    ],
)
def test_forms(text, train, dev):
    assert parse_losses(text) == Losses(train, dev)


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("", "no training loss"),
        ("Step,Training Loss\n1,2\n2,#DIV/0!", "is not a number"),
        ("loss_scale=128 loss: information", "no training loss"),
        ("{'eval_loss': 0.3}", "only evaluation losses"),
        ("loss=0,4", "'0,4' is not a number"),
        ('{"step": 1, "loss": 2}\n{"step": 2, "loss": "n/a"}', "'n/a' is not a number"),
        ('{"loss": true}', "not a number"),
    ],
)
def test_refusals(text, says):
    with pytest.raises(UsageError, match=says):
        parse_losses(text)


@pytest.mark.parametrize(
    "raw",
    [
        gzip.compress(b"loss=2\n", mtime=0),
        "loss=2\r\n".encode("utf-16"),
        "Époque 1: loss=2".encode("cp1252"),
        b"\xe2\x96\nloss=2",
        b"\rloss: 2.0:  9%|# | 1/9 [0:01]\rloss: 2.0: 22%|# | 2/9 [0:02]",
    ],
)
def test_files(tmp_path, raw):
    (tmp_path / "log").write_bytes(raw)
    assert read_losses(tmp_path / "log").train == [2]


def test_a_cut_gzip_file_is_refused(tmp_path):
    (tmp_path / "log").write_bytes(gzip.compress(b"loss=2\n", mtime=0)[:-6])
    with pytest.raises(UsageError, match="not a whole gzip file"):
        read_losses(tmp_path / "log")


def test_the_command(tmp_path):
    (tmp_path / "log").write_text("loss=2\nloss=1\nloss=nan\n")
    outcome = loss_report(tmp_path / "log")
    assert outcome.data == {"losses": [2, 1, None], "dev_losses": [], "health": 0}
    assert [finding.code for finding in outcome.findings] == ["loss.not_finite"]


@pytest.mark.parametrize(
    ("text", "train", "dev"),
    [
        (
            "Iter 1: Val loss 2.5, Val took 1s\nIter 5: Train loss 2.0, It/sec 3\nIter 9: Train loss 1.5",
            [2, 1.5],
            [2.5],
        ),
        (
            "\r1|1|Loss: 2.0:  9%|# | 1/9 [0:01]\r1|1|Loss: 2.0: 22%|# | 2/9 [0:02] \r1|2|Loss: 1.0: 22%|# | 2/9 [0:02]",
            [2, 1],
            [],
        ),
        ("loss=2\neval_a_loss=3 eval_b_loss=2\nloss=1\neval_a_loss=1 eval_b_loss=5", [2, 1], [2, 5]),
        ("Step\tTraining Loss\tValidation Loss\n5\tNo log\t3.0\n10\t2.0\t2.5\n15\t1.0", [2, 1], [3, 2.5]),
        ("step,loss\r,nats\r1,\uff12.5\r2,1\r", [2.5, 1], []),
        ("Step Training Loss\n1 2.0\n\n2 nan\nSaved\n3 4", [2, None], []),
        ("| step | loss | lr |\n|---|---|---|\n| 1 | 2 | 9 |\n| 2 | 1 | 9 |", [2, 1], []),
        ('"Step","a - train/loss","a - train/loss__MIN"\n"1","2","9"\n"2","1","9"', [2, 1], []),
    ],
)
def test_other_trainers_logs_and_tables(text, train, dev):
    assert parse_losses(text) == Losses(train, dev)


FALLING = [{"loss": 2 - step / 10, "grad_norm": 1} for step in range(10)]


@pytest.mark.parametrize(
    ("steps", "health"),
    [
        (FALLING + [{"loss": 1.0, "grad_norm": "nan"}] * 2, 0),
        (FALLING + [{"loss": 0.0}] * 5, 0),
        ([{"loss": 0.0}] * 5, 0),
        ([*FALLING, {"loss": 1.0, "grad_norm": "inf"}], 1),
        ([{"loss": round(0.3**step, 4)} for step in range(20)], 1),
        ([{"loss": step / 1000, "reward": step / 10} for step in range(10)], 1),
        ([{"loss": 0.0, "reward": step / 10} for step in range(10)], 1),
    ],
)
def test_a_collapse_is_no_health_and_a_policy_is_judged_by_its_reward(steps, health):
    assert rating_of_log(parse_losses("\n".join(map(str, steps)))) == health
