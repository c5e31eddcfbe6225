"""Classifier kernels, and the cross-validated scores of feature subsets."""
