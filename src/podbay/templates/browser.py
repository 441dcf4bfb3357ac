"""What the `browser` template adds to `base`."""

from __future__ import annotations

from podbay.linux import BACKGROUND_CGROUP
from podbay.templates import scripts

PACKAGES = "chromium fonts-liberation fonts-noto-color-emoji"
START = "/usr/local/sbin/start-browser"

# Chromium reads none of the system's certificates. A policy reaches every profile of every user.
_POLICY = """#!/usr/bin/python3 -IS
"Makes Chromium trust what the system's bundle has, and keeps it from calling home."
import json, os, re

with open("/etc/ssl/certs/ca-certificates.crt") as bundle:
    certificates = re.findall("-----BEGIN CERTIFICATE-----([^-]+)", bundle.read())
policy = {
    "CACertificates": ["".join(each.split()) for each in certificates],
    "BrowserNetworkTimeQueriesEnabled": False,
    "BrowserSignin": 0,
    "ComponentUpdatesEnabled": False,
    "DefaultSearchProviderEnabled": False,
    "DnsOverHttpsMode": "off",
    "AutofillAddressEnabled": False,
    "AutofillCreditCardEnabled": False,
    "PasswordManagerEnabled": False,
    "NetworkPredictionOptions": 2,
    "QuicAllowed": False,
    "SafeBrowsingProtectionLevel": 0,
    "TranslateEnabled": False,
}
os.makedirs("/etc/chromium/policies/managed", exist_ok=True)
with open("/etc/chromium/policies/managed/podbay.json", "w") as file:
    json.dump(policy, file)
"""
_OPTIONS = (
    "--headless --remote-debugging-port=9222 --user-data-dir=/home/user/.config/browser --window-size=1280,800",
    "--no-first-run --no-default-browser-check --password-store=basic --disable-gpu --disable-breakpad",
    "--disable-background-networking --disable-component-update --disable-sync --disable-domain-reliability",
    "--disable-extensions --disable-default-apps --disable-component-extensions-with-background-pages --no-pings",
    "--disable-features=OptimizationHints,MediaRouter,AutofillServerCommunication,"
    "InitialWebUI,PreloadTopChromeWebUI,WebUIOmniboxPopup,WebUIOmniboxAimPopup,WebUIOmniboxFullPopup",
    # No switch turns these off. Chromium refuses to dial port 1.
    "--gaia-url=http://localhost:1 --gcm-checkin-url=http://localhost:1 --component-updater=url-source=http://localhost:1",
    # A page that nobody looks at is still one that an agent works in.
    "--disable-background-timer-throttling --disable-renderer-backgrounding --disable-backgrounding-occluded-windows",
)
# As `user`, Chromium keeps its own sandbox around pages. The profile's lock names a host that this may no longer be.
_CHROMIUM = f"""#!/bin/sh -e
/usr/local/sbin/browser-policy
rm -f /home/user/.config/browser/Singleton*
cd /home/user
export HOME=/home/user USER=user
exec setpriv --reuid user --regid user --init-groups /usr/lib/chromium/chromium {" ".join(_OPTIONS)} about:blank
"""
_DAEMON = scripts.daemon(
    "/usr/local/sbin/run-browser", "curl -f http://127.0.0.1:9222/json/version", "/var/log/browser.log"
)

_SETTLE = f"""
used() {{ awk '/^usage_usec/ {{ print $2 }}' /sys/fs/cgroup/{BACKGROUND_CGROUP}/cpu.stat; }}
for _ in $(seq 40); do before=$(used); sleep 1; [ $(($(used) - before)) -lt 100000 ] && break; done; true
"""

WARM_UP = (
    scripts.install("/usr/local/sbin/browser-policy", _POLICY),
    scripts.install("/usr/local/sbin/run-browser", _CHROMIUM),
    scripts.install(START, _DAEMON),
    START,
    # The browser answers before it has finished starting, and every copy would have to finish that for itself.
    _SETTLE,
)
