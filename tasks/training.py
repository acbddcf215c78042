"""Tasks that plan and carry out a training."""

from podgate.runtime.steps import Step
from podgate.training import cells, checking, rehearsing, surveying

check_recipe = Step("check recipe and data", checking.check_recipe, hours=24)
survey = Step("check venv and model on {health.pod.name}", surveying.survey, hours=24)
# These two may queue. A timeout ends only the watching: the job goes on, and `reconcile` picks a training up.
rehearse = Step("rehearse {key}", rehearsing.rehearse, hours=30 * 24)
train_cell = Step("train {cell}", cells.train_cell, hours=30 * 24)
