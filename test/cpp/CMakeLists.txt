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

# ThreadSanitizer has to see every synchronisation, so this binary compiles the VM itself and leaves
# out the kernels, whose OpenMP runtime is not instrumented.
file(GLOB vm_tests CONFIGURE_DEPENDS vm_*.cpp)
oneflow_glob(vm_sources oneflow/common oneflow/device oneflow/vm)
list(FILTER vm_sources EXCLUDE REGEX "/oneflow/device/cuda/")
if(vm_tests)
  oneflow_add_test(vm_tsan_test ${vm_tests} ${vm_sources})
  target_compile_options(vm_tsan_test PRIVATE -fsanitize=thread -O1 -g1)
  target_link_options(vm_tsan_test PRIVATE -fsanitize=thread)
  target_link_libraries(vm_tsan_test PRIVATE glog::glog OpenMP::OpenMP_CXX ${CMAKE_DL_LIBS})
endif()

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
