"""Results as tables, text, figures and a page."""
