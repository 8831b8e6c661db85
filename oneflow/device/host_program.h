#pragma once

#include <functional>
#include <string>

namespace oneflow {

// A place in the user's program: for Python, a code object and an offset into it.
struct SourceLocation {
  const void* code = nullptr;
  int offset = 0;
};

// What the core asks of the program that embeds it. The defaults suit a C++ program. All of these
// are called on the user's threads, never on the VM's.
class HostProgram {
 public:
  virtual ~HostProgram() = default;

  virtual SourceLocation current_location() { return {}; }
  // For example "train.py:12"; empty if unknown.
  virtual std::string describe(SourceLocation /*location*/) { return {}; }
  // Runs a wait while letting the program's other threads go on.
  virtual void block(const std::function<void()>& wait) { wait(); }
  // Throws if the user has asked to stop.
  virtual void check_interrupt() {}
  // Makes NVIDIA's libraries loadable, wherever the program's packages keep them.
  virtual void load_cuda_libraries(int /*cuda_version*/) {}
};

HostProgram& host_program();
// `program` must last as long as the process.
void set_host_program(HostProgram& program);

}  // namespace oneflow
