# A sanitizer has to see all the code that a test runs, so these binaries compile their own copies of
# it. They leave out the kernels, which take minutes to build and whose OpenMP is not instrumented.

oneflow_glob(vm_sources oneflow/common oneflow/device oneflow/vm)
list(FILTER vm_sources EXCLUDE REGEX "/oneflow/device/cuda/")

set(store_sources connection descriptor handshake hmac rendezvous socket store_client store_server
                  tcp_mesh waiting)
list(TRANSFORM store_sources REPLACE "(.+)" "${PROJECT_SOURCE_DIR}/oneflow/comm/\\1.cpp")
list(APPEND store_sources ${generated}/oneflow/comm/messages.pb.cc)

file(GLOB vm_tests CONFIGURE_DEPENDS vm_*.cpp allocator_*.cpp)
set(store_tests store_test.cpp mesh_test.cpp)

function(oneflow_sanitize name)
  target_compile_options(${name} PRIVATE ${ARGN} -O1 -g1)
  target_link_options(${name} PRIVATE ${ARGN})
  target_link_libraries(${name} PRIVATE glog::glog OpenMP::OpenMP_CXX ${CMAKE_DL_LIBS})
  # clang-tidy would check a file once for each of its commands.
  set_target_properties(${name} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
endfunction()

function(oneflow_use_messages name)
  add_dependencies(${name} oneflow_messages)
  target_include_directories(${name} SYSTEM PRIVATE ${generated} ${PROTOBUF_INCLUDE_DIR})
  target_link_libraries(${name} PRIVATE ${PROTOBUF_LITE_LIBRARY} OpenSSL::Crypto)
endfunction()
set_source_files_properties(${generated}/oneflow/comm/messages.pb.cc PROPERTIES GENERATED ON)

add_library(vm_tsan OBJECT ${vm_sources})
oneflow_add_test(vm_tsan_test ${vm_tests} $<TARGET_OBJECTS:vm_tsan>)
oneflow_add_test(store_tsan_test ${store_tests} ${store_sources} $<TARGET_OBJECTS:vm_tsan>)
oneflow_use_messages(store_tsan_test)
foreach(target vm_tsan vm_tsan_test store_tsan_test)
  oneflow_sanitize(${target} -fsanitize=thread)
endforeach()

# Only tools/sanitize builds this one.
add_executable(asan_test EXCLUDE_FROM_ALL
  ${vm_tests} ${store_tests} half_test.cpp ${vm_sources} ${store_sources})
target_link_libraries(asan_test PRIVATE GTest::gmock_main)
set_target_properties(asan_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
oneflow_use_messages(asan_test)
oneflow_sanitize(asan_test -fsanitize=address,undefined -fno-sanitize-recover=all)
target_compile_definitions(asan_test PRIVATE _GLIBCXX_ASSERTIONS)
