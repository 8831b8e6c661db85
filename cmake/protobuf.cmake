# Adds to the core the protobuf messages of oneflow/comm and oneflow/graph. The library is linked as
# a shared one, because Debian's archive is not position-independent.

find_program(PROTOC_EXECUTABLE protoc REQUIRED)
find_path(PROTOBUF_INCLUDE_DIR google/protobuf/message_lite.h REQUIRED)
find_library(PROTOBUF_LITE_LIBRARY protobuf-lite REQUIRED)

set(generated ${PROJECT_BINARY_DIR}/generated)
foreach(messages oneflow/comm/messages oneflow/graph/plan)
  add_custom_command(
    OUTPUT ${generated}/${messages}.pb.cc ${generated}/${messages}.pb.h
    COMMAND ${CMAKE_COMMAND} -E make_directory ${generated}
    COMMAND ${PROTOC_EXECUTABLE} --cpp_out=${generated} ${messages}.proto
    WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
    DEPENDS ${PROJECT_SOURCE_DIR}/${messages}.proto
    COMMENT "Compiling ${messages}.proto"
    VERBATIM)

  # As a system header, the generated one is exempt from warnings and lint.
  cmake_path(GET messages PARENT_PATH folder)
  oneflow_glob(users ${folder})
  set_property(SOURCE ${users} ${generated}/${messages}.pb.cc
    APPEND PROPERTY COMPILE_OPTIONS -isystem${generated})
  target_sources(oneflow_core PRIVATE ${generated}/${messages}.pb.cc)
endforeach()
# For the targets of other folders, which cannot see the commands.
add_custom_target(oneflow_messages DEPENDS ${generated}/oneflow/comm/messages.pb.cc)

set_property(SOURCE oneflow/api/python/graph.cpp
  APPEND PROPERTY COMPILE_OPTIONS -isystem${generated} -idirafter${PROTOBUF_INCLUDE_DIR})

target_include_directories(oneflow_core SYSTEM PRIVATE ${PROTOBUF_INCLUDE_DIR})
target_link_libraries(oneflow_core PRIVATE ${PROTOBUF_LITE_LIBRARY})
