"""Our loggers, whose messages and tracebacks pass through the redactor."""

from __future__ import annotations

import logging
import traceback

from handoffs.core.secrets import Secrets


def logger(name: str = "handoffs") -> logging.Logger:
    """A filter does not apply to a logger's children, so each has to come from here."""
    found = logging.getLogger(name)
    found.addFilter(_scrub)
    return found


def _scrub(record: logging.LogRecord) -> bool:
    error = record.exc_info[1] if record.exc_info else None
    secrets = Secrets().for_error(error) if error else Secrets()
    if (message := secrets.scrub(record.getMessage())) != record.getMessage():
        record.msg, record.args = message, None
    if error:
        trace = "".join(traceback.format_exception(error)).rstrip()
        if (scrubbed := secrets.scrub(trace)) != trace:
            record.exc_info, record.exc_text = None, scrubbed
    return True
