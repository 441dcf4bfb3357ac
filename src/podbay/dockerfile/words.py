"""Quotes, escapes and variables, as a Dockerfile has them."""

from __future__ import annotations

import fnmatch
import re
from collections.abc import Mapping

from podbay.errors import InvalidRequest

LONGEST = 256 * 1024
_NAME = re.compile(r"[A-Za-z_]\w*|\d+", re.ASCII)
_OPERATOR = re.compile(r":?[-+?]|##?|%%?|//?")
_DEEPEST = 32
_BUDGET = 4 * 1024 * 1024


def split(text: str, escape: str = "\\") -> list[str]:
    """Words with their quotes still on."""
    e = re.escape(escape)
    return re.findall(rf"""(?:{e}.|"(?:{e}.|[^"{e}])*"|'[^']*'|\$\{{[^${{}}]*\}}|\S)+""", text, re.DOTALL)


class Expander:
    """One serves a whole build, since a few lines that each double a variable could otherwise fill the server."""

    def __init__(self, escape: str = "\\") -> None:
        self.escape, self._left = escape, _BUDGET

    def __call__(self, text: str, variables: Mapping[str, str], *, quotes: bool = True) -> str:
        """Without `quotes`, as in a here-document, quotation marks are ordinary characters."""
        return _Expansion(text, variables, self, quotes).until("")

    def spend(self, work: int) -> None:
        self._left -= work
        if self._left < 0:
            raise InvalidRequest("the build's variables expand to too much text")


class _Expansion:
    def __init__(self, text: str, variables: Mapping[str, str], expander: Expander, quotes: bool) -> None:
        self._text, self._variables, self._quotes = text, variables, quotes
        self._escape, self._spend = expander.escape, expander.spend
        self._position = self._depth = 0

    def _take(self) -> str:
        self._position += 1
        return self._text[self._position - 1 : self._position]

    def _match(self, pattern: re.Pattern[str]) -> str:
        if found := pattern.match(self._text, self._position):
            self._position = found.end()
        return found[0] if found else ""

    def until(self, ends: str) -> str:
        """The text up to one of `ends`, which is consumed, or with none up to its end."""
        parts, quoted = [], ends == '"' or not self._quotes
        while (character := self._take()) and character not in ends:
            if character == self._escape:
                following = self._take()
                special = following in ("$", self._escape) or (self._quotes and following == '"')
                part = following if special or not quoted else character + following
            elif character == "$":
                part = self._variable()
            elif character == '"' and not quoted:
                part = self.until('"')
            elif character == "'" and not quoted:
                if (end := self._text.find("'", self._position)) < 0:
                    raise InvalidRequest("a ' is not closed")
                part, self._position = self._text[self._position : end], end + 1
            else:
                part = character
            parts.append(part)
            self._spend(len(part))
        if ends and not character:
            raise InvalidRequest('a " is not closed' if ends == '"' else "a ${ is not closed")
        return "".join(parts)

    def _variable(self) -> str:
        if not self._text.startswith("{", self._position):
            return self._variables.get(name, "") if (name := self._match(_NAME)) else "$"
        self._position, self._depth = self._position + 1, self._depth + 1
        name, operator = self._match(_NAME), self._match(_OPERATOR)
        if not name or self._depth > _DEEPEST or not (operator or self._take() == "}"):
            raise InvalidRequest(f"the substitution ${{{name}... is not supported, or is not closed")
        word = self.until("/}" if "/" in operator else "}") if operator else ""
        replacement = self.until("}") if "/" in operator and self._text[self._position - 1] == "/" else ""
        self._depth -= 1
        value = self._variables.get(name, "")
        is_set = bool(value) if operator.startswith(":") else name in self._variables
        match operator.removeprefix(":"):
            case "":
                return value
            case "-":
                return value if is_set else word
            case "+":
                return word if is_set else ""
            case "?" if is_set:
                return value
            case "?":
                raise InvalidRequest(f"{name}: {word or 'it has to be set'}")
        self._spend((len(value) + len(word)) ** 2)
        return _replace(value, word, replacement, operator) if "/" in operator else _trim(value, word, operator)


def _trim(value: str, pattern: str, operator: str) -> str:
    lengths = range(len(value) + 1)
    for length in reversed(lengths) if len(operator) == 2 else lengths:
        cut = length if "#" in operator else len(value) - length
        if fnmatch.fnmatchcase(value[:cut] if "#" in operator else value[cut:], pattern):
            return value[cut:] if "#" in operator else value[:cut]
    return value


def _replace(value: str, pattern: str, replacement: str, operator: str) -> str:
    parts, start, beginning = [], 0, re.compile(fnmatch.translate(pattern + "*"))
    while pattern and start < len(value):
        if beginning.match(value, start) and (rest := _trim(value[start:], pattern, "##")) != value[start:]:
            parts.append(replacement)
            start = len(value) - len(rest)
            if operator == "/":
                break
        else:
            parts.append(value[start])
            start += 1
    return "".join(parts) + value[start:]
