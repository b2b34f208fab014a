"""MER-Tracker's networks, and how they are trained."""
