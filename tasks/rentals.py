"""Tasks that rent pods, and give them back."""

from podgate.rentals import job, releasing, renting
from podgate.runtime.steps import Step
from podgate.tasks.archive import WEEK

acquire = Step("rent {name}", renting.acquire, hours=6)
hold = Step("rent {name}", job.hold, hours=6)
settle_in = Step("check {health.pod.name} against the manifest", job.settle_in, hours=24)
evaluate = Step("evaluate", job.evaluate, hours=WEEK)
plan_release = Step("look at {name}", releasing.plan_release, hours=WEEK)
release_pod = Step("{plan.title}", releasing.release, hours=WEEK)
give_back = Step("give back {rental.pod}", job.give_back, hours=WEEK)
