"""2D tracking with one camera: the same matcher and filter, with four states per point."""
