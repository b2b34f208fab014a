"""The two matching stages: from events and images to evidence."""
