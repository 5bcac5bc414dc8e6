"""Stands in for the library, whose writer needs NumPy, on a server that has only PyTorch."""
