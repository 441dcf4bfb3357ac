"""Snapshots at rest: chunks, the tables that make files of them, retention and collection."""
