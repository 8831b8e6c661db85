# Adds libjpeg-turbo to the core, for oneflow/image.

find_package(JPEG REQUIRED)

include(CheckCXXSourceCompiles)
include(CMakePushCheckState)
cmake_push_check_state(RESET)
set(CMAKE_REQUIRED_LIBRARIES JPEG::JPEG)
check_cxx_source_compiles([[
  #include <cstdio>
  #include <jpeglib.h>
  int main() { jpeg_crop_scanline(nullptr, nullptr, nullptr); }]] JPEG_IS_TURBO)
cmake_pop_check_state()
if(NOT JPEG_IS_TURBO)
  message(FATAL_ERROR "${JPEG_LIBRARIES} is not libjpeg-turbo, which decodes parts of an image")
endif()

# Without fused multiply-adds, every instruction set gives the same pixels.
oneflow_glob(image_sources oneflow/image)
set_source_files_properties(${image_sources} PROPERTIES
  COMPILE_OPTIONS "$<$<NOT:$<CONFIG:Debug>>:-O3>;-fno-math-errno;-fno-trapping-math;-ffp-contract=off")

target_link_libraries(oneflow_core PRIVATE JPEG::JPEG)
