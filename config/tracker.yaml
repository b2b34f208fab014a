# Copy this and pass it as params_file:=. docs/ros.md lists every parameter.
/**:
  ros__parameters:
    rate: 150
    max_points: 256
