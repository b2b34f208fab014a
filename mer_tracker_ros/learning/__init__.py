"""Training. This is the only package that imports torch; tracking runs the exported networks without it."""
