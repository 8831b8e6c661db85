# liboneflow_cuda<major>.so: the CUDA back end, which the core loads on first use. It holds host
# code only; NVRTC compiles the kernels from sources embedded as text.

if(NOT ONEFLOW_CUDA)
  return()
endif()
include(${CMAKE_CURRENT_LIST_DIR}/find_cuda.cmake)
if(CUDA_MISSING)
  list(JOIN CUDA_MISSING ", " missing)
  if(NOT ONEFLOW_CUDA STREQUAL AUTO)
    message(FATAL_ERROR "The CUDA back end needs ${missing}; see docs/building.md")
  endif()
  message(STATUS "Building without the CUDA back end, which needs ${missing}")
  return()
endif()
message(STATUS "Building the CUDA ${CUDA_MAJOR} back end")

oneflow_glob(cuda_sources oneflow/device/cuda oneflow/kernels/cuda oneflow/comm/cuda)
if(NOT cuda_sources OR NOT TARGET oneflow_core)
  return()
endif()

file(GLOB device_sources CONFIGURE_DEPENDS
  ${PROJECT_SOURCE_DIR}/oneflow/kernels/cuda/device/*.cuh
  ${PROJECT_SOURCE_DIR}/oneflow/kernels/philox.h
  ${PROJECT_SOURCE_DIR}/oneflow/kernels/recurrent_math.h
  ${PROJECT_SOURCE_DIR}/oneflow/kernels/recurrent_operands.h
  ${PROJECT_SOURCE_DIR}/oneflow/kernels/pointwise_math.h)
set(embedded_sources ${PROJECT_BINARY_DIR}/generated/embedded_sources.cpp)
add_custom_command(
  OUTPUT ${embedded_sources}
  COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} "-DSOURCES=${device_sources}"
          -DOUTPUT=${embedded_sources} -P ${CMAKE_CURRENT_LIST_DIR}/embed_sources.cmake
  DEPENDS ${device_sources} ${CMAKE_CURRENT_LIST_DIR}/embed_sources.cmake
  COMMENT "Embedding the CUDA kernel sources"
  VERBATIM)

# cudnn-frontend's graph API is very slow to optimise, and runs only to plan and to pass addresses.
set_source_files_properties(${PROJECT_SOURCE_DIR}/oneflow/kernels/cuda/cudnn_attention.cpp
  PROPERTIES COMPILE_OPTIONS "-O0;-g0")

add_library(oneflow_cuda SHARED ${cuda_sources} ${embedded_sources})
target_link_libraries(oneflow_cuda PUBLIC oneflow_core cuda_libraries PRIVATE ${CMAKE_DL_LIBS})
oneflow_package_library(oneflow_cuda oneflow_cuda${CUDA_MAJOR})

# Once installed, look in NVIDIA's wheels beside the package first, then where this build looked.
list(TRANSFORM CUDA_WHEEL_FOLDERS REPLACE "(.+)" "$ORIGIN/../../\\1/lib" OUTPUT_VARIABLE wheel_rpath)
list(TRANSFORM cuda_library_files REPLACE "/[^/]+$" "" OUTPUT_VARIABLE build_rpath)
set_property(TARGET oneflow_cuda APPEND PROPERTY INSTALL_RPATH ${wheel_rpath} ${build_rpath})
