"""Tasks that look at pods, and sync them."""

from podgate.fleet import health, sync
from podgate.runtime.steps import Step

examine = Step("examine {pod.name}", health.examine, hours=1)
plan_sync = Step("plan {pods[0].name}", sync.plan_group, hours=6)
sync_pod = Step("sync {name}", sync.sync_pod, hours=24)
