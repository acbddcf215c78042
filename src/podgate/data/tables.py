"""Checks and exports as people read them."""

from podgate.data.summaries import Account, CheckSummary
from podgate.report.document import Section, facts


def counted(counts: dict[str, int]) -> str | None:
    return ", ".join(f"{number:,} {name}" for name, number in counts.items()) or None


def check_sections(report: CheckSummary) -> list[Section]:
    splits = report["splits"]
    rows = [
        [name, s["format"], f"{s['rows']:,}", f"{s['distinct']:,}", s["digest"][:12]]
        for name, s in splits.items()
    ]
    told = {
        f"Set aside from {name}": f"{counted(split['set_aside'])}, of {split['rows_in']:,} read"
        for name, split in splits.items()
        if split["set_aside"]
    }
    leaked = counted(report["leakage"]) if "eval" in splits else "not checked: there is no eval data"
    told["Leaked eval rows"] = str(leaked)
    for name, counts in report.get("benchmarks", {}).items():
        told[f"Rows of {name} in training"] = str(counted(counts))
    return [Section(columns=["Split", "Format", "Rows", "Distinct", "Digest"], rows=rows), facts("", told)]


def account_section(account: Account) -> Section:
    aside = sum(account["set_aside"].values())
    told = {
        "Rows": f"{account['rows_in']:,} in = {account['rows_out']:,} kept + {aside:,} set aside",
        "Set aside": counted(account["set_aside"]),
        "Redacted": counted(account["redacted"]),
        **{f"By {key}": counted(counts) for key, counts in account["balance"].items()},
    }
    for source in account["sources"]:
        told[f"Source {source['digest']}"] = f"{source['name']}: {source['rows']:,} of {source['rows_in']:,}"
    return facts("", told)
