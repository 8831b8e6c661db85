# Adds Gloo and OpenSSL's libcrypto to the core, for oneflow/comm. Gloo is linked as a shared
# library: Debian has no archive.

find_path(GLOO_INCLUDE_DIR gloo/context.h REQUIRED)
find_library(GLOO_LIBRARY gloo REQUIRED)
find_package(OpenSSL REQUIRED COMPONENTS Crypto)

target_include_directories(oneflow_core SYSTEM PRIVATE ${GLOO_INCLUDE_DIR})
target_link_libraries(oneflow_core PRIVATE ${GLOO_LIBRARY} OpenSSL::Crypto)
