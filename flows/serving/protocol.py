"""MLflow's scoring protocol, from request body to response. The worker for large requests imports only this."""

import json
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from rlcore.errors import InputError
from rlcore.policy import Arrays, Policy
from rlcore.policy.policy import Prediction, Watch
from rlcore.policy.requests import answer, answer_table

_FORMS = "inputs", "instances", "dataframe_records", "dataframe_split"
_CONTEXT = {name: name for name in ("episode", "last_reward", "terminated")}
_CONTEXT |= {"episode_id": "episode", "reward": "last_reward"}


class Answered(NamedTuple):
    """What the policy has seen and done in one request."""

    rows: int
    states: Arrays
    masks: Arrays
    actions: Arrays
    context: Mapping[str, Any]
    """The `episode`, the `last_reward` and `terminated`, as far as the client has sent them."""


class Answer(NamedTuple):
    status: int
    body: bytes
    answered: Answered | None = None


def error_body(code: str, message: str) -> bytes:
    return json.dumps({"error_code": code, "message": message}).encode()


def respond(policy: Policy, body: bytes) -> Answer:
    seen: list[Prediction] = []
    try:
        result = _predictions(policy, request := _parsed(body), seen.append)
    except (ValueError, TypeError, OverflowError, RecursionError) as error:
        return Answer(400, error_body("BAD_REQUEST", str(error)[:2000]))
    lists = {name: column.tolist() for name, column in result.items()} if isinstance(result, dict) else result.tolist()
    (columns, states, masks, actions), own = seen[0], policy.interface.states
    context = {
        _CONTEXT[key]: x[key]
        for x in (columns, request)
        for key in x
        if key in _CONTEXT and (x is request or key not in own)
    }
    answered = Answered(len(next(iter(actions.values()))), states, masks, actions, context)
    return Answer(200, json.dumps({"predictions": lists}).encode(), answered)


def respond_from(folder: Path, body: bytes) -> Answer:
    """`respond` with the policy that is saved in a folder."""
    return respond(_loaded(folder), body)


@lru_cache(maxsize=2)
def _loaded(folder: Path) -> Policy:
    return Policy.load(folder)


def _parsed(body: bytes) -> Any:
    try:
        return json.loads(body)
    except ValueError as error:
        raise InputError(f"The body is not JSON: {error}") from None


def _predictions(policy: Policy, request: Any, watch: Watch) -> Any:
    if len(forms := [form for form in _FORMS if isinstance(request, dict) and form in request]) != 1:
        raise InputError(f"The body must be a JSON object with exactly one of the keys {', '.join(_FORMS)}.")
    if beside := [key for key in request if "mask" in key.lower()]:
        raise InputError(f"{beside[0]!r} lies beside {forms[0]!r}, where it would be ignored. A mask is a column.")
    batch = request[forms[0]]
    if forms[0] != "dataframe_split":
        return answer(policy, batch, watch)
    if not (isinstance(batch, dict) and isinstance(batch.get("data"), list)):
        raise InputError("dataframe_split needs its rows in the key data, and their names in columns.")
    return answer_table(policy, list(batch.get("columns") or ()), batch["data"], watch)
