# Settings that every target shares.

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

include_directories(${PROJECT_SOURCE_DIR})

# Symbols are visible because the back ends and the Python module call into the core. Nobody
# replaces them, so calls inside one library may be inlined and need not go through the PLT.
add_compile_options(-Wall -Wextra -fno-semantic-interposition)
string(APPEND CMAKE_SHARED_LINKER_FLAGS " -Wl,-Bsymbolic-functions -Wl,--no-undefined")

# base_dir makes paths relative, so checkouts and build folders of equal depth share their objects.
find_program(CCACHE_EXECUTABLE ccache)
if(CCACHE_EXECUTABLE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} ${CCACHE_EXECUTABLE})
endif()

# Sets `out` to the .cpp files under the given folders, which are relative to the repository root.
function(oneflow_glob out)
  list(TRANSFORM ARGN REPLACE "(.+)" "${PROJECT_SOURCE_DIR}/\\1/*.cpp")
  file(GLOB_RECURSE files CONFIGURE_DEPENDS ${ARGN})
  set(${out} ${files} PARENT_SCOPE)
endfunction()

# Puts a shared library in the package's lib/ folder, in the build tree and when installed.
function(oneflow_package_library target name)
  set_target_properties(${target} PROPERTIES
    OUTPUT_NAME ${name}
    LIBRARY_OUTPUT_DIRECTORY ${ONEFLOW_PACKAGE_DIR}/lib
    INSTALL_RPATH $ORIGIN)
  install(TARGETS ${target} LIBRARY DESTINATION oneflow/lib)
endfunction()
