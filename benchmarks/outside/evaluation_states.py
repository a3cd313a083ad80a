"""The check results on the test vectors of an Internet-Draft on evaluation states.

    python benchmarks/outside/evaluation_states.py evaluations.csv

The vectors come from github.com/girishkvs/ietf-agent-evidence (BSD-3-Clause). In each row a worker
claims that a condition is satisfied. Where the lookup gave a value, that is a fact and the claim is
`Observed`. Where it could not be carried out, the claim is checked by a function that raises.
"""

from __future__ import annotations

import argparse
import csv
from datetime import datetime
from pathlib import Path
from typing import Annotated, NoReturn

from handoffs.core.claims import Observed, Recomputed, claims_in
from handoffs.core.facts import CheckResult, Evidence, Fact

RESULTS = {
    "established-positive": "holds",
    "established-negative": "does_not_hold",
    "stale": "stale",
    "not-established": "not_established",
}


def moment(time: str) -> datetime:
    return datetime.fromisoformat(f"2026-01-01T{time}Z")


def judge(row: dict[str, str]) -> CheckResult:
    def failed_lookup(_: bool) -> NoReturn:
        raise LookupError(row["outcome"])

    facts = []
    claims = claims_in(Annotated[bool, Recomputed(failed_lookup)])
    if row["outcome"] == "value":
        claims = claims_in(Annotated[bool, Observed("lookup")])
        facts.append(
            Fact(
                id="1",
                source="lookup",
                scope={},
                value=row["satisfies"] == "true",
                origin="lookup",
                as_of=moment(row["as_of"]),
                read_at=moment(row["available_at"] or row["decision_at"]),
                max_age=float(row["bound_s"]),
            )
        )
    assert claims
    (check,) = claims.check(True, Evidence(facts), {}, moment(row["decision_at"]))
    return check.result


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path, help="evaluations.csv")
    with parser.parse_args().path.open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    wrong = [row for row in rows if judge(row) != RESULTS[row["expected_state"]]]
    for row in wrong:
        print(f"{row['vector']}: expected {row['expected_state']}, got {judge(row)}")
    print(f"{len(rows) - len(wrong)} of {len(rows)} rows agree.")
    return 1 if wrong or not rows else 0


if __name__ == "__main__":
    raise SystemExit(main())
