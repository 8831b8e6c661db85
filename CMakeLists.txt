cmake_minimum_required(VERSION 3.25)

# Set before project(), which would otherwise fill in -O3 for every file.
set(CMAKE_BUILD_TYPE Release CACHE STRING "Release, RelWithDebInfo or Debug")
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG" CACHE STRING "Compiler flags of a Release build")

project(oneflow LANGUAGES CXX)

option(ONEFLOW_BUILD_TESTS "Build the GoogleTest binaries" OFF)
option(ONEFLOW_IN_PLACE "Write the libraries into python/oneflow in the source tree" OFF)
set(ONEFLOW_CUDA AUTO CACHE STRING "Build the CUDA back end: ON, OFF, or AUTO (if CUDA is found)")

if(ONEFLOW_IN_PLACE)
  set(ONEFLOW_PACKAGE_DIR ${PROJECT_SOURCE_DIR}/python/oneflow)
else()
  set(ONEFLOW_PACKAGE_DIR ${PROJECT_BINARY_DIR}/package)
endif()

include(cmake/compiler.cmake)
include(cmake/dependencies.cmake)
include(cmake/core.cmake)
include(cmake/comm.cmake)
include(cmake/protobuf.cmake)
include(cmake/image.cmake)
include(cmake/cuda.cmake)
include(cmake/python_module.cmake)

if(ONEFLOW_BUILD_TESTS)
  enable_testing()
  add_subdirectory(test/cpp)
endif()
