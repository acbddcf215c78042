"""Tasks that check and export data."""

from podgate.runtime.steps import Step
from podgate.training import datasets, inputs, tokens

check_rows = Step("check the rows", inputs.check_data, hours=24)
check_tokens = Step("check the tokens on {pod.name}", tokens.check_tokens, hours=24)
export_version = Step("export {name}", datasets.export, hours=24)
