"""API keys and quotas."""

from __future__ import annotations

import json
from argparse import ArgumentParser, Namespace

from podbay import units
from podbay.cli import options
from podbay.cli.options import Perform
from podbay.client.api import Api, Json, present, segment
from podbay.client.blocking import finish
from podbay.client.transport import BLOCKING


def _standing(key: Json) -> str:
    if key["revoked_at"]:
        return "revoked"
    return f"until {options.moment(key['expires_at'])}" if key["expires_at"] else "valid"


def key(parser: ArgumentParser) -> Perform:
    actions = parser.add_subparsers(dest="action", required=True)
    create = actions.add_parser("create", help="print a new key; it is not shown again")
    create.add_argument("name", nargs="?", help="what it is for")
    create.add_argument("--tenant", help="whose it is; default: the server's own, `default`")
    about = "read, write, secrets, templates, metrics or admin; default: the first four"
    create.add_argument("--scope", action="append", type=str.lower, help=about)
    create.add_argument("--expires", type=options.checked(units.seconds), metavar="AFTER", help="such as 90d")
    options.add_json(create)
    options.add_json(actions.add_parser("ls", help="list keys"))
    actions.add_parser("revoke", help="end a key, and the streams that it has open").add_argument("id")

    def perform(arguments: Namespace) -> None:
        api = Api(BLOCKING)
        if arguments.action == "create":
            scopes = arguments.scope and [each.strip() for group in arguments.scope for each in group.split(",")]
            wanted = present(name=arguments.name, tenant=arguments.tenant, scopes=scopes, lifetime=arguments.expires)
            made = finish(api.call("POST", "/v1/keys", wanted))
            options.note(f"{made['id']} belongs to {made['tenant']}, with the scopes {', '.join(made['scopes'])}")
            print(json.dumps(made, indent=2) if arguments.json else made["token"])
        elif arguments.action == "revoke":
            finish(api.call("DELETE", f"/v1/keys/{segment(arguments.id)}"))
        else:
            columns = {name: name for name in ("id", "tenant", "name")}
            rows = finish(api.pages("/v1/keys"))
            options.show(arguments, rows, **columns, scopes=lambda row: ",".join(row["scopes"]), state=_standing)

    return perform


def _limit(text: str) -> tuple[str, int | None]:
    name, value = options.assignment(text)
    name = name.strip().lower().replace("-", "_")
    if not value.strip():
        return name, None
    return name, units.mebibytes(value) if name.endswith("_mib") else int(value)


def quota(parser: ArgumentParser) -> Perform:
    actions = parser.add_subparsers(dest="action", required=True)
    options.add_json(actions.add_parser("show", help="show what this key's tenant has, and may have"))
    options.add_json(actions.add_parser("ls", help="the same for every tenant"))
    setter = actions.add_parser("set", help="change a tenant's limits")
    setter.add_argument("tenant")
    about = "such as running=20 or memory_mib=64G; with no value, the usual one"
    setter.add_argument("limits", nargs="+", type=options.checked(_limit), metavar="NAME=VALUE", help=about)
    options.add_json(setter)

    def perform(arguments: Namespace) -> None:
        api = Api(BLOCKING)
        if arguments.action == "set":
            path = f"/v1/tenants/{segment(arguments.tenant)}/quota"
            tenants = [finish(api.call("PATCH", path, dict(arguments.limits)))]
        elif arguments.action == "ls":
            tenants = finish(api.pages("/v1/tenants"))
        else:
            tenants = [finish(api.call("GET", "/v1/me"))["tenant"]]
        rows = [
            {"tenant": each["name"], "name": name, "used": each["usage"].get(name), "limit": each["quota"].get(name)}
            for each in tenants
            for name in each["usage"] | each["quota"]
        ]
        options.show(arguments, rows, tenant="tenant", name="name", used="used", limit="limit")

    return perform
