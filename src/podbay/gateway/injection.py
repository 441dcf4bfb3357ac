"""Putting secrets into the headers of a request to which they are bound."""

from __future__ import annotations

import base64
import binascii
from collections.abc import Sequence
from dataclasses import dataclass, field

from podbay.gateway.decisions import Reason, Refusal
from podbay.gateway.headers import Headers, without
from podbay.gateway.secrets import Secret

_CREDENTIALS = frozenset(
    {b"authorization", b"api-key", b"apikey", b"x-api-key", b"x-goog-api-key", b"x-auth-token", b"private-token"}
)
# Origins store, echo or publish these, which would turn the secret into data.
_DESCRIPTIVE = (
    *(b"user-agent", b"referer", b"origin", b"accept", b"content-", b"if-", b"range", b"sec-websocket-key"),
    *(b"x-amz-meta-", b"x-goog-meta-", b"x-ms-meta-"),
)


@dataclass(slots=True)
class Injection:
    """`renderings` are the encoded forms that were sent, which the response must not give back."""

    headers: Headers
    used: set[str] = field(default_factory=set)
    renderings: list[bytes] = field(default_factory=list)


def inject(headers: Headers, secrets: Sequence[Secret]) -> Injection:
    """Replace placeholders and set each secret's own header. Raises Refusal at a credential of the guest's own."""
    result = Injection([])
    templates = {secret.template[0].lower(): secret for secret in secrets if secret.template}
    filled: set[bytes] = set()
    for name, value in headers:
        lower = name.lower()
        replaced = _fill(lower, value, [secret for secret in secrets if _may_fill(secret, lower)], result)
        if replaced is not None:
            filled.add(lower)
            result.headers.append((name, replaced))
        elif lower in templates:
            continue
        elif lower in _CREDENTIALS:
            detail = f"{name.decode()} must hold the placeholder of the secret {secrets[0].name}, not a credential"
            raise Refusal(Reason.FOREIGN_CREDENTIAL, detail)
        else:
            result.headers.append((name, value))
    for lower, secret in templates.items():
        if secret.template and lower not in filled:
            result.headers = [*without(result.headers, frozenset({lower})), secret.template]
            result.used.add(secret.name)
    return result


def carries(headers: Headers, secret: Secret) -> bool:
    """Whether a header holds the secret's placeholder."""
    mark = secret.placeholder.encode()
    return any(mark in (_basic(name.lower(), value) or value) for name, value in headers)


def _may_fill(secret: Secret, name: bytes) -> bool:
    if secret.template:
        # git sends Basic auth whatever header the same token takes on the API.
        return name in (secret.template[0].lower(), b"authorization")
    return not name.startswith(_DESCRIPTIVE)


def _fill(name: bytes, value: bytes, secrets: Sequence[Secret], result: Injection) -> bytes | None:
    decoded = _basic(name, value)
    text = decoded or value
    present = [secret for secret in secrets if secret.placeholder.encode() in text]
    if not present:
        return None
    for secret in present:
        mark = secret.placeholder.encode()
        if text.count(mark) > 2:
            raise Refusal(Reason.MALFORMED, f"a header repeats the placeholder of the secret {secret.name}")
        text = text.replace(mark, secret.value.encode())
        result.used.add(secret.name)
    if decoded is None:
        return text
    result.renderings.append(base64.b64encode(text))
    return b"Basic " + result.renderings[-1]


def _basic(name: bytes, value: bytes) -> bytes | None:
    if name != b"authorization" or value[:6].lower() != b"basic ":
        return None
    try:
        return base64.b64decode(value[6:].strip(), validate=True) or None
    except binascii.Error:
        return None
