"""The operator's settings: `config.toml` in the state folder, overridden by `PODBAY_*` variables."""

from __future__ import annotations

import difflib
import os
import tomllib
import urllib.request
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from podbay import gateway, units
from podbay.errors import InvalidRequest
from podbay.machine import cgroups, firecracker_release

Duration = Annotated[float, BeforeValidator(units.seconds)]


def split_address(text: str) -> tuple[str, int]:
    address = urlsplit(f"//{text}")
    if not address.hostname or address.port is None:
        raise ValueError("expected HOST:PORT, such as 127.0.0.1:7700")
    return address.hostname, address.port


def _address(text: str) -> str:
    split_address(text)
    return text


def _word(value: object) -> str:
    return str(value).strip().lower()


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, str_strip_whitespace=True)


class PoolSettings(Section):
    size: int = Field(4, ge=0)
    memory_mib: int = Field(2048, ge=0)


class Limits(Section):
    sandboxes: int = Field(500, ge=1)
    memory_reserve_mib: int = Field(512, ge=0)
    disk_reserve_mib: int = Field(1024, ge=0)
    output_mib: int = Field(1024, ge=1)
    reclaim_idle: Duration = 60


_Amount = Annotated[int, Field(ge=0, lt=2**53)]


class Quota(Section):
    """What a tenant may have, unless it has been given a limit of its own."""

    sandboxes: _Amount = 1000
    running: _Amount = 100
    vcpu: _Amount = 200
    memory_mib: _Amount = 200 * 1024
    disk_mib: _Amount = 10 * 1024 * 1024
    snapshots: _Amount = 1000
    templates: _Amount = 100
    secrets: _Amount = 1000
    volumes: _Amount = 1000
    volume_mib: _Amount = 10 * 1024 * 1024
    connections: _Amount = 2000
    requests_per_second: Annotated[int, Field(ge=1, lt=2**53)] = 1000


class SnapshotSettings(Section):
    every: Duration = 60
    tiers: Annotated[dict[Duration, Duration], Field(min_length=1)] = {3600: 60, 21600: 600, 86400: 3600, 604800: 21600}
    budget_mib: int = Field(0, ge=0)


class TemplateSettings(Section):
    mirrors: dict[str, Annotated[str, Field(pattern=r"^https?://[^/@\s]+(/\S*)?$")]] = {}
    builds: int = Field(2, ge=1)
    memory_mib: int = Field(2048, ge=512, le=65536)
    disk_mib: int = Field(65536, ge=1024, le=1024 * 1024)
    timeout: Duration = 4 * 3600
    upload_mib: int = Field(20480, ge=1)
    cache_mib: int = Field(20480, ge=0)
    keep: Duration = 14 * 86400


class GatewaySettings(Section):
    hosts: dict[str, str] = {}
    private_networks: list[str] = []
    rule_sets: dict[str, list[str]] = {}
    ca_files: list[str] = []
    nameservers: list[str] = []
    limits: dict[str, int] = {}

    def for_gateway(self, home: Path) -> gateway.Settings:
        proxies = urllib.request.getproxies_environment()
        values = self.model_dump()
        values["ca_files"] = [str(home / os.path.expanduser(name)) for name in self.ca_files]
        values |= {f"{name}_proxy": proxies.get(name, "") for name in ("http", "https", "no")}
        return gateway.Settings.from_json(values)


class FirecrackerSettings(Section):
    path: str | None = None
    url: str = firecracker_release.URL
    sha256: str = Field(firecracker_release.SHA256, pattern="^[0-9a-f]{64}$")

    def source(self) -> firecracker_release.Source:
        return firecracker_release.Source(**self.model_dump())


class JailSettings(Section):
    cgroup: str | None = None
    disk_mib_per_second: int = Field(cgroups.Policy.disk_mib_per_second, ge=1)
    disk_operations_per_second: int = Field(cgroups.Policy.disk_operations_per_second, ge=2)

    def policy(self) -> cgroups.Policy:
        return cgroups.Policy(**self.model_dump())


class TlsSettings(Section):
    """A second listener, for clients that know the server by `domain` alone."""

    domain: Annotated[str, Field(pattern=r"^[a-z0-9]([a-z0-9.-]*[a-z0-9])?(:[0-9]{1,5})?$")] | None = None
    listen: Annotated[str, AfterValidator(_address)] = "0.0.0.0:443"
    certificate: str | None = None
    key: str | None = None


class LogSettings(Section):
    format: Annotated[Literal["auto", "json", "text"], BeforeValidator(_word)] = "auto"
    level: Annotated[Literal["debug", "info", "warning", "error"], BeforeValidator(_word)] | None = None


class Settings(Section):
    listen: Annotated[str, AfterValidator(_address)] | None = None
    runtime: Annotated[Literal["auto", "firecracker", "qemu", "qemu-emulated"], BeforeValidator(_word)] = "auto"
    debian_mirror: str | None = None
    idle_exit: Duration = 300
    idle_suspend: Duration = 900
    snapshots: SnapshotSettings = SnapshotSettings()
    pool: PoolSettings = PoolSettings()
    templates: TemplateSettings = TemplateSettings()
    limits: Limits = Limits()
    quota: Quota = Quota()
    firecracker: FirecrackerSettings = FirecrackerSettings()
    jail: JailSettings = JailSettings()
    gateway: GatewaySettings = GatewaySettings()
    tls: TlsSettings = TlsSettings()
    log: LogSettings = LogSettings()


def load(home: Path, environment: Mapping[str, str] = os.environ) -> Settings:
    path = home / "config.toml"
    try:
        document = tomllib.loads(path.read_text(encoding="utf-8-sig")) if path.exists() else {}
    except (ValueError, OSError, RecursionError) as error:
        raise InvalidRequest(f"{path}: {error}") from None
    known = dict(_keys(Settings))
    found = {key: (value, f"{path}: {key}") for key, value in _flatten(document, known, path)}
    for key, structured in known.items():
        variable = f"PODBAY_{key.replace('.', '_').upper()}"
        if text := environment.get(variable):
            found[key] = (_parse(variable, text) if structured else text, variable)
    values: dict[str, Any] = {}
    for key, (value, _) in found.items():
        section, _, name = key.rpartition(".")
        (values.setdefault(section, {}) if section else values)[name] = value
    try:
        return Settings.model_validate(values)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"])) + "."
        source = next((source for key, (_, source) in found.items() if place.startswith(f"{key}.")), str(path))
        raise InvalidRequest(f"{source}: {first['msg'].removeprefix('Value error, ')}") from None


def _keys(section: type[Section], prefix: str = "") -> Iterator[tuple[str, bool]]:
    """Each dotted key, and whether its value is a list or a table."""
    for name, field in section.model_fields.items():
        if isinstance(field.default, Section):
            yield from _keys(type(field.default), f"{name}.")
        else:
            yield prefix + name, isinstance(field.default, list | dict)


def _flatten(table: dict[str, Any], known: dict[str, bool], path: Path, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in table.items():
        key = prefix + _word(name).replace("-", "_")
        if key in known:
            yield key, value
        elif isinstance(value, dict) and (value or any(each.startswith(f"{key}.") for each in known)):
            yield from _flatten(value, known, path, f"{key}.")
        else:
            nearest = difflib.get_close_matches(key, known, 1, 0)[0]
            raise InvalidRequest(f"{path}: unknown setting {prefix + name!r}; the nearest is {nearest!r}")


def _parse(variable: str, text: str) -> object:
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except ValueError:
        raise InvalidRequest(f'{variable}: write it as in config.toml, such as ["a", "b"] or {{ a = "b" }}') from None
