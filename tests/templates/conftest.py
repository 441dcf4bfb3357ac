import json
import ssl

import pytest
import trustme

from podbay.gateway import Authority
from tests.rig import IMAGES
from tests.templates.images import Image, busybox
from tests.templates.registries import Registry
from tests.templates.workbench import workbench


@pytest.fixture(scope="package")
def storage(tmp_path_factory):
    return tmp_path_factory.mktemp("registry")


@pytest.fixture(scope="package")
def registry(storage):
    """It stands in for Docker Hub."""
    with Registry(storage) as running:
        yield running


@pytest.fixture(scope="package")
def authority():
    kept = Authority.load_or_create(IMAGES.with_name("origins.pem"))
    return trustme.CA.from_pem(kept.certificate.encode(), kept.key.encode())


@pytest.fixture(scope="package")
def tls(authority):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("*.example.com").configure_cert(context)
    return context


@pytest.fixture(scope="package")
def server(registry, authority, storage):
    authority.cert_pem.write_to_path(storage / "origins.pem")
    config = f"""
        pool.size = 0
        templates.mirrors = {{ "docker.io" = "http://{registry.host}" }}
        gateway.ca_files = [{json.dumps(str(storage / "origins.pem"))}]
        gateway.hosts = {{ "one.example.com" = "127.0.0.1", "two.example.com" = "127.0.0.1" }}
    """
    with workbench(config) as running:
        registry.push("library/busybox:latest", Image(busybox()))
        yield running
