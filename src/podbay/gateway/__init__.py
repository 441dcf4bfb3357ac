"""The gateway: a sandbox's only way out, where its network policy is enforced and its secrets are used.

The modules here are the policy, which does no I/O, and the server's handle. `proxy` is the jailed process.
"""

from podbay.gateway.authority import Authority
from podbay.gateway.decisions import Decision, Reason
from podbay.gateway.handle import Doors, Gateway
from podbay.gateway.policy import Policy
from podbay.gateway.secrets import Secret, placeholder
from podbay.gateway.settings import Limits, Settings
from podbay.gateway.suggestions import suggest
from podbay.gateway.trust import guest_roots, trust_environment, trust_files

__all__ = [
    "Authority",
    "Decision",
    "Doors",
    "Gateway",
    "Limits",
    "Policy",
    "Reason",
    "Secret",
    "Settings",
    "guest_roots",
    "placeholder",
    "suggest",
    "trust_environment",
    "trust_files",
]
