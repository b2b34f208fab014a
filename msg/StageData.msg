# A call from one of the tracker's nodes to another, or its reply. The encoding is private and versioned.
uint8[] data
