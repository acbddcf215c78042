"""Output layers that build no whole logits, against the plain formula."""

import pytest
import torch
from peft import LoraConfig, get_peft_model
from trainer.test_sharing import items_of, model_of
from trl.kernels import ChunkedLogProbFunction
from trl.trainer.utils import add_fused_lm_head

from podgate.trainer.methods.ppo import policy
from podgate.trainer.models.base_model import language_model
from podgate.trainer.prefix_sharing import cpu_head
from podgate.trainer.prefix_sharing.forward import Forests


@pytest.mark.parametrize(("vocabulary", "temperature", "scale"), [(259, 1.0, 1.0), (3001, 0.7, 2.0)])
def test_the_cpu_head_gives_trls_numbers_and_gradient(vocabulary, temperature, scale):
    torch.manual_seed(0)
    hidden, weight = torch.randn(700, 128, requires_grad=True), torch.randn(vocabulary, 128) / 4
    targets = torch.randint(vocabulary, [700])
    targets[:50] = (hidden[:50] @ weight.T).argmax(1)
    wanted, upstream = ("log_probs", "entropy", "mean_logits", "is_top1"), torch.randn(700)
    given = (hidden, weight, None, targets, temperature, 1024, None, scale, wanted, None, None)

    ours, theirs = cpu_head.scores(*given), ChunkedLogProbFunction.apply(*given)

    assert "FrozenHead" in type(ours[0].grad_fn).__name__
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-5)
    gradients = [torch.autograd.grad(one[0], hidden, upstream) for one in (ours, theirs)]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-5)


@pytest.mark.parametrize("kernel", [None, "stripes"])
@pytest.mark.parametrize("adapted", ["q_proj", "lm_head"])
def test_ppo_scores_as_the_whole_logits_do(kernel, adapted):
    config = LoraConfig(task_type="CAUSAL_LM", target_modules=[adapted], init_lora_weights=False)
    model, rows, expected = get_peft_model(model_of("llama"), config), items_of("sft", 4), []
    for row in rows:
        every = (model(torch.tensor([row.input_ids])).logits[0, :-1] / 0.7).log_softmax(-1)
        expected += [every[at, label] for at, label in enumerate(row.labels[1:]) if label >= 0]
    add_fused_lm_head(language_model(model), 0.7)
    built = []

    with model.get_output_embeddings().register_forward_hook(lambda *_: built.append(True)):
        found, states = policy.forward(model, rows, 0.7, Forests(kernel))

    torch.testing.assert_close(found, torch.stack(expected), atol=1e-4, rtol=1e-5)
    assert (len(states), bool(built)) == (len(expected), adapted == "lm_head")
