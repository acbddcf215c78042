"""A stand-in for each provider's API, on loopback. Its machines are practice pods, and cost nothing."""

from podgate.practice.providers.lambda_cloud import LambdaStandIn
from podgate.practice.providers.runpod import RunPodStandIn
from podgate.practice.providers.server import StandIn
from podgate.practice.providers.vast import VastStandIn

STAND_INS: dict[str, type[StandIn]] = {"runpod": RunPodStandIn, "vast": VastStandIn, "lambda": LambdaStandIn}
