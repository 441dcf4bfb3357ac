"""Judges one request and rewrites it into the form that was judged. No I/O."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace

from podbay.gateway.aliases import alias, is_alias
from podbay.gateway.decisions import Decision, Reason, Refusal
from podbay.gateway.headers import without
from podbay.gateway.injection import carries, inject
from podbay.gateway.judge import Judge, Terms, Verdict
from podbay.gateway.names import join_authority, split_authority
from podbay.gateway.paths import Path
from podbay.gateway.proxy.messages import Request
from podbay.gateway.rules import METHODS
from podbay.gateway.secrets import Secret
from podbay.gateway.transforms import Transform

_TARGET = re.compile(r"/[\x21\x22\x24-\x7e]*")
# Frameworks and CDNs obey these in place of the host, method and path that were judged.
_OVERRIDES = frozenset(
    {b"x-http-method-override", b"x-http-method", b"x-method-override", b"x-original-url", b"x-rewrite-url"}
    | {b"x-forwarded-host", b"forwarded"}
)
# A compressed response cannot be searched for secrets as it streams.
_COMPRESSION = frozenset({b"accept-encoding", b"grpc-accept-encoding", b"sec-websocket-extensions"})


@dataclass(frozen=True, slots=True)
class Site:
    """What the guest dialled. With TLS, `host` is the name on the certificate that it was shown."""

    address: str
    port: int
    host: str | None = None
    tls: bool = False

    def agrees(self, host: str) -> bool:
        """Any other address is ignored, since the gateway dials the name. An alias stands for a name itself."""
        return self.host in (None, host) and (not is_alias(self.address) or alias(host) == self.address)


class Screening:
    """Changes the request in place. `subject` describes it for the audit, as far as it was understood."""

    def __init__(self, site: Site, request: Request) -> None:
        self.subject = Decision("http", Reason.MALFORMED, site.host or "", site.port)
        self.masked: tuple[Secret, ...] = ()
        self.renderings: list[bytes] = []
        self._site, self._request = site, request

    def admit(self, judge: Judge) -> None:
        """Raises Refusal."""
        site, request = self._site, self._request
        host, path = self._understand()
        terms = judge.terms(host, site.port)
        try:
            verdict, parsed = self._judge(terms, path)
            if parsed:
                request.target, path = parsed.text + request.target[len(path) :], parsed.text
            if terms.by_request or terms.secrets or terms.transform:
                # CGI and its heirs read an underscore in a name as a hyphen.
                request.headers = [
                    each for each in request.headers if each[0].lower().replace(b"_", b"-") not in _OVERRIDES
                ]
            used: tuple[str, ...]
            used, inert = self._use_secrets(judge, terms, parsed) if judge.secrets else ((), ())
            if terms.transform and site.tls:
                used += self._transform(terms.transform)
        except Refusal:
            self.subject = Decision("http", Reason.MALFORMED, host, site.port, request.method, path)
            raise
        self.subject = Decision(
            "http", verdict.reason, host, site.port, request.method, path, verdict.rule, secrets=used, inert=inert
        )

    def review(self, judge: Judge) -> Verdict:
        """The verdict of a later policy on the request that was sent. Raises Refusal."""
        terms = judge.terms(self.subject.host, self._site.port)
        verdict, path = self._judge(terms, self.subject.path)
        attached = (*self._bound(terms, path), *(terms.transform.secrets if terms.transform else ()))
        if not set(self.subject.secrets) <= {secret.name for secret in attached}:
            raise Refusal(Reason.NO_RULE, "its secret is not attached")
        return verdict

    def _understand(self) -> tuple[str, str]:
        site, request = self._site, self._request
        try:
            host, port = split_authority(request.authority)
        except ValueError as error:
            raise Refusal(Reason.MALFORMED, str(error)) from None
        if request.method not in METHODS:
            refusal = Refusal(Reason.UNSUPPORTED, "the gateway does not pass this method")
        elif request.upgrade not in (None, b"websocket") or (request.upgrade and request.body):
            refusal = Refusal(Reason.UNSUPPORTED, "the only upgrade that the gateway passes is WebSocket")
        elif not _TARGET.fullmatch(request.target):
            refusal = Refusal(Reason.MALFORMED, "the target must be a path in printable ASCII, with no fragment")
        elif port not in (None, site.port) or not site.agrees(host):
            refusal = Refusal(Reason.HOST_MISMATCH, "the request names a host or port other than the one dialled")
        else:
            usual = site.port == (443 if site.tls else 80)
            request.authority = join_authority(host, port if usual else site.port)
            return host, request.target.partition("?")[0]
        self.subject = replace(self.subject, host=host)
        raise refusal

    def _judge(self, terms: Terms, path: str) -> tuple[Verdict, Path | None]:
        # Only a rule about paths justifies changing one: "//" and ";" mean something to object stores.
        try:
            parsed = Path.parse(path) if terms.by_path else None
        except ValueError as error:
            raise Refusal(Reason.MALFORMED, str(error)) from None
        return terms.request(self._request.method, parsed).require(), parsed

    def _bound(self, terms: Terms, path: Path | None) -> list[Secret]:
        site, method = self._site, self._request.method
        return [
            secret
            for secret in terms.secrets
            if site.tls
            and any(rule.opens(site.host or "", site.port) and rule.admits(method, path) for rule in secret.hosts)
        ]

    def _transform(self, transform: Transform) -> tuple[str, ...]:
        request = self._request
        if transform.secrets:
            self._mask(transform.secrets)
        request.headers, request.sensitive = transform.apply(request.headers), True
        return tuple(secret.name for secret in transform.secrets)

    def _mask(self, secrets: tuple[Secret, ...]) -> None:
        self.masked += secrets
        self._request.headers = [*without(self._request.headers, _COMPRESSION), (b"Accept-Encoding", b"identity")]

    def _use_secrets(self, judge: Judge, terms: Terms, path: Path | None) -> tuple[tuple[str, ...], tuple[str, ...]]:
        request, used = self._request, set[str]()
        if terms.secrets:
            self._mask(terms.secrets)
            if bound := self._bound(terms, path):
                injection = inject(request.headers, bound)
                request.headers, used, self.renderings = injection.headers, injection.used, injection.renderings
                request.sensitive = bool(used)
        inert = (s.name for s in judge.secrets if s.placeholder in request.target or carries(request.headers, s))
        return tuple(sorted(used)), tuple(inert)
