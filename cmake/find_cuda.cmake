# Finds CUDA, cuDNN, cudnn-frontend and NCCL's header in a toolkit or in NVIDIA's wheels.
# FindCUDAToolkit can't do this: the wheels have neither nvcc nor unversioned library names.
#
# Sets CUDA_MISSING to the files not found. If it is empty, sets CUDA_MAJOR and defines the target
# `cuda_libraries`.

set(CUDAToolkit_ROOT "" CACHE PATH "Prefix of the CUDA toolkit")
set(CUDNN_ROOT "" CACHE PATH "Prefix of cuDNN 9, if it is not inside the toolkit")

# CUDA 13's wheels share one folder; CUDA 12's have one each.
set(CUDA_WHEEL_FOLDERS nvidia/cu13 nvidia/cudnn nvidia/cuda_runtime nvidia/cublas nvidia/cuda_nvrtc
                       nvidia/nccl)
oneflow_site_paths(wheel_roots ${CUDA_WHEEL_FOLDERS} nvidia/cuda_nvcc nvidia/cuda_cccl .)

# Wheels come before the machine's toolkit, because they are what the package loads at run time.
set(cuda_roots
  ${CUDNN_ROOT} ${CUDAToolkit_ROOT} ${wheel_roots} $ENV{CUDA_HOME} $ENV{CUDA_PATH} /usr/local/cuda)

set(CUDA_MISSING)
set(cuda_include_dirs)
foreach(header cuda_runtime_api.h crt/host_defines.h nv/target cublasLt.h nvrtc.h cudnn.h
               cudnn_frontend.h nccl.h)
  string(MAKE_C_IDENTIFIER CUDA_INCLUDE_${header} variable)
  find_path(${variable} ${header} HINTS ${cuda_roots} PATH_SUFFIXES include include/cccl)
  if(${variable})
    list(APPEND cuda_include_dirs ${${variable}})
  else()
    list(APPEND CUDA_MISSING ${header})
  endif()
endforeach()
if(CUDA_MISSING)
  return()
endif()

file(STRINGS ${CUDA_INCLUDE_cuda_runtime_api_h}/cuda_runtime_api.h version_line
  REGEX "^#define CUDART_VERSION ")
string(REGEX MATCH "[0-9]+" cuda_version "${version_line}")
math(EXPR CUDA_MAJOR "${cuda_version} / 1000")
if(CUDA_MAJOR LESS 12)
  set(CUDA_MISSING "CUDA 12 or later")
  return()
endif()

set(cuda_library_files)
foreach(library libcudart.so.${CUDA_MAJOR} libcublasLt.so.${CUDA_MAJOR} libnvrtc.so.${CUDA_MAJOR}
                libcudnn.so.9)
  string(MAKE_C_IDENTIFIER CUDA_LIBRARY_${library} variable)
  find_library(${variable} ${library} HINTS ${cuda_roots} PATH_SUFFIXES lib lib64)
  if(${variable})
    list(APPEND cuda_library_files ${${variable}})
  else()
    list(APPEND CUDA_MISSING ${library})
  endif()
endforeach()
if(CUDA_MISSING)
  return()
endif()

# libcuda is absent on purpose: the back end asks the runtime for the driver's entry points, so it
# loads, and its kernels compile, on a machine without a driver. NCCL is opened on first use.
add_library(cuda_libraries INTERFACE)
target_include_directories(cuda_libraries SYSTEM INTERFACE ${cuda_include_dirs})
target_link_libraries(cuda_libraries INTERFACE ${cuda_library_files})
