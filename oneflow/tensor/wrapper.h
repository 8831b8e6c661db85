#pragma once

namespace oneflow {

struct TensorImpl;

// Called as a tensor ends that still has a TensorImpl::wrapper, and so owns it. The bindings set
// it.
extern void (*release_wrapper)(TensorImpl&);

}  // namespace oneflow
