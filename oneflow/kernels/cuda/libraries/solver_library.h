#pragma once

// cuBLAS and cuSOLVER. They are large, so each is loaded by the first op that needs it.

#include <string>
#include <string_view>

#include "oneflow/common/dtype.h"
#include "oneflow/device/cuda/stream.h"

namespace oneflow::cuda {

// One stream's handle of a library. Their functions are called by name, as Fortran's are, with
// arguments of exactly the types that they declare. An enumerator is an int.
class SolverLibrary {
 public:
  template <class... Arguments>
  void call(const std::string& name, Arguments... arguments) const {
    check(name, reinterpret_cast<int (*)(Arguments...)>(find(name))(arguments...));
  }
  // Puts the work on the stream. `name` lacks the prefix; with a dtype, also the letter for that.
  template <class... Arguments>
  void run(std::string_view name, Arguments... arguments) const {
    call(set_stream_, handle_, stream_.handle());
    call(concat(prefix_, name), handle_, arguments...);
  }
  template <class... Arguments>
  void run(DType dtype, std::string_view name, Arguments... arguments) const {
    const char* letters = is_complex(dtype) ? "CZ" : "SD";
    run(concat(letters[real_dtype(dtype) == DType::kFloat64 ? 1 : 0], name), arguments...);
  }

 protected:
  SolverLibrary(CudaStream& stream, const std::string& file, const char* prefix,
                const char* suffix);

 private:
  void* find(const std::string& name) const;
  static void check(const std::string& name, int status);

  CudaStream& stream_;
  void* library_;
  const char* prefix_;
  std::string set_stream_;
  void* handle_ = nullptr;
};

// These are made by CudaStream::local().
struct ClassicCublas : SolverLibrary {
  explicit ClassicCublas(CudaStream& stream);
};

struct Cusolver : SolverLibrary {
  explicit Cusolver(CudaStream& stream);

  // The default settings of the functions named X..., and of Jacobi's method.
  void* params = nullptr;
  void* jacobi = nullptr;
};

}  // namespace oneflow::cuda
