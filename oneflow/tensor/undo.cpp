#include "oneflow/tensor/undo.h"

#include "oneflow/common/meta_device.h"
#include "oneflow/vm/runtime.h"

namespace oneflow {

void undo_if_skipped(const Tensor& written, std::function<void()> undo) {
  if (written.device() == kMetaDevice) return;
  vm::Runtime& runtime = vm::Runtime::get();
  runtime.machine().undo_log().add(runtime.worker(written.device()), *written.data().storage,
                                   std::move(undo));
}

}  // namespace oneflow
