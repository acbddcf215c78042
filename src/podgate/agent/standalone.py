"""The preflight as one file on the pod, for the lab's own scripts to call before they launch."""

from __future__ import annotations

import argparse
import json
import os
import pkgutil
import sys

from podgate.agent import facts, rules
from podgate.agent.findings import by_severity


def main() -> int:
    description = "Judge this pod, and the interpreter and variables that call this."
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--json", action="store_true", help="print {ok, errors, warnings}")
    parser.add_argument(
        "--allow", action="append", default=[], metavar="CODE", help="only warn of this finding"
    )
    parser.add_argument("--gpus", type=int, help="how many GPUs the launch needs (default: as declared)")
    arguments = parser.parse_args()

    site = json.loads(pkgutil.get_data("podgate", "site.json") or b"")
    site["policy"]["allow"] += arguments.allow
    if os.environ.get(rules.SKIP_VENV_CHECK) == "1":
        site["policy"]["allow"] += rules.VENV_CODES
    if arguments.gpus is not None:
        site["gpus"] = arguments.gpus
    site["price_per_hour"] = None  # A pod that is about to launch is not idle.

    found = facts.gather(site, "launch", as_caller=True)
    findings = by_severity(rules.judge(site, found))
    errors = rules.blocking(site, found, findings, needs_gpu=site["gpus"] != 0)
    if arguments.json:
        warnings = [finding.as_json() for finding in findings if finding not in errors]
        answer = {"ok": not errors, "errors": [error.as_json() for error in errors], "warnings": warnings}
        print(json.dumps(answer))
    else:
        for finding in findings:
            text = f"{finding.severity} [{finding.code}] {finding.message}\n  fix: {finding.fix}"
            print("".join(c if c.isprintable() or c == "\n" else "?" for c in text), file=sys.stderr)
        print(f"preflight {'failed' if errors else 'passed'} with the settings of {site['name']}")
    return int(bool(errors))
