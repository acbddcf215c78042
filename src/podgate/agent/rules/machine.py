"""Rules on the pod as a machine: variables, disk and GPUs."""

from __future__ import annotations

from typing import Iterator

from podgate.agent.facts import Facts
from podgate.agent.findings import Finding
from podgate.agent.gpus import IDLE_MIB
from podgate.agent.site import Site, change

RESTART = "Restart the pod. If that does not help, ask the provider for another."
# What sound cards say: one whose memory is the machine's, as GB10's is, and one that can be split.
NO_MEMORY, NO_UTILIZATION = {"memory.total is [N/A]", "memory.used is [N/A]"}, {"utilization.gpu is [N/A]"}


def variables(site: Site, facts: Facts) -> Iterator[Finding]:
    if facts.get("missing_env"):
        fix = "List them under `secrets:` in podgate.yaml and run `podgate sync`, or set them on the pod."
        yield Finding("env.missing", "error", f"Not set for jobs: {', '.join(facts['missing_env'])}", fix)
    if facts.get("cache_off_volume"):
        message = f"HF_HOME is {facts['cache_off_volume']}, which is not on the volume of {site['workspace']}"
        fix = f"Put HF_HOME={site['workspace']}/.cache/huggingface in the pod's .env, or a restart loses the models."
        yield Finding("cache.off_volume", "warning", message, fix)


def workspace(site: Site, facts: Facts) -> Iterator[Finding]:
    """A launch tries a write, which makes the folder or says why it cannot."""
    if "disk" in facts and not facts["disk"]["exists"] and "write_failure" not in facts:
        fix = f"`podgate sync --pods {site['name']}` makes it. Or name another: {change(site, '--workspace FOLDER')}."
        yield Finding("workspace.missing", "error", f"The workspace {site['workspace']} does not exist", fix)


def free_space(site: Site, facts: Facts) -> Iterator[Finding]:
    disk, least = facts.get("disk"), site["policy"]["min_free_gb"]
    if disk and disk["free_bytes"] < least * 1e9:
        message = f"{disk['path']} has {disk['free_bytes'] / 1e9:.1f} GB free; the policy asks for {least:g}"
        yield Finding("disk.low", "error", message, "Free some space, or lower policy.min_free_gb.")
    elif disk and disk["fuse"]:
        message = f"{disk['path']} is a FUSE volume, which does not show its quota"
        fix = f"See the provider's page for the room left. `podgate preflight {site['name']}` tries a real write."
        yield Finding("disk.unknown", "unknown", message, fix)
    if facts.get("write_failure"):
        message = f"A write to {site['workspace']} failed: {facts['write_failure']}"
        yield Finding("write.failed", "error", message, "Check the volume's quota and permissions.")


def gpu_state(site: Site, facts: Facts) -> Iterator[Finding]:
    gpus = facts.get("gpus")
    if gpus is None:
        return
    if gpus["fault"]:
        yield Finding("gpu.faulty", "error", f"nvidia-smi says: {gpus['fault']}", RESTART)
    elif len(gpus["devices"]) < (site["gpus"] or 0):
        message = f"{site['gpus']} GPUs are declared and {len(gpus['devices'])} found"
        other = f"`podgate release {site['name']}`" if "provider" in site else change(site, "--gpus N")
        yield Finding("gpu.missing", "error", message, f"Restart the pod with its GPUs, or run {other}.")
    for gpu in gpus["devices"]:
        if gpu["fault"]:
            yield Finding("gpu.faulty", "error", f"GPU {gpu['index']} reports {gpu['fault']}", RESTART)
        elif set(gpu["unreadable"]) - NO_UTILIZATION not in (set(), NO_MEMORY):
            message = f"GPU {gpu['index']} could not be read: {', '.join(gpu['unreadable'])}"
            yield Finding("gpu.unknown", "unknown", message, "Run nvidia-smi on the pod to see why.")
        if gpu["index"] in gpus["ownerless"]:
            message = (
                f"GPU {gpu['index']} has {gpu['used_mib']} MiB in use, and no process on the pod holds it"
            )
            yield Finding("gpu.no_owner", "warning", message, RESTART)


def torch_sees_gpus(site: Site, facts: Facts) -> Iterator[Finding]:
    seen = facts["imports"]["torch_gpus"] if "imports" in facts else None
    expected = site["gpus"] or (len(facts["gpus"]["devices"]) if "gpus" in facts else 0)
    if seen is not None and seen < expected:
        fix = "Install a CUDA build of torch that suits the driver, and check CUDA_VISIBLE_DEVICES."
        yield Finding("gpu.not_seen", "error", f"torch sees {seen} of {expected} GPUs", fix)


def idle(site: Site, facts: Facts) -> Iterator[Finding]:
    if not site["price_per_hour"] or "activity" not in facts or "gpus" in facts["unknown"]:
        return
    devices = facts["gpus"]["devices"] if "gpus" in facts else []
    quiet = all(
        gpu["utilization"] == 0 and gpu["used_mib"] is not None and gpu["used_mib"] < IDLE_MIB
        for gpu in devices
    )
    if quiet and not facts["activity"]["working"]:
        message = f"Nothing is running, at ${site['price_per_hour']:.2f} an hour"
        yield Finding("pod.idle", "warning", message, "Give it work, or stop it at the provider.")


RULES = (variables, free_space, gpu_state, torch_sees_gpus, idle)
