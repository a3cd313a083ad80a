"""Sets back the clock of each process that makes the sample ledger.

Every lease, fact, approval and default deadline in it has then run out before its first test,
so a later date can change nothing.
"""

import time

_TEN_YEARS_S = 3650 * 86400
_now = time.time
time.time = lambda: _now() - _TEN_YEARS_S
