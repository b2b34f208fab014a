# Every live track at one tick. With N tracks and D dimensions, arrays are flat and row-major.

uint8 TRACKED=1
uint8 PREDICTED=2  # no recent evidence: coasting on its motion
uint8 LOST=3

std_msgs/Header header  # the tick's time, and the frame of the positions (in 2D, the camera's name)
uint8 dimensions        # D: 3 for metres, 2 for raw pixels
int64[] ids             # N
float32[] positions     # N x D
float32[] velocities    # N x D, per second
float32[] covariances   # N x D x D, of the positions
bool[] visible          # N, whether any camera sees the point
uint8[] states          # N
float32[] ages          # N, seconds since the track began
