"""The dashboard: static files, and a way to sign in. All that it shows and does goes through the public API."""
