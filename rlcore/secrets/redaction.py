"""Recognises passwords, tokens and keys, and removes them from logged parameters and messages."""

import re
from collections.abc import Callable, Mapping
from typing import Any

HIDDEN = "***"
REFERENCE = re.compile(r"\$\{(env|secret):(\w[\w.]*)\}")
"""Matches `${env:NAME}` and `${secret:NAME}`, which refer to values kept elsewhere. See `rlcore.secrets.store`."""

_SECRET_NAME = (
    r"(?:pass(?:word|wd|phrase)s?|secrets?|token|credentials?|authorization|(?<![a-z])(?:auth|pwd?|sig|signature)"
    r"|(?:db|user|admin|login)[_-]?pass|(?:api|app|access|private|secret|licen[cs]e)[_-]?keys?)(?![a-z])"
)
_HARMLESS_NAME = r"[_-](?:file|path|dir|folder|mode|type)$|(?:pad|eos|bos|unk|sep|cls|mask)_token"
GENERATED_KEY = re.compile(r"(?=(?:.*\d){3})(?=.*[a-zA-Z])[\w+=-]{20,}")
_URI_PASSWORD = re.compile(r"(://(?!\$\{)[^\s:/@]*:|://\$\{[\w:.]+\}:)[^\s/]+(?=@)")
_URI_TOKEN = re.compile(r"(https?://)(?:\$\{[\w:.]+\}|[^\s:/@]+)(?=@)")
_ASSIGNMENT = re.compile(
    rf"""({_SECRET_NAME}[\w-]{{0,40}}(?:["']:\s*|=))("[^"]*"|'[^']*'|(?:\$\{{[\w:.]+\}}|[^\s&;,}}'"])+)""",
    re.IGNORECASE,
)
_IN_BRACES = re.compile(
    rf"""([{{,]\s*[\w-]{{0,40}}{_SECRET_NAME}[\w-]{{0,40}}:\s+)("[^"]*"|'[^']*'|\$\{{[\w:.]+\}}|[^\s,}}]+)""",
    re.IGNORECASE,
)
_OVERRIDE = re.compile(
    rf"^(\s*(?:(?:environment|evaluation)\.[^=]{{0,200}}{_SECRET_NAME}[^=\s]{{0,200}}|notify(?:\.urls?)?)\s*=).+",
    re.IGNORECASE | re.DOTALL,
)
_PATTERNS = _OVERRIDE, _URI_PASSWORD, _URI_TOKEN, _ASSIGNMENT, _IN_BRACES
_MIN_SECRET_LENGTH = 6
"""Shorter secrets, such as `none`, are not searched for in messages, where they would match ordinary words."""
_known_secrets: dict[str, str] = {}
"""Maps each value that messages must not show to its placeholder."""


def is_secret(key: str, value: Any) -> bool:
    """Whether a setting looks like a secret. Ordinary ones such as `token_dim: 16` or `sort_key: price` must not."""
    if isinstance(value, int | float):
        return isinstance(value, int) and value >= 1000 and bool(re.search(f"{_SECRET_NAME}$", key, re.IGNORECASE))
    is_key = isinstance(value, str) and key.lower().endswith("key") and GENERATED_KEY.fullmatch(value)
    has_secret_name = re.search(_SECRET_NAME, key, re.IGNORECASE) and not re.search(_HARMLESS_NAME, key, re.IGNORECASE)
    return bool(is_key or has_secret_name)


def replace_secrets(text: str, replacement: Callable[[str], str]) -> str:
    """Apply `replacement` to each password in a URI, and to the value of each assignment such as `token=x`."""

    def replaced(match: re.Match[str]) -> str:
        return match[1] + replacement(match[0][len(match[1]) :])

    for pattern in _PATTERNS:
        text = pattern.sub(replaced, text)
    return text


def _placeholder(secret: Any) -> str:
    """What to show for a secret. An `${env:NAME}` reference reveals nothing, so it stays."""
    match = REFERENCE.fullmatch(secret) if isinstance(secret, str) else None
    return secret if match and match[1] == "env" else HIDDEN


def _must_hide(key: str, value: Any) -> bool:
    """A `${secret:NAME}` reference is hidden too, so that redacting it and redacting its value give the same result."""
    match = REFERENCE.fullmatch(value) if isinstance(value, str) else None
    return bool(match and match[1] == "secret") or is_secret(key, value)


def redact(value: Any) -> Any:
    """JSON data with its secrets hidden. They are recognised by their key, in URIs, and in text such as `token=x`."""
    if isinstance(value, Mapping):
        return {key: _placeholder(item) if _must_hide(key, item) else redact(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [redact(item) for item in value]
    return replace_secrets(value, _placeholder) if isinstance(value, str) else value


def remember(value: Any, is_all_secret: bool = False, placeholder: str = HIDDEN) -> None:
    """Register the secrets in this JSON data, so that `redact_text` hides them wherever they appear."""
    if isinstance(value, Mapping):
        for key, item in value.items():
            remember(item, is_all_secret or is_secret(key, item))
    elif isinstance(value, list | tuple):
        for item in value:
            remember(item, is_all_secret)
    elif isinstance(value, str):
        parts = [match[0][len(match[1]) :] for pattern in _PATTERNS for match in pattern.finditer(value)]
        for secret, text in (dict.fromkeys(parts, HIDDEN) | ({value: placeholder} if is_all_secret else {})).items():
            if len(secret) >= _MIN_SECRET_LENGTH and not REFERENCE.search(secret):
                _known_secrets[secret] = text


def redact_text(text: str) -> str:
    """A message without secrets."""
    for secret in sorted(_known_secrets, key=len, reverse=True):
        text = text.replace(secret, _known_secrets[secret])
    return str(redact(text))


def redact_error(error: BaseException | None) -> None:
    """Remove secrets from an exception and its causes, in place, before another library logs it."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        error.args = tuple(redact_text(part) if isinstance(part, str) else part for part in error.args)
        for name in ("strerror", "filename") if isinstance(error, OSError) else ():
            if isinstance(text := getattr(error, name), str):
                setattr(error, name, redact_text(text))
        error = error.__cause__ or error.__context__
