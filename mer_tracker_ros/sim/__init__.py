"""Seeded scenes seen by simulated RGB and event cameras, with exact truth."""
