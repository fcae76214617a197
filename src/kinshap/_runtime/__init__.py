"""Threads, caches and ordered sums, which every layer uses."""
