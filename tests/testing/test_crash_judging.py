"""The verdict on a trial, for any writes, whether or not they differ from run to run."""

import itertools
from collections import Counter
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from handoffs.testing.execution import Ending
from handoffs.testing.judging import Judge, Trial


@settings(derandomize=True, deadline=None)
@given(st.lists(st.sampled_from("abc"), min_size=1, max_size=8), st.booleans(), st.booleans())
def test_one_write_more_or_less_is_caught_and_the_same_writes_pass(writes, stamped, unknown):
    stamps = itertools.count()

    def trial(made, unknown=False):
        held = Counter(f"{each} {next(stamps)}" if stamped else each for each in made)
        ending = Ending("unknown", unknown=("?",)) if unknown else Ending("completed")
        return Trial(Path(), ending, [], [], {"db": held})

    judge = Judge(trial(writes), trial(writes), resets=True)

    def verdicts(made):
        return [fault.partition(" in db")[0] for fault in judge.faults(trial(made, unknown))]

    assert verdicts(writes[::-1]) == []
    assert verdicts([*writes, writes[0]]) == ["Written twice"]
    assert verdicts(writes[1:]) == ([] if unknown else ["Lost"])
