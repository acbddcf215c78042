"""Tasks that export and publish a model."""

from podgate.runtime.steps import Step
from podgate.shipping import exporting, publishing
from podgate.tasks.archive import WEEK

export_model = Step("convert and prove {order.model.id}", exporting.export, hours=WEEK)
export_result = Step("export {cell}", exporting.export_result, hours=WEEK)
deliver = Step("bring {name} here", exporting.deliver, hours=WEEK)
plan_publishing = Step("look at the model and the repo", publishing.plan_publishing, hours=24)
publish_to_hub = Step("upload and prove", publishing.publish, hours=WEEK)
