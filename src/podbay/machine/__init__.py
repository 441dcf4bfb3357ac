"""MicroVMs: the kit, the jail, the drivers and the channel to the agent."""
