"""Tasks that find and remove what podgate has left."""

from podgate.cleaning import archives, pods, removing
from podgate.runtime.steps import Step

survey_archive = Step("survey {shelf.title}", archives.survey_archive, hours=24)
survey_pod = Step("survey {pod.name}", pods.survey_pod, hours=24)
remove = Step("clean {removal.title}", removing.remove, hours=24)
