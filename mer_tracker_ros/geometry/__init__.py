"""Lenses and rigid motion."""
