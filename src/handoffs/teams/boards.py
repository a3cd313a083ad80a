"""`hf.blackboard`: workers read each other's posts and add their own. Nothing is ever replaced."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from handoffs.core.outcomes import Completed, Outcome
from handoffs.core.packing import Packed
from handoffs.core.secrets import Secrets
from handoffs.core.values import equal
from handoffs.runtime.calls import current_branch
from handoffs.runtime.state.state import State
from handoffs.runtime.targets import Target
from handoffs.teams.plans import Briefing
from handoffs.teams.supervisors import Supervisor
from handoffs.teams.tasks import Task, Workers, by_name

_PROMPT = "Read the posts on the board, and add what they lack."


class Post(BaseModel):
    """`value` is plain JSON data. `id` is the outcome behind it, for `handoffs why`."""

    author: str
    value: Any
    inference: bool = False
    id: str = ""


class Board(BaseModel):
    posts: list[Post]


class _Posting(Task):
    appends = True

    def additions(self, author: str, outcome: Completed[Any], present: list[Any]) -> list[Any]:
        value = to_jsonable_python(outcome.value)
        repeats = any(post.author == author and equal(post.value, value) for post in present)
        if value is None or repeats:
            return []
        return [Post(author=author, value=value, inference=outcome.inference, id=outcome.id)]


class _Blackboard(Supervisor):
    takes_patches = False

    def result(self, value: Board) -> list[Post]:
        return value.posts


async def blackboard(
    posts: Iterable[Any] | str = (),
    *,
    workers: Workers,
    done: Callable[[list[Post]], Any],
    max_rounds: int = 6,
    progress: Callable[[list[Post]], Any] | None = None,
    name: str = "blackboard",
) -> Outcome[list[Post]]:
    """Give every worker all posts, round after round, until `done(posts)`.

    `posts` are the values that the board starts with. A worker's result is its post; None, or a
    repeat of an earlier post of its own, adds nothing.
    """
    secrets = current_branch("hf.blackboard").step.run.secrets
    first = [posts] if isinstance(posts, str | dict | BaseModel) else posts
    board = State(Board(posts=[_first_post(each, secrets) for each in first]))
    team = by_name(workers)

    async def plan(state: State[Board], briefing: Briefing) -> list[Task]:
        guidance = [Post(author="person", value=briefing.guidance)] if briefing.guidance else []
        return [_posting(worker, state.posts + guidance) for worker in team.values()]

    def on_posts(function: Any) -> Any:
        return (lambda state: function(state.posts)) if callable(function) else function

    return await _Blackboard(
        name, board, plan, on_posts(done), max_rounds, on_posts(progress), max(len(team), 1)
    ).handed_off()


def _first_post(value: Any, secrets: Secrets) -> Post:
    packed = Packed(value, secrets)
    # A secret stays as it is, for the state to refuse.
    return Post(author="flow", value=value if packed.draft.withheld else packed.plain)


def _posting(worker: Target[Any], posts: list[Post]) -> Task:
    if worker.is_model:
        shown = [post.model_dump(exclude={"id"}) for post in posts]
        return _Posting(worker, _PROMPT, posts=shown, into="posts", reads="posts")
    return _Posting(worker, posts, into="posts", reads="posts")
