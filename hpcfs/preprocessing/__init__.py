"""Steps that are fitted to training rows, and then applied to any rows."""
