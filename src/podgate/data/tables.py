"""Checks and exports as people read them."""

from typing import Any

from podgate.report.document import Section, facts


def counted(counts: dict[str, int]) -> str | None:
    return ", ".join(f"{number:,} {name}" for name, number in counts.items()) or None


def check_sections(report: dict[str, Any]) -> list[Section]:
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
    told["Leaked eval rows"] = (
        str(counted(report["leakage"])) if "eval" in splits else "not checked: there is no eval data"
    )
    told.update(
        {f"Rows of {name} in training": str(counted(n)) for name, n in report.get("benchmarks", {}).items()}
    )
    return [Section(columns=["Split", "Format", "Rows", "Distinct", "Digest"], rows=rows), facts("", told)]


def account_section(account: dict[str, Any]) -> Section:
    sources = {
        f"Source {s['digest']}": f"{s['name']}: {s['rows']:,} of {s['rows_in']:,}" for s in account["sources"]
    }
    aside = sum(account["set_aside"].values())
    return facts(
        "",
        {
            "Rows": f"{account['rows_in']:,} in = {account['rows_out']:,} kept + {aside:,} set aside",
            "Set aside": counted(account["set_aside"]),
            "Redacted": counted(account["redacted"]),
            **{f"By {key}": counted(counts) for key, counts in account["balance"].items()},
            **sources,
        },
    )
