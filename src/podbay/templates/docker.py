"""What the `docker` template adds to `base`."""

from __future__ import annotations

from podbay.gateway import trust_environment
from podbay.templates import scripts

PACKAGES = "docker.io docker-cli docker-buildx docker-compose"
START = "/usr/local/sbin/start-docker"

# /dev is a tmpfs in every container, so the mount leaves no trace in an image and hides none of its files.
_BUNDLE = "/dev/podbay-ca.crt"
# `docker build` can be given no mount or variable that a Dockerfile does not ask for. Every container and every RUN
# step passes through runc, though, and this comes before the real one on the daemon's PATH.
_RUNC = f"""#!/usr/bin/python3 -IS
"Makes containers trust Podbay's gateway, then runs runc. Remove this file to do without that."
import json, os, sys

for option, value in zip(sys.argv, sys.argv[1:]):
    if option in ("--bundle", "--process"):
        path = value + "/config.json" if option == "--bundle" else value
        with open(path) as file:
            spec = json.load(file)
        process = spec.get("process", spec)
        process["env"] = process.get("env") or []
        given = [each.partition("=")[0] for each in process["env"]]
        process["env"] += [f"{{name}}={_BUNDLE}" for name in {[*trust_environment("")]} if name not in given]
        if option == "--bundle":
            bundle = {{"source": "/etc/ssl/certs/ca-certificates.crt", "destination": "{_BUNDLE}"}}
            spec.setdefault("mounts", []).append(bundle | {{"type": "bind", "options": ["bind", "ro"]}})
        with open(path, "w") as file:
            json.dump(spec, file)
os.execv("/usr/sbin/runc", sys.argv)
"""
# Left to start containerd itself, dockerd gives it only fifteen seconds, which a busy emulator can miss.
_CONTAINERD = scripts.daemon(
    "containerd", "test -S /run/containerd/containerd.sock && ctr version", "/var/log/containerd.log"
)
_DOCKERD = scripts.daemon(
    "dockerd", "curl -f --unix-socket /run/docker.sock http://localhost/_ping", "/var/log/docker.log"
)
_NO_KUBERNETES = 'version = 2\ndisabled_plugins = ["io.containerd.grpc.v1.cri"]\n'

WARM_UP = (
    "usermod -aG docker user",
    "ln -sf /run/podbay/bin/modprobe /usr/local/sbin",
    scripts.install("/usr/local/sbin/runc", _RUNC),
    scripts.install("/etc/containerd/config.toml", _NO_KUBERNETES, "644"),
    scripts.install(f"{START}-containerd", _CONTAINERD),
    scripts.install(f"{START}-daemon", _DOCKERD),
    scripts.install(START, f"#!/bin/sh\n{START}-containerd && exec {START}-daemon\n"),
    START,
    # This loads the modules that a first container would wait for.
    "ip link add warm type veth && ip link delete warm && docker ps",
)
