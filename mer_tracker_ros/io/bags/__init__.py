"""Bags, and the ROS messages in them, without ROS. The live node shares the messages' readers."""
