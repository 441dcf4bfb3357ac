"""The logins that `docker login` has stored on this machine."""

from __future__ import annotations

import base64
import json
import os
import subprocess
from contextlib import suppress
from pathlib import Path


def _is_for(key: str, host: str) -> bool:
    return key.rpartition("://")[2].partition("/")[0].removeprefix("index.") == host


def stored(host: str) -> tuple[str, str] | None:
    folder = Path(os.environ.get("DOCKER_CONFIG") or Path.home() / ".docker")
    with suppress(OSError, ValueError, KeyError, AttributeError, TypeError, subprocess.SubprocessError):
        config = json.loads((folder / "config.json").read_text(encoding="utf-8-sig"))
        auths, helpers = config.get("auths", {}), config.get("credHelpers", {})
        key = next(filter(lambda each: _is_for(each, host), [*helpers, *auths]), None)
        if key is None:
            return None
        if encoded := auths.get(key, {}).get("auth"):
            user, _, password = base64.b64decode(encoded).decode().partition(":")
            return user, password
        helper = [f"docker-credential-{helpers.get(key) or config['credsStore']}", "get"]
        answer = json.loads(subprocess.run(helper, input=key.encode(), capture_output=True, check=True).stdout)
        return answer["Username"], answer["Secret"]
    return None
