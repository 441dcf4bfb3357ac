"""The gateway process. It parses what guests and origins send, so it runs in a jail and the server never imports it."""
