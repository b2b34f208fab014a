"""Running the learned matcher: what its networks are fed, and their ONNX sessions. Training shares the inputs."""
