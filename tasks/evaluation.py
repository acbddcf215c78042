"""Tasks that measure a model, and move a track's champion."""

from podgate.evaluation import crowning, measuring, promotion, sitting
from podgate.runtime.steps import Step

find_sitting = Step("read the sealed set", sitting.sitting_for, hours=24)
measure = Step("evaluate on {health.pod.name}", measuring.measure, hours=30 * 24)
check_evidence = Step("check the evidence", promotion.plan_promotion, hours=24)
publish_model = Step("upload and prove", crowning.publish_model, hours=7 * 24)
crown = Step("move the champion", crowning.crown, hours=1)
roll_back = Step("move the champion of {track} back", crowning.roll_back, hours=1)
