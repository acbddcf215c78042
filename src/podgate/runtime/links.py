"""Addresses in Prefect's UI."""

from prefect.settings import get_current_settings


def ui_url() -> str:
    """A server of one's own has the UI that podgate's forms are made for at /v2. Prefect Cloud has no such path."""
    settings = get_current_settings()
    is_cloud = str(settings.api.url).startswith(settings.cloud.api_url)
    return str(settings.ui_url).rstrip("/") + "/v2" * (not is_cloud)


def link_to(flow_run_id: object) -> str:
    return f"{ui_url()}/runs/flow-run/{flow_run_id}"


def artifacts_of(flow_run_id: object) -> str:
    return f"{link_to(flow_run_id)}?tab=Artifacts"


def artifact(identifier: object) -> str:
    return f"{ui_url()}/artifacts/artifact/{identifier}"
