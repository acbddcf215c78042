"""PPO's formulas. Each tensor has one entry for each token that the policy chose."""

import torch
from torch import Tensor

# Keeps exp() finite, which a clipped token needs too: its zero gradient times infinity would be NaN.
LOG_RATIO_LIMIT = 20.0


def token_rewards(score: float, log_probs: Tensor, reference: Tensor, kl_coef: float) -> Tensor:
    """Each token pays for leaving the reference, and the last one earns the answer's score."""
    rewards = -kl_coef * (log_probs - reference)
    rewards[-1] += score
    return rewards


def gae(rewards: Tensor, values: Tensor, gamma: float, lam: float) -> tuple[Tensor, Tensor]:
    """The advantages and returns of one answer. Nothing follows its last token, also if it was cut off."""
    advantages, advantage, following = [], 0.0, 0.0
    for reward, value in zip(reversed(rewards.tolist()), reversed(values.tolist()), strict=True):
        advantage = reward + gamma * following - value + gamma * lam * advantage
        advantages.append(advantage)
        following = value
    estimated = values.new_tensor(advantages[::-1])
    return estimated, estimated + values


def policy_loss(log_probs: Tensor, old: Tensor, advantages: Tensor, cliprange: float) -> Tensor:
    ratio = (log_probs - old).clamp(max=LOG_RATIO_LIMIT).exp()
    return -torch.minimum(ratio * advantages, ratio.clamp(1 - cliprange, 1 + cliprange) * advantages)


def value_loss(values: Tensor, old: Tensor, returns: Tensor, cliprange: float) -> Tensor:
    clipped = old + (values - old).clamp(-cliprange, cliprange)
    return 0.5 * torch.maximum((values - returns).square(), (clipped - returns).square())


def sampled_kl(log_probs: Tensor, reference: Tensor) -> Tensor:
    """For tokens that the policy sampled: unbiased, never negative, and the estimate that GRPO logs."""
    log_ratio = (reference - log_probs).clamp(max=LOG_RATIO_LIMIT)
    return log_ratio.expm1() - log_ratio


def logged_kl(log_probs: Tensor, reference: Tensor) -> Tensor:
    """For tokens that neither policy sampled, where an exponential would be ruled by the least likely."""
    return 0.5 * (log_probs - reference).square()
