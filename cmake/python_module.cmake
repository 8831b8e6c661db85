# oneflow._C, the Python extension.

oneflow_glob(python_sources oneflow/api/python)
if(NOT python_sources OR NOT TARGET oneflow_core)
  return()
endif()

# NO_EXTRAS leaves out link-time optimisation, which would recompile the module on every edit.
pybind11_add_module(_C NO_EXTRAS ${python_sources})
target_include_directories(_C SYSTEM PRIVATE ${DLPACK_INCLUDE_DIR})
target_link_libraries(_C PRIVATE oneflow_core ${PROTOBUF_LITE_LIBRARY})
set_target_properties(_C PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${ONEFLOW_PACKAGE_DIR}
  INSTALL_RPATH $ORIGIN/lib)
install(TARGETS _C LIBRARY DESTINATION oneflow)

# What `import oneflow` needs, without the test binaries.
add_custom_target(python_package)
add_dependencies(python_package _C)
if(TARGET oneflow_cuda)
  add_dependencies(python_package oneflow_cuda)
endif()
