"""BlinkTrack (Shen et al., ICCV 2025): an event module and an image module, fused by a Kalman filter."""
