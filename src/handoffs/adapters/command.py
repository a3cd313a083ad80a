"""A program as a worker: JSON on its stdin, its answer on its stdout."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias, TypeVar, Unpack, overload

from handoffs.adapters.outside import Options, OutsideEffect, OutsideWorker, Settings, opened
from handoffs.core.effects import NotApplied
from handoffs.core.errors import UsageError
from handoffs.core.outcomes import Status, Stop
from handoffs.core.payloads import digest, encode
from handoffs.core.secrets import Secrets
from handoffs.runtime import tracing
from handoffs.runtime.calls import settle
from handoffs.runtime.children import Child
from handoffs.runtime.clock import Countdown, Duration, count, seconds
from handoffs.runtime.results import Verdict
from handoffs.runtime.steps import Step
from handoffs.runtime.targets import Call

T = TypeVar("T")

Arguments: TypeAlias = Sequence[str | os.PathLike[str]]
Line: TypeAlias = Arguments | Callable[..., Arguments]

MAX_OUTPUT_BYTES = 8 * 2**20
_STDERR_BYTES = 16_384
_STDERR_CHARS = 600


class _Options(Options, total=False):
    env: Settings
    cwd: str | os.PathLike[str] | None
    startup: Duration | None
    read_only: bool
    contained: bool
    not_applied: Iterable[int]
    max_output_bytes: int


class Command(OutsideWorker[T]):
    """A program. Hand it work with `hf.handoff(command, "prompt", name=value, ...)`.

    `command` is a list of arguments, or a function of the inputs that returns one. Running it is
    an effect unless it is `read_only`. `not_applied` lists the exit codes that mean that it
    changed nothing. With `startup`, it has that long to print something, and `timeout` counts
    from then.
    """

    @overload
    def __init__(
        self: Command[str], name: str, command: Line, **options: Unpack[_Options]
    ) -> None: ...
    @overload
    def __init__(
        self, name: str, command: Line, *, output: type[T], **options: Unpack[_Options]
    ) -> None: ...
    @overload
    def __init__(
        self: Command[Any], name: str, command: Line, *, output: Any, **options: Unpack[_Options]
    ) -> None: ...
    def __init__(
        self,
        name: str,
        command: Line,
        *,
        output: Any = str,
        env: Settings | None = None,
        cwd: str | os.PathLike[str] | None = None,
        startup: Duration | None = None,
        read_only: bool = False,
        contained: bool = False,
        not_applied: Iterable[int] = (),
        max_output_bytes: int = MAX_OUTPUT_BYTES,
        approval: bool | Callable[..., Any] = False,
        key: Callable[..., Any] | None = None,
        **options: Any,
    ) -> None:
        super().__init__(name, output, **options)
        if read_only and (contained or approval or key):
            raise UsageError(f"{name} is read_only, so drop `contained=`, `approval=` and `key=`.")
        if not isinstance(not_applied, Iterable):
            raise UsageError(f"not_applied= of {name} is a list of exit codes, such as [2].")
        self.command = command if callable(command) else _checked(command, name)
        self.env, self.cwd, self.read_only = env or {}, cwd, read_only
        self.startup = seconds(startup, "startup")
        self.not_applied = {count(code, "An exit code", least=1) for code in not_applied}
        self.max_output_bytes = count(max_output_bytes, "max_output_bytes", least=1)
        self._effect = _Running(name, key, approval, contained=contained, timeout=None)

    def arguments(self, call: Call) -> list[str]:
        line = self.command
        if callable(line):
            line = self._effect.signature.call_companion(line, call.plain)
        return _checked(line, self.name)

    async def perform(self, step: Step) -> Verdict:
        unseen = "nor check that it only read" if self.read_only else "or changed"
        step.notes += (f"{self.name} is a command: we cannot see what it read, {unseen}.",)
        call = self.call_for(step)
        # The process keeps its own time, so that a time-out can tell how it ended.
        countdown, step.countdown = step.countdown, None
        if countdown:
            countdown.pause()
        if self.read_only:
            answer = await _Process(self, step).answer(call)
        else:
            if self._effect.contained and not self._effect.key:  # each handoff runs it afresh
                call.digest = digest(f"{call.digest} {step.id}".encode(), 16)
            outcome = await settle(Step.under(step.branch, self._effect, call))
            if step.causes:
                return Verdict()
            answer = self.reply_in(outcome)
        if countdown:
            step.countdown = countdown
            countdown.resume()
        return await self.judge(
            step, answer if isinstance(answer, str) else encode(answer).decode()
        )


def _checked(line: Any, name: str) -> list[str]:
    is_list = isinstance(line, Sequence) and not isinstance(line, str | bytes)
    if not (is_list and line and all(isinstance(each, str | os.PathLike) for each in line)):
        raise UsageError(
            f'The command of {name} must be a list of text, such as ["git", "log"]. '
            "No shell reads it."
        )
    return [os.fspath(each) for each in line]


class CommandError(Stop):
    """It gave no answer. The text is only what happened, since an effect adds what to do next."""

    def __init__(self, status: Status, code: str, happened: str, advice: str) -> None:
        super().__init__(status, code, f"{happened}. {advice}.")
        self.args = (happened,)


class _Running(OutsideEffect):
    async def write(self, step: Step) -> str:
        assert step.parent
        command = step.parent.target  # with the settings that `hf.options` gave it
        assert isinstance(command, Command)
        process = _Process(command, step)
        try:
            return await process.answer(step.call)
        except Exception as error:
            child = process.child
            if child is None or (process.why is None and child.exit_code in command.not_applied):
                raise NotApplied(str(error)) from error
            if self.contained and isinstance(error, CommandError):  # nothing is in doubt
                step.parent.causes += (error.cause,)
            raise


class _Process:
    """One execution. It ends with its step, even though a write is otherwise left to finish."""

    child: Child | None = None
    why: tuple[Status, str, str, str] | None = None  # we ended it: status, code, fault, option
    _countdown: Countdown | None = None
    _is_silent = True

    def __init__(self, command: Command[Any], step: Step) -> None:
        self._command, self._step = command, step
        self._stdout, self._stderr = bytearray(), b""

    async def answer(self, call: Call) -> str:
        command = self._command
        env, secrets = opened(self._step.run, command.env, os.environ)
        arguments = command.arguments(call)
        try:
            self.child = child = await Child.start(
                arguments,
                on_stdout=self._on_stdout,
                on_stderr=self._on_stderr,
                env=env | {name.upper(): it for name, it in tracing.carrier().items()},
                cwd=command.cwd,
            )
        except (OSError, ValueError) as error:
            happened = secrets.scrub(f"{command.name} could not be started ({error})")
            raise CommandError("failed", "not_started", happened, "Check its command") from None
        try:
            self._step.result.add_done_callback(
                lambda _: self._end("canceled", "canceled", "was stopped with its handoff", "")
            )
            self._keep_time()
            if self.why:  # its output came before we had hold of it
                child.stop()
            child.write(encode(call.plain) + b"\n")
            child.close_stdin()
            await child.wait()
        except asyncio.CancelledError:
            await child.end()
            raise
        finally:
            if self._countdown:
                self._countdown.pause()
        if self.why or child.exit_code:
            raise self._error(child, secrets)
        return secrets.withhold(self._stdout.decode(errors="replace"))

    def _keep_time(self) -> None:
        """Count down its start-up while it is silent, and its time-out from then on."""
        command = self._command
        limit_s, option, fault = command.timeout, "timeout", "gave no answer"
        if self._is_silent and command.startup is not None:
            limit_s, option, fault = command.startup, "startup", "printed nothing"
        if self._countdown:
            self._countdown.pause()
        if limit_s is not None:
            fault = f"{fault} within {limit_s:g} s"
            self._countdown = Countdown(
                self._step.run.clock, limit_s, lambda: self._end("unknown", option, fault, option)
            )

    def _has_started(self) -> None:
        was_silent, self._is_silent = self._is_silent, False
        if was_silent and self.child and self._command.startup is not None:
            self._keep_time()

    def _end(self, status: Status, code: str, fault: str, option: str) -> None:
        # Once it has exited, only its tree is still being ended, and its exit code stands.
        if self.child and self.child.exit_code is None:
            self.why = self.why or (status, code, fault, option)
            self.child.stop()

    def _on_stdout(self, data: bytes) -> None:
        self._has_started()
        limit = self._command.max_output_bytes
        if len(self._stdout) + len(data) <= limit:
            self._stdout += data
            return
        fault = f"printed over {limit} bytes"
        self.why = self.why or ("failed", "too_large", fault, "max_output_bytes")
        if self.child:
            self.child.stop()

    def _on_stderr(self, data: bytes) -> None:
        self._has_started()
        self._stderr = (self._stderr + data)[-_STDERR_BYTES:]

    def _error(self, child: Child, secrets: Secrets) -> CommandError:
        # Masked before it is cut: the end of a secret would no longer be recognized.
        stderr = secrets.scrub(self._stderr.decode(errors="replace")).strip()[-_STDERR_CHARS:]
        how = child.cause.partition(";")[0] + (f"; stderr ends: {stderr}" if stderr else "")
        status, code, fault, option = self.why or ("failed", "exit_code", "failed", "")
        advice = f"Hand it off again, or raise its `{option}=`" if option else "Fix the cause"
        return CommandError(status, code, f"{self._command.name} {fault} ({how})", advice)
