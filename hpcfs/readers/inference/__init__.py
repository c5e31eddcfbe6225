"""Infer the layout of a table of no named format, as specified in docs/formats.md."""
