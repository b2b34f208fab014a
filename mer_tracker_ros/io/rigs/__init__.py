"""Rig files and other tools' calibrations, and how they are laid over a recording."""
