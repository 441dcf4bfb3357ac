"""From a Dockerfile's text to its stages and instructions. What cannot be built is refused here, with its line."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import NamedTuple

from podbay.dockerfile import words
from podbay.errors import InvalidRequest

_COPYING = ("chown", "chmod", "link", "exclude", "parents")
_FLAGS: dict[str, tuple[str, ...]] = {
    "FROM": ("platform",),
    "RUN": ("mount", "network"),
    "COPY": ("from", *_COPYING),
    "ADD": ("checksum", *_COPYING),
    "HEALTHCHECK": ("interval", "timeout", "start-period", "start-interval", "retries"),
    **dict.fromkeys(("ARG", "ENV", "USER", "WORKDIR", "SHELL", "CMD", "ENTRYPOINT"), ()),
    **dict.fromkeys(("LABEL", "MAINTAINER", "EXPOSE", "VOLUME", "STOPSIGNAL"), ()),
}
_MOUNTS = ("bind", "cache", "tmpfs", "secret")
_DIRECTIVE = re.compile(r"\s*#\s*(syntax|escape|check)\s*=\s*(\S.*)", re.IGNORECASE)
_HEREDOC = re.compile(r"""\d*<<(-?)(["'\\]?)([\w./-]+)["']?""")
_MOST_INSTRUCTIONS = 2000


class Heredoc(NamedTuple):
    name: str
    text: str
    expands: bool
    strips_tabs: bool

    @property
    def contents(self) -> str:
        return re.sub(r"(?m)^\t+", "", self.text) if self.strips_tabs else self.text


class Instruction(NamedTuple):
    line: int
    keyword: str
    flags: tuple[tuple[str, str], ...]
    text: str
    heredocs: tuple[Heredoc, ...] = ()

    @property
    def array(self) -> list[str] | None:
        return as_array(self.text)

    @property
    def title(self) -> str:
        flags = (f"--{name}={value}".removesuffix("=") for name, value in self.flags)
        title = " ".join([self.keyword, *flags, *self.text.split()])
        return title if len(title) <= 200 else f"{title[:197]}..."


class Stage(NamedTuple):
    name: str | None
    base: str
    start: Instruction
    instructions: list[Instruction]


class Dockerfile(NamedTuple):
    escape: str
    arguments: list[Instruction]
    """The `ARG`s before the first `FROM`."""
    stages: list[Stage]


def as_array(text: str) -> list[str] | None:
    """The exec form. Anything that is not a JSON list of strings is for the shell."""
    try:
        value = json.loads(text) if text.startswith("[") else None
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, list) and all(isinstance(each, str) for each in value) else None


def mount_options(text: str) -> dict[str, str]:
    aliases = {"dst": "target", "destination": "target", "src": "source", "readwrite": "rw", "readonly": "ro"}
    pairs = (option.partition("=") for option in text.split(","))
    return {"type": "bind"} | {aliases.get(name.lower(), name.lower()): value for name, _, value in pairs}


def refusal(line: int, cause: str) -> InvalidRequest:
    return InvalidRequest(f"Dockerfile line {line}: {cause}", field="dockerfile", line=str(line))


def parse(text: str) -> Dockerfile:
    lines = [line.rstrip("\r") for line in text.removeprefix("\ufeff").split("\n")]
    parsed = Dockerfile(_escape(lines), [], [])
    for count, instruction in enumerate(_instructions(lines, parsed.escape)):
        if count == _MOST_INSTRUCTIONS:
            raise refusal(instruction.line, f"a Dockerfile has at most {_MOST_INSTRUCTIONS} instructions")
        if cause := _objection(instruction, parsed.escape):
            raise refusal(instruction.line, cause)
        if instruction.keyword == "FROM":
            base, *rest = words.split(instruction.text, parsed.escape)
            name = rest[1].lower() if rest else None
            if name and any(stage.name == name for stage in parsed.stages):
                raise refusal(instruction.line, f"an earlier stage is named {name} too")
            parsed.stages.append(Stage(name, base, instruction, []))
        elif parsed.stages:
            parsed.stages[-1].instructions.append(instruction)
        elif instruction.keyword == "ARG":
            parsed.arguments.append(instruction)
        else:
            raise refusal(instruction.line, f"{instruction.keyword} comes before any FROM")
    if not parsed.stages:
        raise InvalidRequest("the Dockerfile has no FROM", field="dockerfile")
    return parsed


def _escape(lines: list[str]) -> str:
    escape = "\\"
    for number, line in enumerate(lines, 1):
        if not (found := _DIRECTIVE.fullmatch(line)):
            break
        name, value = found[1].lower(), found[2].strip()
        if name == "syntax" and "docker/dockerfile" not in value:
            raise refusal(number, f"the syntax {value[:100]} is not supported")
        if name == "escape" and (escape := value) not in ("\\", "`"):
            raise refusal(number, "the escape character is \\ or `")
    return escape


def _instructions(lines: list[str], escape: str) -> Iterator[Instruction]:
    numbered, parts, start = iter(enumerate(lines, 1)), list[str](), 0
    for number, line in numbered:
        if "\0" in line:
            raise refusal(number, "it has a NUL character")
        if line.strip() and not line.lstrip().startswith("#"):
            start, continued = start if parts else number, line.rstrip(" \t").endswith(escape)
            parts.append(line.rstrip(" \t")[:-1] if continued else line)
            if not continued:
                yield _instruction(start, "".join(parts), escape, numbered)
                parts.clear()
    if "".join(parts).strip():
        yield _instruction(start, "".join(parts), escape, numbered)


def _instruction(line: int, whole: str, escape: str, rest: Iterator[tuple[int, str]]) -> Instruction:
    if len(whole) > words.LONGEST:
        raise refusal(line, f"an instruction is at most {words.LONGEST} characters")
    keyword, text = [*whole.strip().split(None, 1), "", ""][:2]
    keyword, flags, heredocs = keyword.upper(), [], []
    for flag in words.split(text, escape) if _FLAGS.get(keyword) else ():
        if not flag.startswith("--"):
            break
        name, _, value = flag[2:].partition("=")
        flags.append((name.lower(), value))
        text = text[len(flag) :].lstrip()
    if keyword in ("RUN", "COPY", "ADD") and as_array(text) is None:
        # A number after a spaced << is a shift in the shell's arithmetic.
        for word in words.split(re.sub(r"(?<=\s)(<<-?)[ \t]+(?=[\"']?[A-Za-z_])", r"\1", f" {text}"), escape):
            if found := _HEREDOC.fullmatch(word):
                heredocs.append(_heredoc(line, found[3], not found[2], bool(found[1]), rest))
    return Instruction(line, keyword, tuple(flags), text, tuple(heredocs))


def _heredoc(start: int, name: str, expands: bool, strips_tabs: bool, rest: Iterator[tuple[int, str]]) -> Heredoc:
    lines: list[str] = []
    for _, line in rest:
        if (line.lstrip("\t") if strips_tabs else line) == name:
            return Heredoc(name, "".join(lines), expands, strips_tabs)
        lines.append(line + "\n")
    raise refusal(start, f"no line ends the here-document {name}")


def _objection(instruction: Instruction, escape: str) -> str | None:
    keyword, array = instruction.keyword, instruction.array
    given = words.split(instruction.text, escape) if array is None else array
    if keyword not in _FLAGS:
        return "ONBUILD is not supported" if keyword == "ONBUILD" else f"{keyword[:40]!r} is not an instruction"
    for name, value in instruction.flags:
        if name not in _FLAGS[keyword]:
            return f"{keyword} --{name[:40]} is not supported"
        if name == "mount" and (kind := mount_options(value)["type"].lower()) not in _MOUNTS:
            return f"RUN --mount=type={kind[:40]} is not supported"
    if not (given or (array is not None and keyword in ("CMD", "ENTRYPOINT", "VOLUME"))):
        return f"{keyword} needs an argument"
    if keyword == "FROM" and not (
        array is None and (len(given) == 1 or (len(given) == 3 and given[1].lower() == "as"))
    ):
        return "write it as FROM IMAGE [AS NAME]"
    if keyword in ("COPY", "ADD") and len(given) < 2:
        return f"{keyword} needs a source and a destination"
    if keyword == "ADD" and any(re.match(r"git@|(git|ssh)://|https?://\S+\.git(#|$)", each) for each in given[:-1]):
        return "ADD of a git repository is not supported; use RUN git clone"
    if keyword == "ENV" and not (all("=" in each for each in given) if "=" in given[0] else len(given) > 1):
        return "write it as ENV NAME=VALUE ..."
    return 'write it as SHELL ["program", "argument", ...]' if keyword == "SHELL" and not array else None
