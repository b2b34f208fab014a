"""Small text files as people save them, and one-line reports of their faults."""
