find_package(GTest REQUIRED)

function(oneflow_add_test name)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE GTest::gmock_main)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
  add_test(NAME ${name} COMMAND ${name})
endfunction()

file(GLOB core_tests CONFIGURE_DEPENDS *.cpp)
if(core_tests)
  oneflow_add_test(core_test ${core_tests})
  target_link_libraries(core_test PRIVATE oneflow_core)
endif()

include(sanitizers.cmake)

file(GLOB cuda_tests CONFIGURE_DEPENDS cuda/*.cpp)
foreach(backend cuda other_cuda)
  if(cuda_tests AND TARGET oneflow_${backend})
    oneflow_add_test(${backend}_test ${cuda_tests})
    target_link_libraries(${backend}_test PRIVATE oneflow_${backend})
    # NVRTC opens libnvrtc-builtins by name, and NVIDIA's wheels are not on the loader's path. An
    # executable's RPATH applies to that search; the RUNPATH that linkers write by default does not.
    target_link_options(${backend}_test PRIVATE -Wl,--disable-new-dtags)
  endif()
endforeach()
