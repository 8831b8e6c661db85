#pragma once

#include <cstdint>
#include <functional>
#include <memory>

namespace oneflow::comm {

// A file descriptor that a forked child does not keep. If it did, a data-loading worker would hold
// its dead parent's connections open, and the peers would not learn of the death.
class Descriptor {
 public:
  Descriptor() = default;
  // Takes what `open` returns; no fork can come in between. Empty, with errno kept, for -1.
  explicit Descriptor(const std::function<int()>& open);

  // -1 if empty, which poll() skips and other calls refuse.
  int get() const { return number_ ? *number_ : -1; }
  explicit operator bool() const { return get() >= 0; }

 private:
  struct Close {
    void operator()(int* number) const;
  };
  std::unique_ptr<int, Close> number_;
};

// Tells an object that it is a forked child's copy, whose threads and descriptors are gone.
class ForkDetector {
 public:
  ForkDetector();
  bool forked() const;

 private:
  uint64_t depth_;
};

// Ends another thread's poll().
class Doorbell {
 public:
  Doorbell();
  int descriptor() const { return event_.get(); }
  void ring();
  void clear();

 private:
  Descriptor event_;
};

}  // namespace oneflow::comm
