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

# Numba does not notice that a kernel's callee has changed, so any changed source discards the compiled kernels.
install(CODE "set(package \"\$ENV{DESTDIR}\${CMAKE_INSTALL_PREFIX}/${python_dir}/${PROJECT_NAME}\")")
install(CODE [[
  file(GLOB_RECURSE sources "${package}/*.py")
  execute_process(COMMAND "${CMAKE_COMMAND}" -E md5sum ${sources} OUTPUT_VARIABLE digests)
  string(MD5 digest "${digests}")
  if(NOT EXISTS "${package}/.sources-${digest}")
    file(GLOB_RECURSE stale "${package}/*.nb[ic]" "${package}/.sources-*")
    file(REMOVE "${package}/.sources-${digest}" ${stale})
    file(TOUCH "${package}/.sources-${digest}")
  endif()
]])

foreach(node tracker synchronizer event_patch_tracker image_relocalizer kalman_fusion fusion_3d
    display replay sim_driver benchmark)
  install(PROGRAMS scripts/node DESTINATION lib/${PROJECT_NAME} RENAME ${node})
endforeach()
install(PROGRAMS examples/follow_target.py examples/read_features.py DESTINATION lib/${PROJECT_NAME})
install(PROGRAMS scripts/mer-tracker DESTINATION bin)
install(DIRECTORY config launch rviz DESTINATION share/${PROJECT_NAME} PATTERN __pycache__ EXCLUDE)

ament_export_dependencies(rosidl_default_runtime)
ament_package()
