"""What the tracker is compared with: KLT in each frame camera, triangulated."""
