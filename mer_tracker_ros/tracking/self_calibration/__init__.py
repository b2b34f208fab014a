"""Finding and correcting the cameras' turns and time offsets while tracking."""
