"""Keeps passwords, tokens and keys out of parameters and messages."""

import re
from collections.abc import Mapping
from typing import Any

HIDDEN = "***"

_SECRET_NAME = (
    r"(?:pass(?:word|wd|phrase)|secret|token|credentials?|authorization|(?<![a-z])(?:auth|pwd|sig|signature)"
    r"|(?:api|access|private|secret|licen[cs]e)[_-]?key)(?![a-z])"
)
_URI_PASSWORD = re.compile(r"(://[^\s:/@]*:)[^\s/]+(?=@)")
_URI_TOKEN = re.compile(r"(https?://)[^\s:/@]+(?=@)")
_ASSIGNMENT = re.compile(
    rf"""({_SECRET_NAME}[\w-]{{0,40}}(?:["']:\s*|=))("[^"]*"|'[^']*'|[^\s&;,}}'"]+)""", re.IGNORECASE
)


def redact_text(text: str) -> str:
    """`text` without the passwords in its URIs, and without the values in `token=x` or `'token': 'x'`."""
    for pattern in (_URI_PASSWORD, _URI_TOKEN, _ASSIGNMENT):
        text = pattern.sub(rf"\1{HIDDEN}", text)
    return text


def redact(value: Any) -> Any:
    """JSON data without secrets, which are known by their key or by their place in a URI."""
    if isinstance(value, Mapping):
        return {
            key: HIDDEN if re.search(_SECRET_NAME, key, re.IGNORECASE) else redact(item) for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [redact(item) for item in value]
    return redact_text(value) if isinstance(value, str) else value
