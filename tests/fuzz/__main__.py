"""Search for inputs that break our parsers, guided by coverage. Needs atheris.

    python -m tests.fuzz [TARGET ...] [--seconds 60]

What it learns stays in build/fuzz/ for the next search, and so does each input that fails.
"""

import argparse
import multiprocessing
import sys
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["handoffs"]):
    from tests.fuzz.targets import TARGETS

LONGEST_INPUT = 2000
SLOWEST_INPUT_S = 20


def search(name, seconds):
    check, samples, words = TARGETS[name]
    (corpus := Path("build/fuzz", name)).mkdir(parents=True, exist_ok=True)
    for number, sample in enumerate(samples):
        (corpus / f"sample-{number}").write_bytes(sample.encode())
    escaped = ("".join(f"\\x{byte:02x}" for byte in word.encode()) for word in words)
    corpus.with_suffix(".dict").write_text("".join(f'"{word}"\n' for word in escaped))
    options = {
        "dict": f"{corpus}.dict",
        "artifact_prefix": f"{corpus}-",
        "max_total_time": seconds,
        "max_len": LONGEST_INPUT,
        "timeout": SLOWEST_INPUT_S,
        "verbosity": 0,
        "print_final_stats": 1,
    }
    atheris.Setup([name, str(corpus), *(f"-{key}={it}" for key, it in options.items())], check)
    atheris.Fuzz()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", help=f"any of: {', '.join(TARGETS)}")
    parser.add_argument("--seconds", type=int, default=60, help="for each target")
    options, failed = parser.parse_args(), []
    for name in options.targets or TARGETS:
        print(f"Fuzzing {name}", flush=True)
        # libFuzzer ends its process.
        process = multiprocessing.get_context("fork").Process(
            target=search, args=(name, options.seconds)
        )
        process.start()
        process.join()
        failed += [name] if process.exitcode else []
    sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
