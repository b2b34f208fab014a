"""The two formats of track files. `io.track_files` opens either."""
