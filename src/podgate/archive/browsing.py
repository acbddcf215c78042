"""Say what archives hold, from their own receipts. The ledger is not asked."""

import secrets
import time
from collections.abc import Iterable

from podgate.agent.archive import browsing
from podgate.agent.findings import Finding, examples
from podgate.archive import tables
from podgate.archive.access import reach, scratch_folder
from podgate.errors import PodgateError
from podgate.fleet.context import RunContext
from podgate.report.document import Section, count
from podgate.report.outcome import Outcome, Printed


def browse(run: RunContext, names: Iterable[str], pattern: str | None, limit: int) -> Outcome:
    runs, files, findings = list[Printed](), list[Printed](), list[Finding]()
    for name in names:
        archive = run.fleet.archive(name)
        holders = [run.fleet.pod(archive.pod)] if archive.pod else run.fleet.select(None)
        for pod in holders if archive.folder else [run.fleet.here()]:
            try:
                folder = f"{scratch_folder(run, pod)}/browse-{secrets.token_hex(3)}"
                with reach(run, pod, {name: archive}, folder) as access:
                    found = access.job(folder, browsing.browse)(access.specs[name], pattern, limit)
            except PodgateError as error:
                findings.append(
                    Finding(
                        "archive.unchecked", "unknown", f"{name} could not be read: {error}", "", pod.name
                    )
                )
                continue
            # Pods that share a volume have the same folder.
            runs += [one for one in _told(name, found["runs"]) if one not in runs]
            files += [one for one in _told(name, found["files"]) if one not in files]
            if found["unreadable"]:
                message = examples(f"These receipts in {name} cannot be read", found["unreadable"])
                fix = "`podgate restore RUN` takes the ledger's copy of a receipt, if it has one."
                findings.append(Finding("archive.unchecked", "unknown", message, fix))
    runs.sort(key=lambda one: one["created"])
    files = sorted(files, key=lambda one: one["created"])[:limit]
    total, size = (sum(one[key] for one in runs) for key in ("files", "bytes"))
    data = {"runs": runs, "files": files, "count": total, "bytes": size}
    line = f"{count(total, 'file')}, {tables.size(size)}, from {count(len({one['run'] for one in runs}), 'run')}."
    line += f" The first {len(files)} are shown: --limit N shows more." * (0 < len(files) < total)
    closing = [line, "`podgate restore RUN [PATH...] --from ARCHIVE` brings them back."]
    if not runs:
        closing = [f"Nothing that was read matches {pattern}." if pattern else "No receipt was read."]
    return Outcome(data, [_table(files if pattern else runs)] * bool(runs), findings, closing).judged()


def _told(archive: str, found: Iterable[browsing.Origin]) -> list[Printed]:
    return [{"archive": archive, **one} for one in found]


def _table(listed: list[Printed]) -> Section:
    def row(one: Printed) -> list[str]:
        origin = [
            one["archive"],
            one["run"],
            one["pod"],
            time.strftime("%Y-%m-%d %H:%M", time.localtime(one["created"])),
        ]
        if "path" in one:
            return [*origin, tables.size(one["size"]), one["path"] + " (LOST)" * (not one["there"])]
        more = f" and {len(one['roots']) - 1:,} more" * (len(one["roots"]) > 1)
        return [
            *origin,
            f"{count(one['files'], 'file')}, {tables.size(one['bytes'])}",
            "".join(one["roots"][:1]) + more,
        ]

    return Section(columns=["Archive", "Run", "Pod", "When", "Size", "Path"], rows=list(map(row, listed)))
