#pragma once

// Matches a Python call against one row of the op table.

#include <array>
#include <string>
#include <vector>

#include "oneflow/api/python/objects.h"
#include "oneflow/ops/registry.h"

namespace oneflow::python {

inline constexpr size_t kMaxParameters = 15;

// The arguments of CPython's fast call protocol.
struct FastCall {
  PyObject* const* args;
  size_t positional;
  PyObject* keywords;  // the names of the values after the positional ones, or null
};

struct BoundArguments {
  std::array<ops::Value, kMaxParameters> values;
  // The keywords that the binding handles itself; null if they were not given.
  PyObject* out = nullptr;
  PyObject* requires_grad = nullptr;
  PyObject* pin_memory = nullptr;
  PyObject* placement = nullptr;
  PyObject* sbp = nullptr;
};

struct Parameter {
  std::string name;
  py::handle key;  // the interned name
  ops::Type type;
  std::string default_text;  // empty if it is required
  ops::Value default_value;
  bool keyword_only = false;
  bool variadic = false;
};

class Signature {
 public:
  explicit Signature(const ops::OpDef& def);

  // False if the call does not fit, and then `why`, if given, says how. `sole` is whether the op
  // has no other signature, in which case any integer may stand for a bool.
  bool bind(const FastCall& call, bool sole, BoundArguments& bound, std::string* why) const;

  const ops::OpDef& def() const { return *def_; }
  const std::vector<std::string>& names() const { return names_; }
  const std::vector<Parameter>& parameters() const { return parameters_; }
  // For example "(input, dim=None)".
  std::string_view text() const;

 private:
  using Given = std::array<PyObject*, kMaxParameters>;
  bool place_keyword(PyObject* key, PyObject* value, Given& given, BoundArguments& bound) const;

  const ops::OpDef* def_;
  std::vector<std::string> names_;
  std::vector<Parameter> parameters_;
  size_t positional_count_ = 0;
};

// The type as a stub spells it.
std::string annotation(ops::Type type, bool is_result);

py::object to_python(ops::Value&& value);

}  // namespace oneflow::python
