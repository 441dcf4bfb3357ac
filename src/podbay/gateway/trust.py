"""The certificates that the gateway trusts for origins, and those that guests trust."""

from __future__ import annotations

import re
import ssl
from pathlib import Path

from podbay.errors import InvalidRequest
from podbay.gateway.authority import Authority
from podbay.gateway.settings import Settings

_PEM = re.compile(r"-----BEGIN CERTIFICATE-----[A-Za-z0-9+/=\s]+-----END CERTIFICATE-----")
# For an interpreter whose OpenSSL was built for another distribution.
_BUNDLES = ("/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem")
_VARIABLES = (
    *("SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "PIP_CERT", "GIT_SSL_CAINFO", "NODE_EXTRA_CA_CERTS"),
    *("CARGO_HTTP_CAINFO", "AWS_CA_BUNDLE", "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH", "HTTPLIB2_CA_CERTS", "DENO_CERT"),
)


def upstream_roots(settings: Settings) -> str:
    """The host's store and `ca_files`, as PEM. Raises InvalidRequest."""
    defaults = ssl.get_default_verify_paths()
    files = [Path(name) for name in (defaults.cafile, *_BUNDLES) if name and Path(name).is_file()][:1]
    if defaults.capath:
        files += sorted(path for path in Path(defaults.capath).glob("????????.[0-9]") if path.is_file())
    found = [certificate for path in files for certificate in _certificates(path)]
    for name in settings.ca_files:
        added = _certificates(Path(name))
        try:
            ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata="\n".join(added))
        except (ValueError, ssl.SSLError):
            message = f"bad gateway.ca_files: no PEM certificate can be read from {name}"
            raise InvalidRequest(message, field="gateway.ca_files") from None
        found += added
    return "".join(f"{certificate}\n" for certificate in dict.fromkeys(found))


def guest_roots(settings: Settings, authority: Authority) -> str:
    """The bundle for guests: the gateway's authority, and the host's roots for TLS that is not inspected."""
    return authority.certificate + upstream_roots(settings).replace(authority.certificate, "")


def trust_environment(bundle: str) -> dict[str, str]:
    """The variables that point common tools at the guest's bundle, given its path in the guest."""
    return dict.fromkeys(_VARIABLES, bundle)


def trust_files(bundle: str, roots: str) -> dict[str, str]:
    """What to write in a guest. The others make trust outlast `update-ca-certificates` and `sudo`."""
    return {
        bundle: roots,
        "/usr/local/share/ca-certificates/podbay.crt": roots,
        "/etc/sudoers.d/podbay": f'Defaults env_keep += "{" ".join(_VARIABLES)}"\n',
    }


def _certificates(path: Path) -> list[str]:
    try:
        return _PEM.findall(path.read_text(errors="replace"))
    except OSError:
        return []
