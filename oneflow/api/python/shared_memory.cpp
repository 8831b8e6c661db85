// Host memory that several processes map: the native half of oneflow/multiprocessing/_sharing.py.

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <system_error>

#include "oneflow/api/python/bindings.h"
#include "oneflow/api/python/objects.h"
#include "oneflow/parallel/conversion.h"
#include "oneflow/tensor/memory.h"
#include "oneflow/vm/storage.h"

namespace oneflow::python {
namespace {

// The deleter of a mapping, by which a storage's lender is known to be one.
struct Unmap {
  int descriptor;
  size_t length;

  void operator()(void* address) const {
    if (address != MAP_FAILED) munmap(address, length);
    if (descriptor >= 0) close(descriptor);
  }
};

// A vector of bytes over a file, whose descriptor it owns. Call it right after opening the file.
Tensor map_file(int descriptor, size_t bytes) {
  const Unmap unmap{descriptor, std::max<size_t>(bytes, 1)};
  // Writing to a page that there is no room for would end the process with SIGBUS.
  int error =
      descriptor < 0 ? errno : posix_fallocate(descriptor, 0, static_cast<off_t>(unmap.length));
  void* address = MAP_FAILED;
  if (error == 0) {
    address = mmap(nullptr, unmap.length, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
    if (address == MAP_FAILED) error = errno;
  }
  std::shared_ptr<void> mapping(address, unmap);
  OF_CHECK(error == 0, "cannot map ", bytes,
           " bytes of shared memory: ", std::generic_category().message(error));
  return borrow(address, {static_cast<int64_t>(bytes)}, {1}, DType::kUInt8, Device{},
                std::move(mapping));
}

int descriptor_of(const Tensor& tensor) {
  if (parallel::is_global(tensor)) return -1;
  const Unmap* unmap = std::get_deleter<Unmap>(tensor.data().storage->lender);
  return unmap != nullptr ? unmap->descriptor : -1;
}

void share(const Tensor& tensor) {
  OF_CHECK_AS(kNotImplemented, !parallel::is_global(tensor) && tensor.device().is_cpu(),
              "only a local tensor on the CPU can be shared with other processes");
  if (descriptor_of(tensor) >= 0) return;
  move_storage(tensor, map_file(memfd_create("oneflow", MFD_CLOEXEC), storage_bytes(tensor)));
}

}  // namespace

void bind_shared_memory(py::module_& module) {
  module.def("_share_memory",
             [](const Tensor& tensor) { op_body("share_memory_", [&] { share(tensor); }); });
  module.def("_shared_descriptor", descriptor_of);
  module.def("_map_shared", [](int descriptor, size_t bytes) {
    return op_body("share_memory_", [&] { return map_file(descriptor, bytes); });
  });
}

}  // namespace oneflow::python
