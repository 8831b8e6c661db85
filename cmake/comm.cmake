# Adds to the core what oneflow/comm needs: its protobuf messages, and Gloo. Both libraries are
# linked as shared ones: Debian has no archive of Gloo, and protobuf's is not position-independent.

find_program(PROTOC_EXECUTABLE protoc REQUIRED)
find_path(PROTOBUF_INCLUDE_DIR google/protobuf/message_lite.h REQUIRED)
find_library(PROTOBUF_LITE_LIBRARY protobuf-lite REQUIRED)
find_path(GLOO_INCLUDE_DIR gloo/context.h REQUIRED)
find_library(GLOO_LIBRARY gloo REQUIRED)

set(generated ${PROJECT_BINARY_DIR}/generated)
set(messages oneflow/comm/messages)
add_custom_command(
  OUTPUT ${generated}/${messages}.pb.cc ${generated}/${messages}.pb.h
  COMMAND ${CMAKE_COMMAND} -E make_directory ${generated}
  COMMAND ${PROTOC_EXECUTABLE} --cpp_out=${generated} ${messages}.proto
  WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
  DEPENDS ${PROJECT_SOURCE_DIR}/${messages}.proto
  COMMENT "Compiling ${messages}.proto"
  VERBATIM)

# As a system header, the generated one is exempt from warnings and lint.
oneflow_glob(comm_sources oneflow/comm)
set_property(SOURCE ${comm_sources} ${generated}/${messages}.pb.cc
  APPEND PROPERTY COMPILE_OPTIONS -isystem${generated})

target_sources(oneflow_core PRIVATE ${generated}/${messages}.pb.cc)
target_include_directories(oneflow_core SYSTEM PRIVATE ${PROTOBUF_INCLUDE_DIR} ${GLOO_INCLUDE_DIR})
target_link_libraries(oneflow_core PRIVATE ${PROTOBUF_LITE_LIBRARY} ${GLOO_LIBRARY})
