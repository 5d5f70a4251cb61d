"""MLflow's scoring protocol, from request body to response. The worker for large requests imports only this."""

import json
from functools import lru_cache
from pathlib import Path
from typing import Any

from rlcore.errors import InputError
from rlcore.policy import Policy
from rlcore.policy.requests import answer, answer_table

_FORMS = "inputs", "instances", "dataframe_records", "dataframe_split"


def error_body(code: str, message: str) -> bytes:
    return json.dumps({"error_code": code, "message": message}).encode()


def respond(policy: Policy, body: bytes) -> tuple[int, bytes]:
    """The status and the body of the answer."""
    try:
        result = _predictions(policy, _parsed(body))
    except (ValueError, TypeError, OverflowError, RecursionError) as error:
        return 400, error_body("BAD_REQUEST", str(error)[:2000])
    lists = {name: column.tolist() for name, column in result.items()} if isinstance(result, dict) else result.tolist()
    return 200, json.dumps({"predictions": lists}).encode()


def respond_from(folder: Path, body: bytes) -> tuple[int, bytes]:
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


def _predictions(policy: Policy, request: Any) -> Any:
    if len(forms := [form for form in _FORMS if isinstance(request, dict) and form in request]) != 1:
        raise InputError(f"The body must be a JSON object with exactly one of the keys {', '.join(_FORMS)}.")
    if beside := [key for key in request if "mask" in key.lower()]:
        raise InputError(f"{beside[0]!r} lies beside {forms[0]!r}, where it would be ignored. A mask is a column.")
    batch = request[forms[0]]
    if forms[0] != "dataframe_split":
        return answer(policy, batch)
    if not (isinstance(batch, dict) and isinstance(batch.get("data"), list)):
        raise InputError("dataframe_split needs its rows in the key data, and their names in columns.")
    return answer_table(policy, list(batch.get("columns") or ()), batch["data"])
