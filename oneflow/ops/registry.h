#pragma once

// The table of ops. One row gives the Python function and method, the docstring and the type stub:
//
//   const OpTable table{
//       def("flip(input, *dims)", kFunction | kMethod, flip, "Reverses the order along `dims`."),
//   };
//
// The signature has the names and the defaults, in Python's syntax; the types are those of the C++
// function. `a|b(...)` gives an op two names, and rows that share a name are tried in order.
// `*dims` is a list that may also be given as separate arguments.

#include <functional>
#include <initializer_list>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "oneflow/ops/types.h"
#include "oneflow/tensor/generator.h"

namespace oneflow::ops {

// An argument or a result. None is the first alternative.
using Value = std::variant<std::monostate, Tensor, Scalar, Dims, IntList, std::string, TensorList,
                           DType, Device, MemoryFormat, GeneratorRef, ValuesAndIndices>;

enum class Kind : uint8_t {
  kNone,
  kTensor,
  kTensorOrScalar,
  kScalar,
  kInt,
  kFloat,
  kBool,
  kDims,
  kIntList,
  kString,
  kTensorList,
  kDType,
  kDevice,
  kMemoryFormat,
  kGenerator,
  kValuesAndIndices,
  kAny,
};

struct Type {
  Kind kind = Kind::kNone;
  bool optional = false;
};

// Where an op appears.
using Forms = unsigned;
inline constexpr Forms kFunction = 1;  // oneflow.name, which also takes out=
inline constexpr Forms kMethod = 2;    // Tensor.name
inline constexpr Forms kHidden = 4;    // a function for oneflow.nn.functional or the optimizers
inline constexpr Forms kOperator = 8;  // a method that returns NotImplemented for other types
inline constexpr Forms kFactory = 16;  // it also takes requires_grad= and pin_memory=
inline constexpr Forms kBoth = kFunction | kMethod;

struct OpDef {
  std::string signature;
  Forms forms = 0;
  std::vector<Type> parameters;
  Type result;
  std::function<Value(Value*)> call;  // may move from its arguments
  std::string doc;
};

// Declared at namespace scope, to add its rows to all_ops().
struct OpTable {
  OpTable(std::initializer_list<OpDef> rows);
  explicit OpTable(const std::vector<OpDef>& rows);
};

const std::vector<OpDef>& all_ops();

// How a C++ type is described, and taken out of a Value.
template <class T>
struct Boxing;

template <class T, Kind kKind>
struct BoxedAsItself {
  static constexpr Type kType{kKind};
  static T& unbox(Value& value) { return *std::get_if<T>(&value); }
};
// clang-format off
template <> struct Boxing<Tensor> : BoxedAsItself<Tensor, Kind::kTensor> {};
template <> struct Boxing<Scalar> : BoxedAsItself<Scalar, Kind::kScalar> {};
template <> struct Boxing<Dims> : BoxedAsItself<Dims, Kind::kDims> {};
template <> struct Boxing<IntList> : BoxedAsItself<IntList, Kind::kIntList> {};
template <> struct Boxing<std::string> : BoxedAsItself<std::string, Kind::kString> {};
template <> struct Boxing<TensorList> : BoxedAsItself<TensorList, Kind::kTensorList> {};
template <> struct Boxing<DType> : BoxedAsItself<DType, Kind::kDType> {};
template <> struct Boxing<Device> : BoxedAsItself<Device, Kind::kDevice> {};
template <> struct Boxing<MemoryFormat> : BoxedAsItself<MemoryFormat, Kind::kMemoryFormat> {};
template <> struct Boxing<ValuesAndIndices> : BoxedAsItself<ValuesAndIndices, Kind::kValuesAndIndices> {};
template <> struct Boxing<void> { static constexpr Type kType{Kind::kNone}; };
template <> struct Boxing<Value> { static constexpr Type kType{Kind::kAny}; };
// clang-format on

template <class T, Kind kKind, T (Scalar::*kConvert)() const>
struct BoxedAsScalar {
  static constexpr Type kType{kKind};
  static T unbox(Value& value) { return (std::get_if<Scalar>(&value)->*kConvert)(); }
};
// clang-format off
template <> struct Boxing<int64_t> : BoxedAsScalar<int64_t, Kind::kInt, &Scalar::to_int> {};
template <> struct Boxing<double> : BoxedAsScalar<double, Kind::kFloat, &Scalar::to_double> {};
template <> struct Boxing<bool> : BoxedAsScalar<bool, Kind::kBool, &Scalar::to_bool> {};
// clang-format on

template <class Result, class Held, Kind kKind>
struct BoxedOrEmpty {
  static constexpr Type kType{kKind, true};
  static Result unbox(Value& value) {
    Held* held = std::get_if<Held>(&value);
    return held != nullptr ? Result(std::move(*held)) : Result();
  }
};
// clang-format off
template <> struct Boxing<OptionalTensor> : BoxedOrEmpty<OptionalTensor, Tensor, Kind::kTensor> {};
template <> struct Boxing<GeneratorRef> : BoxedOrEmpty<GeneratorRef, GeneratorRef, Kind::kGenerator> {};
// clang-format on

template <>
struct Boxing<Arg> {
  static constexpr Type kType{Kind::kTensorOrScalar};
  static Arg unbox(Value& value) {
    Tensor* tensor = std::get_if<Tensor>(&value);
    return tensor != nullptr ? Arg(std::move(*tensor)) : Arg(*std::get_if<Scalar>(&value));
  }
};

template <class T>
struct Boxing<std::optional<T>> {
  static constexpr Type kType{Boxing<T>::kType.kind, true};
  static std::optional<T> unbox(Value& value) {
    if (value.index() == 0) return std::nullopt;
    return Boxing<T>::unbox(value);
  }
};

// Out of line, so that the code for each row stays small.
OpDef make_def(const char* signature, Forms forms, std::initializer_list<Type> parameters,
               Type result, Value (*invoke)(void (*)(), Value*), void (*function)(),
               const char* doc);

template <class Result, class... Parameters>
Value invoke_boxed(void (*erased)(), [[maybe_unused]] Value* values) {
  const auto function = reinterpret_cast<Result (*)(Parameters...)>(erased);
  return [&]<size_t... kIndex>(std::index_sequence<kIndex...>)->Value {
    const auto call = [&] {
      return function(Boxing<std::decay_t<Parameters>>::unbox(values[kIndex])...);
    };
    if constexpr (std::is_void_v<Result>) {
      call();
      return {};
    } else if constexpr (std::is_arithmetic_v<Result>) {
      return Scalar(call());
    } else {
      return call();
    }
  }
  (std::index_sequence_for<Parameters...>{});
}

template <class Result, class... Parameters>
OpDef def(const char* signature, Forms forms, Result (*function)(Parameters...), const char* doc) {
  return make_def(signature, forms, {Boxing<std::decay_t<Parameters>>::kType...},
                  Boxing<Result>::kType, &invoke_boxed<Result, Parameters...>,
                  reinterpret_cast<void (*)()>(function), doc);
}

// For a lambda that captures nothing.
template <class Lambda>
requires std::is_class_v<Lambda> OpDef def(const char* signature, Forms forms, Lambda lambda,
                                           const char* doc) {
  return def(signature, forms, +lambda, doc);
}

}  // namespace oneflow::ops
