#pragma once

#include <cstddef>

#include "oneflow/device/memory_source.h"

namespace oneflow::cuda {

class DeviceMemory final : public MemorySource {
 public:
  DeviceMemory(int index, size_t capacity) : index_(index), capacity_(capacity) {}

  void* acquire(size_t bytes) override;
  void give_back(void* segment, size_t bytes) override;
  size_t capacity() override { return capacity_; }
  char* reserve_addresses(size_t bytes) override;
  bool acquire_at(char* address, size_t bytes) override;
  void give_back_at(char* address, size_t bytes) override;

 private:
  int index_;
  size_t capacity_;
};

class PinnedMemory final : public MemorySource {
 public:
  explicit PinnedMemory(int index) : index_(index) {}

  void* acquire(size_t bytes) override;
  void give_back(void* segment, size_t bytes) override;
  size_t capacity() override;

 private:
  int index_;
};

}  // namespace oneflow::cuda
