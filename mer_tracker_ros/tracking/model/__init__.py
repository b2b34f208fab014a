"""What is known of each part: its motion, its surface and its points."""
