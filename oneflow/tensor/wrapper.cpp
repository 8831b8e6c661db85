#include "oneflow/tensor/wrapper.h"

namespace oneflow {

void (*release_wrapper)(TensorImpl&) = nullptr;

}  // namespace oneflow
