"""Makes the authority's certificate and those it signs, with every extension that strict verifiers ask for."""

from __future__ import annotations

from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from podbay.gateway.names import literal

# A guest that wakes from a snapshot can be behind the time until its clock is set.
_BACKDATE = timedelta(days=2)
_ROOT_LIFE = timedelta(days=20 * 365)
_LEAF_LIFE = timedelta(days=30)


def create_root() -> tuple[str, str]:
    """A new certificate and its key."""
    key = ec.generate_private_key(ec.SECP256R1())
    name = _name(f"Podbay gateway CA {x509.random_serial_number() % 2**32:08x}")
    builder = _draft(name, name, key, _ROOT_LIFE, authority=True)
    return _signed(builder, key), _private_pem(key)


class Issuer:
    """Signs for any host. All its certificates share one key, which ends with the process."""

    def __init__(self, certificate: str, key: str) -> None:
        signer = serialization.load_pem_private_key(key.encode(), None)
        if not isinstance(signer, ec.EllipticCurvePrivateKey):
            raise ValueError("the authority's key must be an elliptic-curve key")
        self._signer = signer
        self._name = x509.load_pem_x509_certificate(certificate.encode()).subject
        self._key = ec.generate_private_key(ec.SECP256R1())

    def issue(self, host: str) -> str:
        """The key and a certificate for a canonical host, as PEM."""
        address = literal(host)
        name = x509.DNSName(host) if address is None else x509.IPAddress(address)
        builder = (
            _draft(_name(host[-64:]), self._name, self._key, _LEAF_LIFE, authority=False)
            .add_extension(x509.SubjectAlternativeName([name]), critical=False)
            .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
            .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(self._signer.public_key()), False)
        )
        return _private_pem(self._key) + _signed(builder, self._signer)


def _draft(
    subject: x509.Name, issuer: x509.Name, key: ec.EllipticCurvePrivateKey, life: timedelta, *, authority: bool
) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    usage = x509.KeyUsage(
        digital_signature=True,
        key_cert_sign=authority,
        crl_sign=authority,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )
    return (
        x509.CertificateBuilder(issuer, subject, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - _BACKDATE)
        .not_valid_after(now + life)
        .add_extension(x509.BasicConstraints(ca=authority, path_length=0 if authority else None), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    )


def _name(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name)])


def _signed(builder: x509.CertificateBuilder, key: ec.EllipticCurvePrivateKey) -> str:
    return builder.sign(key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM).decode()


def _private_pem(key: ec.EllipticCurvePrivateKey) -> str:
    encoding, form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    return key.private_bytes(encoding, form, serialization.NoEncryption()).decode()
