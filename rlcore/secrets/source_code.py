"""Removes secrets from Python source code, so that a copy of it can be stored."""

import ast
import io
import re
import tokenize
from collections.abc import Iterator
from contextlib import suppress

from rlcore.secrets.redaction import GENERATED_KEY, HIDDEN, is_secret, redact_text

_LOGIN_CALLS = "login", "authenticate", "auth", "HTTPBasicAuth", "BasicAuth"
_IN_PROSE = re.compile(r"([\w-]+)(\s*[:=]\s*|\s+is\s+)(\S+)")
_MIN_PART = 4


def without_secrets(source: str) -> str:
    """The code with `***` in place of each literal that looks like a secret, by its value or by its name."""
    secrets = {
        node.value.decode(errors="replace") if isinstance(node.value, bytes) else str(node.value)
        for name, value in _named_values(ast.parse(source))
        for node in ast.walk(value)
        if isinstance(node, ast.Constant) and node.value and is_secret(name, node.value)
    }
    lines = io.StringIO(source).readlines()
    for token in reversed(list(tokenize.generate_tokens(io.StringIO(source).readline))):
        is_text = tokenize.tok_name[token.type] in ("STRING", "NUMBER", "COMMENT", "FSTRING_MIDDLE")
        if is_text and (text := _redacted(token.string, secrets)) != token.string:
            (first, start), (last, end) = token.start, token.end
            lines[first - 1 : last] = [lines[first - 1][:start] + text + lines[last - 1][end:]]
    return "".join(lines)


def _named_values(tree: ast.AST) -> Iterator[tuple[str, ast.expr]]:
    """Each expression that the code gives a name, compares with a name, or passes after one."""
    for node in ast.walk(tree):
        pairs: list[tuple[ast.AST | str | None, ast.expr | None]] = []
        if isinstance(node, ast.Assign):
            pairs = [(target, node.value) for target in node.targets]
        elif isinstance(node, ast.AnnAssign | ast.AugAssign | ast.NamedExpr):
            pairs = [(node.target, node.value)]
        elif isinstance(node, ast.keyword):
            pairs = [(node.arg, node.value)]
        elif isinstance(node, ast.Dict):
            pairs = list(zip(node.keys, node.values, strict=True))
        elif isinstance(node, ast.Compare):
            pairs = [(node.left, node.comparators[0])]
        elif isinstance(node, ast.FunctionDef):
            pairs = [(node.name, each.value) for each in ast.walk(node) if isinstance(each, ast.Return)]
        elif isinstance(node, ast.arguments):
            defaults = zip(reversed([*node.posonlyargs, *node.args]), reversed(node.defaults), strict=False)
            pairs = [
                (each.arg, value) for each, value in (*defaults, *zip(node.kwonlyargs, node.kw_defaults, strict=True))
            ]
        elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith(_LOGIN_CALLS):
            pairs = [("password", value) for value in node.args]
        elif isinstance(node, ast.Call) and node.args and isinstance(node.args[0], ast.Constant):
            pairs = [(node.args[0], value) for value in node.args[1:]]  # As in os.getenv("API_KEY", "a default").
        yield from ((n if isinstance(n, str) else ast.unparse(n).strip("'\"]"), x) for n, x in pairs if n and x)


def _redacted(text: str, secrets: set[str]) -> str:
    """A literal, a comment or a part of an f-string without `secrets`, or anything else that looks like one."""
    with suppress(ValueError, SyntaxError):
        value = ast.literal_eval(text)
        plain = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
        is_part = isinstance(value, str) and len(plain) >= _MIN_PART and any(plain in secret for secret in secrets)
        if plain in secrets or is_part or (isinstance(value, str | bytes) and GENERATED_KEY.fullmatch(plain)):
            return f'"{HIDDEN}"'
    for secret in sorted(secrets, key=len, reverse=True):
        text = text.replace(secret, HIDDEN) if len(secret) >= _MIN_PART and not text[0].isdigit() else text
    if text.startswith(("#", '"""')):
        text = _IN_PROSE.sub(
            lambda m: m[1] + m[2] + HIDDEN + '"""' * m[3].endswith('"""') if is_secret(m[1], m[3]) else m[0], text
        )
    return redact_text(text)
