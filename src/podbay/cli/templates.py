"""Templates."""

from __future__ import annotations

import os
import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace

from podbay import units
from podbay.cli import options
from podbay.cli.options import Perform
from podbay.client import progress
from podbay.client.api import Api, present
from podbay.client.blocking import Template, finish
from podbay.client.templates import BuildFailed, follow
from podbay.client.transport import BLOCKING
from podbay.errors import InvalidRequest, OperationFailed


def _argument(text: str) -> tuple[str, str]:
    return (text, os.environ[text]) if text in os.environ else options.assignment(text)


def _login(text: str) -> tuple[str, str]:
    user, _, host = text.rpartition("@")
    if not (user and host):
        raise ArgumentTypeError(f"{text!r} is not USER@HOST")
    return user, host


def _add_build(parser: ArgumentParser) -> None:
    parser.add_argument("name", help="NAME or NAME:TAG")
    parser.add_argument("folder", nargs="?", help="the context, with its Dockerfile")
    parser.add_argument("--image", help="in a registry, or the path of an OCI layout or of a file from docker save")
    parser.add_argument("--from", dest="source", metavar="NAME", help="a template or a snapshot")
    parser.add_argument("-f", "--file", help="the Dockerfile, or - for standard input")
    parser.add_argument("--build-arg", action="append", default=[], type=_argument, metavar="NAME=VALUE")
    parser.add_argument("--target", metavar="STAGE")
    parser.add_argument("-t", "--tag", action="append", default=[], help="default: latest")
    about = "run this before the template is saved; with no command, the image's ENTRYPOINT and CMD"
    parser.add_argument("--start", nargs="?", const=True, metavar="COMMAND", help=about)
    parser.add_argument("--ready", metavar="COMMAND", help="save it once this succeeds")
    parser.add_argument("--ready-port", type=int, metavar="PORT", help="save it once this port accepts")
    parser.add_argument("--ready-path", metavar="PATH", help="and answers a GET of this path")
    parser.add_argument("--ready-timeout", type=options.checked(units.seconds), help="default 5m")
    about = "for a registry, with the password on standard input; default: what docker login stored"
    parser.add_argument("--login", type=_login, metavar="USER@HOST", help=about)
    parser.add_argument("--no-cache", action="store_true", help="run every step again")
    parser.add_argument("--no-prepare", action="store_true", help="leave booting it until its first use")
    parser.add_argument("-q", "--quiet", action="store_true", help="show no log")
    options.add_size(parser)
    options.add_rules(parser)
    parser.epilog = "Steps have the public network unless they are given --allow or --net none."


def _show(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def _logins(arguments: Namespace) -> dict[str, tuple[str, str]]:
    if not arguments.login:
        return {}
    if arguments.file == "-":
        raise InvalidRequest("the Dockerfile and a password cannot both come on standard input")
    from podbay.cli.network import read_value

    return {arguments.login[1]: (arguments.login[0], read_value())}


def _build(arguments: Namespace) -> None:
    if sum(map(bool, (arguments.folder or arguments.file, arguments.image, arguments.source))) != 1:
        raise InvalidRequest("give one of a folder, --image and --from")
    logins, text = _logins(arguments), sys.stdin.read() if arguments.file == "-" else None
    passed = ("image", "source", "target", "start", "ready", "ready_port", "ready_path", "ready_timeout", "cpus")
    while True:
        try:
            built = Template.build(
                arguments.name,
                arguments.folder,
                file=arguments.file,
                dockerfile=text,
                arguments=dict(arguments.build_arg),
                tags=arguments.tag,
                memory_mib=arguments.memory,
                disk_mib=arguments.disk,
                logins=logins,
                cache=not arguments.no_cache,
                prepare=not arguments.no_prepare,
                on_log=None if arguments.quiet else _show,
                **{name: getattr(arguments, name) for name in passed},
                **options.rules(arguments),
            )
            return print(f"{built.name}@{built.digest}")
        except BuildFailed as error:
            from podbay.cli.logins import stored

            # A stored login goes to the server only once a registry has asked for it.
            if (host := error.details.get("registry")) and host not in logins and (login := stored(host)):
                options.note(f"trying again, with the login that Docker has for {host}")
                logins[host] = login
                continue
            hint = f"; give one with --login USER@{host}" if host and not logins else ""
            raise OperationFailed(error.message if arguments.quiet else error.cause + hint) from None


def _prepare(arguments: Namespace) -> None:
    size = present(vcpu=arguments.cpus, memory_mib=arguments.memory, disk_mib=arguments.disk)
    print(finish(progress.prepare(Api(BLOCKING), arguments.name, size, update=arguments.update))["digest"])


def _list(arguments: Namespace) -> None:
    options.show(
        arguments,
        finish(Api(BLOCKING).pages("/v1/templates")),
        name="name",
        tags=lambda row: ",".join(row["tags"]) or None,
        digest=lambda row: (row["digest"] or "not prepared")[:19],
        size=lambda row: row["size_bytes"] and options.size(row["size_bytes"]),
        description="description",
    )


def _list_builds(arguments: Namespace) -> None:
    options.show(
        arguments,
        [each._asdict() for each in Template.builds(arguments.name)],
        id="id",
        name="name",
        state="state",
        digest=lambda row: row["digest"] and row["digest"][:19],
        created=lambda row: options.moment(row["created_at"]),
    )


def _logs(arguments: Namespace) -> None:
    if failure := finish(follow(Api(BLOCKING), arguments.build, print)).failure:
        print(failure["message"])


def _tag(arguments: Namespace) -> None:
    Template.tag(arguments.name, *arguments.tags)


def _remove(arguments: Namespace) -> None:
    for name in arguments.names:
        Template.delete(name)


def template(parser: ArgumentParser) -> Perform:
    actions = parser.add_subparsers(dest="action", required=True)

    def add(name: str, perform: Perform, about: str) -> ArgumentParser:
        (action := actions.add_parser(name, help=about, description=about)).set_defaults(perform=perform)
        return action

    _add_build(add("build", _build, "build a template, and print its name and digest"))
    options.add_json(add("ls", _list, "list templates"))
    add("rm", _remove, "delete templates, or one tag or release of each").add_argument("names", nargs="+")
    tag = add("tag", _tag, "move tags to a release")
    tag.add_argument("name", help="NAME, NAME:TAG or NAME@sha256:HEX")
    tag.add_argument("tags", nargs="+")
    builds = add("builds", _list_builds, "list builds")
    builds.add_argument("name", nargs="?")
    options.add_json(builds)
    add("logs", _logs, "print a build's log").add_argument("build", help="its id")
    prepare = add("prepare", _prepare, "make a template ready ahead of its first use, and print its digest")
    prepare.add_argument("name")
    about = "build a built-in one, QEMU and the kernel again from today's packages"
    prepare.add_argument("--update", action="store_true", help=about)
    options.add_size(prepare)
    return lambda arguments: arguments.perform(arguments)
