cmake_minimum_required(VERSION 3.20)
project(mer_tracker_ros)

find_package(ament_cmake REQUIRED)
find_package(geometry_msgs REQUIRED)
find_package(rosidl_default_generators REQUIRED)
find_package(std_msgs REQUIRED)

rosidl_generate_interfaces(${PROJECT_NAME}
  msg/PointTrack3D.msg msg/StageData.msg srv/AddPoints.srv srv/RemovePoints.srv
  DEPENDENCIES geometry_msgs std_msgs)

# Not ament_python_install_package: generating the interfaces has already called it for this name.
ament_get_python_install_dir(python_dir)
install(DIRECTORY ${PROJECT_NAME} DESTINATION ${python_dir} PATTERN __pycache__ EXCLUDE)

foreach(node tracker synchronizer event_patch_tracker image_relocalizer kalman_fusion fusion_3d
    display replay sim_driver benchmark)
  install(PROGRAMS scripts/node DESTINATION lib/${PROJECT_NAME} RENAME ${node})
endforeach()
install(PROGRAMS examples/follow_target.py examples/read_features.py DESTINATION lib/${PROJECT_NAME})
install(PROGRAMS scripts/mer-tracker DESTINATION bin)
install(DIRECTORY config launch rviz DESTINATION share/${PROJECT_NAME} PATTERN __pycache__ EXCLUDE)

ament_export_dependencies(rosidl_default_runtime)
ament_package()
