"""Tracks to look at: videos, debug images and a 3D window."""
