#include "oneflow/comm/descriptor.h"

#include <pthread.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstring>
#include <mutex>
#include <unordered_set>
#include <utility>

#include "oneflow/common/error.h"

namespace oneflow::comm {
namespace {

struct Registry {
  std::mutex mutex;
  std::unordered_set<int*> numbers;
  std::atomic<uint64_t> fork_depth = 0;
};

Registry& registry();

void close_all_in_child() {
  for (int* number : registry().numbers) {
    if (*number >= 0) close(std::exchange(*number, -1));
  }
  ++registry().fork_depth;
  registry().mutex.unlock();
}

// It is never destroyed, because a mesh's thread may still run at exit.
Registry& registry() {
  static Registry* const instance = [] {
    pthread_atfork([] { registry().mutex.lock(); }, [] { registry().mutex.unlock(); },
                   close_all_in_child);
    return new Registry;
  }();
  return *instance;
}

}  // namespace

Descriptor::Descriptor(const std::function<int()>& open) {
  const std::lock_guard lock(registry().mutex);
  const int number = open();
  if (number < 0) return;
  number_.reset(new int(number));
  registry().numbers.insert(number_.get());
}

void Descriptor::Close::operator()(int* number) const {
  const std::unique_ptr<int> owned(number);
  const std::lock_guard lock(registry().mutex);
  registry().numbers.erase(number);
  if (*number >= 0) close(*number);
}

ForkDetector::ForkDetector() : depth_(registry().fork_depth) {}

bool ForkDetector::forked() const { return depth_ != registry().fork_depth; }

Doorbell::Doorbell() : event_([] { return eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK); }) {
  OF_CHECK(event_, "cannot create an event descriptor: ", std::strerror(errno));
}

void Doorbell::ring() { eventfd_write(event_.get(), 1); }

void Doorbell::clear() {
  eventfd_t rings = 0;
  eventfd_read(event_.get(), &rings);
}

}  // namespace oneflow::comm
