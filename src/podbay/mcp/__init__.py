"""Tools for any agent, by the Model Context Protocol. It is a client of the server, as the CLI is."""
