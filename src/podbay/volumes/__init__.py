"""Volumes: file systems that the server keeps, and that sandboxes and the API share."""
