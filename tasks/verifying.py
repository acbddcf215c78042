"""The task that compares a pod's folder with an archive."""

import posixpath
import secrets

from podgate.agent.archive import verifying
from podgate.agent.archive.cautions import WEIGHTS
from podgate.agent.files import within
from podgate.agent.findings import Finding, Severity, as_text, examples
from podgate.archive import tables
from podgate.archive.access import label, reach
from podgate.archive.places import Place
from podgate.archive.planning import Proof
from podgate.fleet.pods import Pod
from podgate.report.document import count, facts
from podgate.tasks.active import ActiveRun
from podgate.tasks.archiving import archive_job, scratch_folder
from podgate.tasks.step import step

LISTED = 1000


@step("compare {pod.name}")
def compare(
    run: ActiveRun, pod: Pod, path: str, place: Place, ignore: list[str], proof: Proof
) -> verifying.Compared:
    folder, base = (
        scratch_folder(run, pod),
        place.path if place.path is not None else _last_place(run, pod, path, place),
    )
    with reach(run.lab, pod, {place.name: place.archive}, run.id) as access:
        spec = access.specs[place.name]
        spec["revision"] = place.revision
        job = archive_job(run, pod, access, f"{folder}/verify-{secrets.token_hex(3)}", verifying.verify)
        return job(run.lab.fleet.site(pod), spec, path, base, ignore, proof == "listing", place.path is None)


def report_comparison(
    run: ActiveRun, pod: Pod, place: Place, proof: Proof, found: verifying.Compared
) -> None:
    lists = {"missing": found["missing"], "different": found["different"], "extra": found["extra"]}
    run.result.update({name: [as_text(path) for path in paths[:LISTED]] for name, paths in lists.items()})
    run.result.update(
        counts={"same": found["same"], **{n: len(p) for n, p in lists.items()}},
        proof=proof,
        revision=found["revision"],
    )
    where = posixpath.join(label(place.archive, pod.name), found["base"]).rstrip("/")
    told = {"Against": where, "Commit": found["revision"], "Proof": tables.PROOFS[proof]}
    run.sections.append(
        facts("", {**told, "Same": f"{count(found['same'], 'file')}, {tables.size(found['bytes'])}"})
    )

    def add(code: str, severity: Severity, heading: str, paths: list[str], fix: str) -> None:
        run.findings.append(Finding(f"verify.{code}", severity, examples(heading, paths), fix, pod.name))

    if not found["held"]:
        add("empty", "error", f"There is nothing at {where}", [], "Check the place, or upload first.")
    elif not (found["same"] or found["missing"] or found["different"]):
        add(
            "empty",
            "error",
            "The path on the pod has no files, so nothing was compared",
            [],
            "Check the path.",
        )
    if found["missing"]:
        add(
            "missing",
            "error",
            "Only on the pod",
            found["missing"],
            "Upload them, or leave them out with --ignore.",
        )
    if found["different"]:
        add("different", "error", "Not the same in the archive", found["different"], "Keep the pod's copy.")
    if found["links"]:
        # A snapshot in the Hugging Face cache is all such links.
        hollow = not found["bytes"] or any(path.endswith(WEIGHTS) for path in found["links"])
        heading = "The archive has only these links, and not the files outside that they point to"
        add(
            "links",
            "error" if hollow else "warning",
            heading,
            found["links"],
            "Upload a copy made by `cp -rL`.",
        )
    if found["extra"]:
        add("extra", "warning", "Only in the archive", found["extra"], "")


def _last_place(run: ActiveRun, pod: Pod, path: str, place: Place) -> str | None:
    """Where this path last went in this archive, by the receipts."""
    whole = run.lab.link(pod).remote(verifying.resolve)(run.lab.fleet.site(pod), path)
    for summary in run.lab.ledger.receipts.summaries(pod.name):
        for root, base in summary["bases"].items() if summary["to"] == place.name else ():
            if within(whole, root):
                return posixpath.relpath(base + whole[len(root) :], place.archive.prefix or ".")
    return None
