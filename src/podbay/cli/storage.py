"""Disk space."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from podbay.cli import options
from podbay.cli.options import Perform
from podbay.client.api import Api
from podbay.client.blocking import finish
from podbay.client.transport import BLOCKING


def _showing(parser: ArgumentParser, method: str, path: str) -> Perform:
    options.add_json(parser)

    def perform(arguments: Namespace) -> None:
        rows = [{"kind": kind, "bytes": size} for kind, size in finish(Api(BLOCKING).call(method, path)).items()]
        options.show(arguments, rows, kind="kind", size=lambda row: options.size(row["bytes"]))

    return perform


def df(parser: ArgumentParser) -> Perform:
    return _showing(parser, "GET", "/v1/storage")


def prune(parser: ArgumentParser) -> Perform:
    return _showing(parser, "POST", "/v1/storage:prune")
