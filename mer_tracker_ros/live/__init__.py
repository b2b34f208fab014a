"""Tracking from running cameras, without ROS. The nodes only carry messages to and from these classes."""
