"""The reward models that podgate has trained, as a recipe's `reward.model` names them."""

from podgate.errors import UsageError
from podgate.ledger.checkpoints import Checkpoint
from podgate.ledger.ledger import Ledger


def registered_judge(ledger: Ledger, name: str) -> Checkpoint | None:
    """By its own id, or by that of a run that made just one. None for a name on the Hub, or a folder."""
    own = ledger.checkpoints.find(name)
    if not (own or ledger.runs.find(name)):
        return None
    found = [one for one in ([own] if own else ledger.checkpoints.of_run(name)) if one.is_reward_model]
    if not found:
        message = f"{name} {'is' if own else 'has made'} no reward model"
        raise UsageError("reward.model", message, "Train one with `method: reward`, and name its run.")
    if found[1:]:
        fix = f"Name one of them: {', '.join(one.id for one in found)}."
        raise UsageError("reward.model", f"{name} made {len(found)} reward models", fix)
    return found[0]
