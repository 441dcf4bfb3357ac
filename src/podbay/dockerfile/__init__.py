"""The Dockerfile language, and the files of a build's context. Nothing here does I/O."""
