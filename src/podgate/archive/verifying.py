"""Compare a pod's folder with an archive."""

import posixpath
import secrets
from collections.abc import Iterator

from podgate.agent.archive import verifying
from podgate.agent.archive.cautions import WEIGHTS
from podgate.agent.files import within
from podgate.agent.findings import Finding, Severity, as_text, examples
from podgate.archive import tables
from podgate.archive.access import label, reach, scratch_folder
from podgate.archive.places import Place
from podgate.archive.planning import Proof
from podgate.fleet.context import RunContext
from podgate.fleet.pods import Pod
from podgate.report.document import count, facts
from podgate.report.outcome import Outcome

LISTED = 1000


def compare(run: RunContext, pod: Pod, path: str, place: Place, ignore: list[str], proof: Proof) -> Outcome:
    proof = proof if place.archive.repo else "read"  # No other archive lists hashes.
    base = place.path if place.path is not None else _last_place(run, pod, path, place)
    with reach(run, pod, {place.name: place.archive}, run.id) as access:
        spec = access.specs[place.name]
        spec["revision"] = place.revision
        job = access.job(f"{scratch_folder(run, pod)}/verify-{secrets.token_hex(3)}", verifying.verify)
        found = job(run.fleet.site(pod), spec, path, base, ignore, proof == "listing", place.path is None)
    lists = {"missing": found["missing"], "different": found["different"], "extra": found["extra"]}
    where = label(place.archive, pod.name, found["base"])
    told = {
        "Against": where,
        "Commit": found["revision"],
        "Proof": tables.PROOFS[proof],
        "Same": f"{count(found['same'], 'file')}, {tables.size(found['bytes'])}",
    }
    data = {
        **{name: [as_text(path) for path in paths[:LISTED]] for name, paths in lists.items()},
        "counts": {"same": found["same"], **{name: len(paths) for name, paths in lists.items()}},
        "proof": proof,
        "revision": found["revision"],
    }
    return Outcome(data, [facts("", told)], [Finding(*told, pod.name) for told in _differences(found, where)])


def _differences(found: verifying.Compared, where: str) -> Iterator[tuple[str, Severity, str, str]]:
    if not found["held"]:
        yield "verify.empty", "error", f"There is nothing at {where}", "Check the place, or upload first."
    elif not (found["same"] or found["missing"] or found["different"]):
        yield (
            "verify.empty",
            "error",
            "The path on the pod has no files, so nothing was compared",
            "Check the path.",
        )
    if paths := found["missing"]:
        fix = "Upload them, or leave them out with --ignore."
        yield "verify.missing", "error", examples("Only on the pod", paths), fix
    if paths := found["different"]:
        yield (
            "verify.different",
            "error",
            examples("Not the same in the archive", paths),
            "Keep the pod's copy, or upload it to another path with --as.",
        )
    if paths := found["links"]:
        # A snapshot in the Hugging Face cache is all such links.
        hollow = not found["bytes"] or any(path.endswith(WEIGHTS) for path in paths)
        message = examples(
            "The archive has only these links, and not the files outside that they point to", paths
        )
        yield "verify.links", "error" if hollow else "warning", message, "Upload a copy made by `cp -rL`."
    if paths := found["extra"]:
        yield "verify.extra", "warning", examples("Only in the archive", paths), ""


def _last_place(run: RunContext, pod: Pod, path: str, place: Place) -> str | None:
    """Where this path last went in this archive, by the receipts."""
    whole = run.link(pod).remote(verifying.resolve)(run.fleet.site(pod), path)
    for summary in run.ledger.receipts.summaries(pod.name):
        for root, base in summary["bases"].items() if summary["to"] == place.name else ():
            if within(whole, root):
                return posixpath.relpath(base + whole[len(root) :], place.archive.prefix or ".")
    return None
