"""Counts the lines and the errors of a log, window by window. It knows nothing of handoffs.

It reads UTF-8 text with ISO 8601 times, Apache and nginx error and access logs, and JSON lines.
An error is a line of level ERROR or worse, or a request answered with 5xx. Lines that have no
time of their own, such as those of a stack trace, are not counted.
"""

import json
import re
import threading
from collections import Counter
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import lru_cache

MAX_WINDOWS = 1000
ROUND_WINDOWS = "1s 5s 10s 30s 1m 2m 5m 10m 15m 30m 1h 2h 3h 6h 12h 1d 2d 7d 30d 365d"
UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

ERROR_LEVELS = "error|err|severe|critical|crit|fatal|ftl|alert|emergency|emerg|panic|fail"
OTHER_LEVELS = "trace[1-8]?|debug|dbg|fine|information|info|inf|log|notice|warning|warn|wrn"
LEVELS = f"{ERROR_LEVELS}|{OTHER_LEVELS}"

# The time comes within the first four words. Further on, it is part of a message.
TIME = re.compile(
    r"""\s*(?P<prefix>(?:\S+\s+){0,3}?)(?:\S*?[\[("'=|])??(?:
        (?P<iso>\d{4}[-/]\d\d[-/]\d\d(?:T|\s+)\d\d?:\d\d(?::\d\d)?)(?:[.,]\d+)?
            (?:\s?(?P<zone>Z|UTC|[+-](?:0\d|1[0-4])(?::?[0-5]\d)?)\b)?
      | \w{3}\s(?P<apache>\w{3}\s+\d\d?\s\d\d:\d\d:\d\d)(?:\.\d+)?\s(?P<year>\d{4})
      | (?P<access>\d\d/\w{3}/\d{4}:\d\d:\d\d:\d\d\s[+-]\d{4})
    )""",
    re.VERBOSE,
)
# A level is marked out in some way, so "retrying after an error" has none.
LEVEL = re.compile(
    rf"""(?i:\b(?:level|lvl|severity)="?({LEVELS})\b)
      | (?i:\[(?:\w*:)?\s*({LEVELS})\s*\])
      | (?<![\w/-])({LEVELS.upper()})(?![\w/=-])
      | (?i:^[\s\]|:,"-]*({LEVELS})(?![\w/=.-]))""",
    re.VERBOSE,
)
HTTP_STATUS = re.compile(r'\]\s+"(?:[^"\\]|\\.)*"\s+(\d{3})\b')
COLOUR = re.compile(r"\x1b\[[\d;]*m")
TIME_KEYS = ("timestamp", "@timestamp", "time", "ts", "asctime", "datetime")
LEVEL_KEYS = ("level", "levelname", "severity", "log.level", "loglevel", "lvl")


class UnusableLog(Exception):
    """The message says what is wrong and what to do about it."""


@dataclass
class Tally:
    """One pass over a log: its lines and errors for each second since 1970."""

    read_at: datetime = field(default_factory=lambda: datetime.now(UTC))
    lines: Counter[int] = field(default_factory=Counter)
    errors: Counter[int] = field(default_factory=Counter)
    skipped: int = 0
    _windows: dict[int, dict[str, tuple[int, int]]] = field(default_factory=dict)

    def windows(self, width: str) -> dict[str, tuple[int, int]]:
        """(errors, lines) of each window that has lines, by its start, earliest first."""
        seconds = seconds_in(width)
        if seconds not in self._windows:
            lines, errors = Counter[int](), Counter[int]()
            for second, count in self.lines.items():
                lines[second - second % seconds] += count
                errors[second - second % seconds] += self.errors[second]
            if len(lines) > MAX_WINDOWS:
                raise UnusableLog(
                    f"That makes {len(lines):,} windows of {width}; the limit is {MAX_WINDOWS:,}. "
                    "Choose a wider --window."
                )
            style = "%Y-%m-%d %H:%M:%S" if seconds % 60 else "%Y-%m-%d %H:%M"
            self._windows[seconds] = {
                format(EPOCH + timedelta(seconds=start), style): (errors[start], lines[start])
                for start in sorted(lines)
            }
        return self._windows[seconds]

    def round_width(self) -> str:
        """The finest round width that gives at most 12 windows, of 50 lines or more on average."""
        most = max(2, min(12, self.lines.total() // 50))
        chosen, starts = "1s", set(self.lines)
        for width in ROUND_WINDOWS.split():
            seconds = seconds_in(width)
            count = len({second // seconds for second in starts})
            if count >= 2:
                chosen = width
            if count <= most:
                break
        return chosen


def seconds_in(width: str) -> int:
    if not (match := re.fullmatch(r"([1-9]\d{0,4})([smhd])", width)):
        raise UnusableLog(f"{width!r} is not a window. Write it like 30s, 15m, 1h or 7d.")
    return int(match[1]) * UNIT_SECONDS[match[2]]


_last_read: dict[str, Tally] = {}
_reading = threading.RLock()


def read(path: str) -> Tally:
    """Read the log as it is now."""
    with _reading:
        _last_read[path] = _tally(path)
        return _last_read[path]


def last_read(path: str) -> Tally:
    """Every window comes from one pass, however big the log is and however it grows meanwhile."""
    with _reading:
        return _last_read.get(path) or read(path)


def _tally(path: str) -> Tally:
    tally, has_levels = Tally(), False
    try:
        with open(path, encoding="utf-8-sig", errors="replace") as log:
            for line in log:
                if entry := parse(line):
                    second, is_error = entry
                    tally.lines[second] += 1
                    tally.errors[second] += bool(is_error)
                    has_levels |= is_error is not None
                elif not line.isspace():
                    tally.skipped += 1
    except OSError as error:
        raise UnusableLog(f"Cannot read {path}: {error.strerror}.") from None
    if not tally.lines and not tally.skipped:
        raise UnusableLog(f"{path} is empty. Give a log that has lines.")
    if not tally.lines:
        raise UnusableLog(
            f"No line of {path} begins with a date and time such as 2027-01-02 10:15:00. Give "
            "uncompressed UTF-8 text with ISO 8601 times, an Apache or nginx log, or JSON lines."
        )
    if not has_levels:
        raise UnusableLog(
            f"No line of {path} has a level, so errors cannot be told from the rest. "
            "Give a log that marks its lines INFO, ERROR and so on."
        )
    return tally


def parse(line: str) -> tuple[int, bool | None] | None:
    """A line's second and whether it is an error (None: it has no level), if it has a time."""
    try:
        if line.lstrip().startswith("{"):
            return _parse_json(line)
        return _parse_text(COLOUR.sub("", line[:10_000]))
    except (ValueError, OverflowError, RecursionError):  # cut-off JSON, or the 13th month
        return None


def _parse_text(line: str) -> tuple[int, bool | None] | None:
    if not (time := TIME.match(line)):
        return None
    rest = line[time.end() :]
    if time["access"]:
        status = HTTP_STATUS.match(rest)
        return _second(time), status[1].startswith("5") if status else None
    if level := LEVEL.search(time["prefix"]) or LEVEL.search(rest):
        return _second(time), _is_error(level[level.lastindex])
    # "ValueError: no such slot 2027-01-02 10:15" ends a stack trace, and starts no entry.
    return None if time["prefix"] else (_second(time), None)


def _parse_json(line: str) -> tuple[int, bool | None] | None:
    record = {key.lower(): value for key, value in json.loads(line).items()}
    time = next((record[key] for key in TIME_KEYS if key in record), None)
    level = next((record[key] for key in LEVEL_KEYS if key in record), None)
    if re.fullmatch(r"\d{9,}(\.\d+)?", str(time)):
        second = int(float(time))
        while second > 10**11:  # milliseconds, microseconds or nanoseconds
            second //= 1000
    elif match := TIME.match(str(time)):
        second = _second(match)
    else:
        return None
    if isinstance(level, int):  # pino and bunyan count in tens from trace, syslog down from debug
        return second, level >= 50 or level <= 3
    return second, _is_error(level) if isinstance(level, str) else None


@lru_cache(maxsize=64)
def _is_error(level: str) -> bool:
    return level.strip().lower() in ERROR_LEVELS.split("|")


def _second(time: re.Match[str]) -> int:
    if time["access"]:
        return _seconds_since_1970(time["access"], "%d/%b/%Y:%H:%M:%S %z")
    if time["apache"]:
        return _seconds_since_1970(f"{time['apache']} {time['year']} Z", "%b %d %H:%M:%S %Y %z")
    text = time["iso"].replace("/", "-").replace("T", " ")
    zone = time["zone"].ljust(5, "0") if time["zone"] not in (None, "UTC", "Z") else "Z"
    clock = "%H:%M:%S" if text.count(":") == 2 else "%H:%M"
    return _seconds_since_1970(f"{text} {zone}", f"%Y-%m-%d {clock} %z")


@lru_cache(maxsize=1024)  # neighbouring lines mostly share their second
def _seconds_since_1970(text: str, style: str) -> int:
    return int(datetime.strptime(text, style).timestamp())
