"""Recordings, rig files, query tables and track files."""
