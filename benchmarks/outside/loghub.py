"""The triage example on two real logs, against a count that shares no code with it.

    python benchmarks/outside/loghub.py FOLDER

FOLDER holds Apache_2k.log and Hadoop_2k.log from https://github.com/logpai/loghub (Zhu, He, He,
Liu and Lyu, "Loghub: A Large Collection of System Log Datasets for AI-driven Log Analytics",
ISSRE 2023). They are licensed for research only, so they are not part of this project.
"""

import argparse
import sys
import tempfile
from collections import Counter
from fractions import Fraction
from itertools import pairwise
from pathlib import Path

import handoffs as hf

sys.path.insert(0, str(Path(__file__).parents[2] / "examples"))
from triage import triage

MONTHS = "JanFebMarAprMayJunJulAugSepOctNovDec"
MINUTES = {"m": 1, "h": 60}


def apache(line: str) -> tuple[str, str, bool]:
    _, month, day, clock, year, level = line.split()[:6]
    return f"{year[:4]}-{MONTHS.index(month) // 3 + 1:02}-{day}", clock, level == "[error]"


def hadoop(line: str) -> tuple[str, str, bool]:
    date, clock, level = line.split()[:3]
    return date, clock, level in ("ERROR", "FATAL")


# A window of None is the example's own choice.
CASES = [
    ("Apache_2k.log", apache, None),
    ("Apache_2k.log", apache, "1h"),
    ("Hadoop_2k.log", hadoop, None),
    ("Hadoop_2k.log", hadoop, "2m"),
]


def expected(log: Path, split, width: str) -> list[tuple]:
    minutes = int(width[:-1]) * MINUTES[width[-1]]
    lines, errors = Counter(), Counter()
    for line in log.read_text().splitlines():
        date, clock, is_error = split(line)
        hour, minute = divmod((int(clock[:2]) * 60 + int(clock[3:5])) // minutes * minutes, 60)
        start = f"{date} {hour:02}:{minute:02}"
        lines[start] += 1
        errors[start] += is_error
    rows = []
    for a, b in pairwise(sorted(lines)):
        change = Fraction(errors[b], lines[b]) - Fraction(errors[a], lines[a])
        rate = "rose" if change > 0 else "fell" if change < 0 else "same"
        rows.append((a, b, errors[a], lines[a], errors[b], lines[b], rate))
    return rows


def as_row(finding) -> tuple:
    if not (v := finding.verdict):
        return (finding.status,)
    counts = (v.before.errors, v.before.lines, v.after.errors, v.after.lines)
    return (finding.question.before, finding.question.after, *counts, v.rate)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    all_right = True
    print("| Log | Window | Comparisons right | Fewer errors | Of those, no lower rate |")
    print("|---|---|---|---|---|")
    for name, split, window in CASES:
        with tempfile.TemporaryDirectory() as scratch:
            places = {"ledger": f"{scratch}/ledger", "tickets": f"{scratch}/tickets"}
            outcome = hf.run_sync(triage, [str(folder / name)], window, **places)
        if not isinstance(outcome, hf.Completed):
            sys.exit(str(outcome.reason))
        [report] = outcome.value.reports
        wanted = expected(folder / name, split, report.windows.width)
        got = [as_row(finding) for finding in report.findings]
        all_right &= got == wanted
        right = len(set(got) & set(wanted))
        fewer = [rate for _, _, before, _, after, _, rate in wanted if after < before]
        print(
            f"| {name} | {report.windows.width}{'' if window else ' (default)'} "
            f"| {right} of {len(wanted)} | {len(fewer)} | {len(fewer) - fewer.count('fell')} |"
        )
    return 0 if all_right else 1


if __name__ == "__main__":
    sys.exit(main())
