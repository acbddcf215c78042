"""Every provider, by its name in podgate.yaml."""

from podgate.providers.base import Provider
from podgate.providers.lambda_cloud import Lambda
from podgate.providers.runpod import RunPod
from podgate.providers.vast import Vast

KINDS: dict[str, type[Provider]] = {kind.name: kind for kind in (RunPod, Vast, Lambda)}
