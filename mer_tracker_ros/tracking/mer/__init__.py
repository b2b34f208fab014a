"""MER-Tracker, the learned form of the 3D fusion stage, as it runs without torch."""
