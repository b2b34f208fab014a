# Two USB cameras and a Prophesee event camera. Copy it and put in your own calibration: see docs/own-rig.md.
version: 1
cameras:
  left:
    driver: usb_cam
    driver_params: usb_cam_left.yaml
    lens: {fx: 600, fy: 600, cx: 319.5, cy: 239.5, distortion: [0, 0, 0, 0, 0]}
    pose: {translation: [-1.2, 0.3, 0.4], quaternion_xyzw: [-0.5, 0.5, -0.5, 0.5]}
  right:
    driver: usb_cam
    driver_params: usb_cam_right.yaml
    lens: {fx: 600, fy: 600, cx: 319.5, cy: 239.5, distortion: [0, 0, 0, 0, 0]}
    pose: {translation: [-1.2, -0.3, 0.4], quaternion_xyzw: [-0.5, 0.5, -0.5, 0.5]}
  event0:
    driver: metavision_driver
    lens: {fx: 600, fy: 600, cx: 319.5, cy: 239.5, distortion: [0, 0, 0, 0, 0]}
    pose: {translation: [-1.2, 0, 0.4], quaternion_xyzw: [-0.5, 0.5, -0.5, 0.5]}
