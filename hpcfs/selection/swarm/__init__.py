"""The competitive swarm, and other population searches."""
