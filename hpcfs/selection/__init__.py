"""Feature selection methods: the registry, and one package per method family."""
