"""Calibrating a rig from a waved board, and refining it while tracking."""
