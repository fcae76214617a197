"""Divisive clustering (Corder and Decker, 2019; Aasland, 2022)."""
