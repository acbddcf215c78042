"""Run every case, spread evenly over flows, seams and modes. `make faults` calls this."""

import argparse
import collections
import re
import time
from pathlib import Path

from conftest import pytest_configure
from faults.bench import Bench
from faults.cases import by_kind, cases_of, spread, try_case
from faults.scenarios import scenarios


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenarios", nargs="*", default=list(scenarios()))
    parser.add_argument("--match", default="", help="a regular expression for the cases' lines")
    parser.add_argument("--seconds", type=float, default=float("inf"), help="start no case after this long")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--after", nargs="*", type=Path, default=[], help="earlier output, whose passes are skipped"
    )
    asked, ends = parser.parse_args(), collections.Counter()
    deadline, known = time.monotonic() + asked.seconds, scenarios()
    passed = {case for log in asked.after for case in re.findall(r"^(.*): passed ", log.read_text(), re.M)}
    pytest_configure()
    with Bench() as bench:
        groups = []
        for name in asked.scenarios:
            cases = cases_of(bench, known[name])
            print(
                f"{name}: {len(cases)} cases, {dict(collections.Counter(case[0] for case in cases))}",
                flush=True,
            )
            wanted = [case for case in cases if re.search(asked.match, line_of(name, case))]
            wanted = [case for case in wanted if line_of(name, case) not in passed]
            groups += [[(name, case) for case in group] for group in by_kind(wanted)]
        for name, case in spread(groups, asked.seed):
            if time.monotonic() > deadline:
                break
            try:
                end = f"passed after {try_case(bench, known[name], case)}"
            except Exception as error:
                end = f"FAILED: {error!r}"
            ends[end.partition(":")[0]] += 1
            print(f"{line_of(name, case)}: {end}", flush=True)
    print(f"{ends.total()} of {sum(map(len, groups))} cases: {dict(ends)}")
    return bool(ends["FAILED"]) or not ends


def line_of(name, case):
    seam, operation, ordinal, mode = case
    return f"{name} {seam} {mode}, {operation} #{ordinal}"


if __name__ == "__main__":
    raise SystemExit(main())
