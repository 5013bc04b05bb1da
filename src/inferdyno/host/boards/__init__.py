"""A board that is reached over ssh: this end of the connection, and the agent at the other."""
