# Finds what the core and the Python module need. glog comes from the system; the rest are the
# build requirements in pyproject.toml, found among the Python environment's packages.

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(Threads REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS CXX)
find_package(glog REQUIRED)

set(ONEFLOW_SITE_PACKAGES "" CACHE STRING "site-packages folders to search before Python's own")
execute_process(
  COMMAND ${Python_EXECUTABLE} -c
          "import sys; print(*(p for p in sys.path if p.endswith('-packages')), sep=';', end='')"
  OUTPUT_VARIABLE python_site_packages
  COMMAND_ERROR_IS_FATAL ANY)
set(site_packages ${ONEFLOW_SITE_PACKAGES} ${python_site_packages})

# Sets `out` to the given relative paths under each site-packages folder.
function(oneflow_site_paths out)
  set(paths)
  foreach(site IN LISTS site_packages)
    foreach(relative IN LISTS ARGN)
      cmake_path(SET path NORMALIZE ${site}/${relative})
      list(APPEND paths ${path})
    endforeach()
  endforeach()
  set(${out} ${paths} PARENT_SCOPE)
endfunction()

oneflow_site_paths(hints pybind11/share/cmake/pybind11)
find_package(pybind11 CONFIG REQUIRED HINTS ${hints})

# Distributions ship DLPack 0.6, which has neither bool nor versioned tensors. DLPack's maintainers
# publish the current header in apache-tvm-ffi.
oneflow_site_paths(hints tvm_ffi/3rdparty/dlpack/include)
find_path(DLPACK_INCLUDE_DIR dlpack/dlpack.h HINTS ${hints} REQUIRED)

# Intel's wheels put oneDNN in the environment's prefix, three folders above site-packages.
set(ONEDNN_ROOT "" CACHE PATH "Prefix of a oneDNN 3 built with GNU OpenMP, instead of Intel's wheel")
oneflow_site_paths(hints ../../..)
find_path(ONEDNN_INCLUDE_DIR oneapi/dnnl/dnnl.hpp
  HINTS ${ONEDNN_ROOT} ${hints} PATH_SUFFIXES include REQUIRED)
find_library(ONEDNN_LIBRARY libdnnl.so.3
  HINTS ${ONEDNN_ROOT} ${hints} PATH_SUFFIXES lib lib64 REQUIRED)
add_library(onednn SHARED IMPORTED)
set_target_properties(onednn PROPERTIES
  IMPORTED_LOCATION ${ONEDNN_LIBRARY}
  INTERFACE_INCLUDE_DIRECTORIES ${ONEDNN_INCLUDE_DIR})

# pip deletes the build environment afterwards, so the package carries its own copy.
file(REAL_PATH ${ONEDNN_LIBRARY} onednn_file)
install(PROGRAMS ${onednn_file} DESTINATION oneflow/lib RENAME libdnnl.so.3)
install(DIRECTORY ${ONEDNN_INCLUDE_DIR}/../share/doc/onednn DESTINATION oneflow/licenses OPTIONAL)
