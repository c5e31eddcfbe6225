"""The ratio method: panels that work for one sample in any lab."""
