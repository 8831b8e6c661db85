#pragma once

// What moves the bytes of collectives: Gloo for CPU tensors, NCCL for CUDA tensors.

#include <chrono>
#include <memory>
#include <string>

#include "oneflow/vm/kernel.h"

namespace oneflow::comm {

// The operands are contiguous, of one dtype, and may be empty.
enum class Collective : uint8_t {
  kBroadcast,      // the tensor
  kAllReduce,      // the tensor
  kReduce,         // the tensor, which changes only on the root
  kAllGather,      // output, input
  kReduceScatter,  // output, input
  kExchange,       // an optional output for each rank, then an optional input for each
};

// Bools add as a logical or, and multiply as a logical and. An integer average is truncated.
enum class Reduction : uint8_t { kSum, kAverage, kMin, kMax, kProduct };

struct CollectiveAttrs {
  Collective kind{};
  Reduction reduction{};
  int root = 0;
  uint64_t sequence = 0;  // counts the calls of its channel
};

inline constexpr vm::KernelSpec kCollective{"collective"};

// How the ranks of a transport find each other. Its waits throw once the group has broken.
class Bootstrap {
 public:
  virtual ~Bootstrap() = default;
  virtual int rank() const = 0;
  virtual int size() const = 0;
  virtual std::string local_address() const = 0;
  virtual std::chrono::milliseconds timeout() const = 0;
  virtual void publish(const std::string& key, const std::string& value) = 0;
  // Waits until another rank has published `key`. Each key can be looked up once.
  virtual std::string look_up(const std::string& key) = 0;
};

// Connect and run belong to one stream's thread, and are called only for calls that all the ranks
// have announced. Another thread may call the rest at any time.
class Transport {
 public:
  virtual ~Transport() = default;
  virtual void connect(Bootstrap& bootstrap) = 0;
  virtual void run(vm::KernelContext& context, const CollectiveAttrs& attrs) = 0;
  // Throws if work that has launched has failed.
  virtual void check() {}
  // Ends all work, makes a blocked connect or run throw, and gives up the connections. It may
  // block.
  virtual void abort() = 0;
};

using TransportFactory = std::shared_ptr<Transport> (*)();

// Declared at namespace scope beside a transport.
struct TransportRegistration {
  TransportRegistration(DeviceType device, TransportFactory factory);
};

std::shared_ptr<Transport> make_transport(DeviceType device);

}  // namespace oneflow::comm
