"""Ordered parallel work on local threads or MPI ranks."""
