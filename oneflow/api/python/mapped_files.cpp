// Tensors over a file's pages, which are read when they are used. Writes stay in this process.

#include "oneflow/api/python/mapped_files.h"

#include <sys/mman.h>
#include <sys/stat.h>

#include <cerrno>
#include <cstring>
#include <system_error>

#include "oneflow/api/python/objects.h"

namespace oneflow::python {
namespace {

using FileId = std::pair<dev_t, ino_t>;

std::string last_error() { return std::generic_category().message(errno); }

FileId id_of(int descriptor) {
  struct stat status {};
  OF_CHECK(fstat(descriptor, &status) == 0, "cannot examine the file: ", last_error());
  return {status.st_dev, status.st_ino};
}

class Pages {
 public:
  // Of zeros, if the descriptor is -1.
  Pages(int descriptor, size_t bytes)
      : address_(mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | (descriptor < 0 ? MAP_ANONYMOUS : MAP_NORESERVE), descriptor,
                      0)),
        bytes_(bytes) {
    OF_CHECK(address_ != MAP_FAILED, "cannot map ", bytes, " bytes: ", last_error());
  }
  Pages(const Pages&) = delete;
  Pages& operator=(const Pages&) = delete;
  ~Pages() {
    if (address_ != nullptr) munmap(address_, bytes_);
  }

  void* address() const { return address_; }

  // Puts a copy at the same address.
  void leave_file() {
    Pages copy(-1, bytes_);
    std::memcpy(copy.address_, address_, bytes_);
    OF_CHECK(mremap(copy.address_, bytes_, bytes_, MREMAP_MAYMOVE | MREMAP_FIXED, address_) !=
                 MAP_FAILED,
             "cannot copy a mapped file: ", last_error());
    copy.address_ = nullptr;
  }

 private:
  void* address_;
  size_t bytes_;
};

// The GIL guards it.
std::vector<std::pair<FileId, std::weak_ptr<Pages>>> mapped;

Tensor map_file(int descriptor, size_t bytes) {
  const FileId file = id_of(descriptor);
  const auto pages = std::make_shared<Pages>(descriptor, bytes);
  std::erase_if(mapped, [](const auto& entry) { return entry.second.expired(); });
  mapped.emplace_back(file, pages);
  return borrow(pages->address(), {static_cast<int64_t>(bytes)}, {1}, DType::kUInt8, Device{},
                pages);
}

// Before a file is overwritten: its tensors would change with it, or lose their pages.
void leave_file(int descriptor) {
  const FileId file = id_of(descriptor);
  for (auto& [id, weak] : mapped) {
    const std::shared_ptr<Pages> pages = weak.lock();
    if (id != file || pages == nullptr) continue;
    pages->leave_file();
    weak.reset();
  }
}

}  // namespace

void bind_mapped_files(py::module_& module) {
  module.def("_map_file", [](int descriptor, size_t bytes) {
    return op_body("load", [&] { return map_file(descriptor, bytes); });
  });
  module.def("_leave_file",
             [](int descriptor) { op_body("save", [&] { leave_file(descriptor); }); });
}

}  // namespace oneflow::python
