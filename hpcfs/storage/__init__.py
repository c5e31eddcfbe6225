"""The output directory and its HDF5 files."""
