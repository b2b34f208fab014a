"""Calibrating a rig from a waved board."""
