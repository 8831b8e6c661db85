#include "oneflow/api/python/signature.h"

#include <span>

#include "oneflow/ops/copy.h"
#include "oneflow/ops/window.h"
#include "oneflow/parallel/conversion.h"

namespace oneflow::python {
namespace {

using ops::Kind;
using ops::Value;
using Items = std::span<PyObject* const>;

std::vector<std::string> split(std::string_view text, std::string_view separator) {
  std::vector<std::string> parts;
  while (!text.empty()) {
    const size_t end = std::min(text.find(separator), text.size());
    parts.emplace_back(text.substr(0, end));
    text.remove_prefix(std::min(end + separator.size(), text.size()));
  }
  return parts;
}

py::object parse_literal(const std::string& text) {
  if (text == "None") return py::none();
  if (text == "True" || text == "False") return py::bool_(text == "True");
  if (text.front() == '\'') return py::str(text.substr(1, text.size() - 2));
  if (text.find_first_of(".e") != std::string::npos) return py::float_(py::str(text));
  return py::int_(py::str(text));
}

// A number, or a tensor that holds one and needs no gradient.
std::optional<Scalar> scalar_from(py::handle object) {
  if (!is_tensor(object)) return as_number(object);
  const Tensor& tensor = tensor_of(object);
  return tensor.numel() == 1 && !tensor.requires_grad()
             ? std::optional(ops::item(parallel::logical_value(tensor)))
             : std::nullopt;
}

std::optional<Items> items_of(PyObject* object) {
  if (!PyTuple_Check(object) && !PyList_Check(object)) return std::nullopt;
  return Items(PySequence_Fast_ITEMS(object), PySequence_Fast_GET_SIZE(object));
}

template <class List>
bool convert_integers(Items items, bool none_keeps, Value& value) {
  // Reading a tensor lets other threads run, which could change a list.
  std::vector<py::object> held;
  std::vector<PyObject*> copied;
  if (std::any_of(items.begin(), items.end(), [](PyObject* item) { return !PyLong_Check(item); })) {
    for (PyObject* item : items)
      held.push_back(py::reinterpret_borrow<py::object>(copied.emplace_back(item)));
    items = copied;
  }
  List& list = value.emplace<List>();
  for (PyObject* item : items) {
    const std::optional<Scalar> number =
        none_keeps && item == Py_None ? Scalar(ops::kKeepSize) : scalar_from(item);
    if (!number || number->dtype() != DType::kInt64) return false;
    list.push_back(number->to_int());
  }
  return true;
}

bool convert_items(const Parameter& parameter, Items items, Value& value) {
  if (parameter.type.kind == Kind::kIntList)
    return convert_integers<ops::IntList>(items, false, value);
  if (parameter.type.kind == Kind::kDims)
    return convert_integers<Dims>(items, parameter.name == "output_size", value);
  if (!std::all_of(items.begin(), items.end(), [](PyObject* item) { return is_tensor(item); }))
    return false;
  TensorList& tensors = value.emplace<TensorList>();
  tensors.reserve(items.size());
  for (PyObject* item : items) tensors.push_back(tensor_of(item));
  return true;
}

template <class T>
bool assign(const std::optional<T>& converted, Value& value) {
  if (converted) value = *converted;
  return converted.has_value();
}

bool convert(const Parameter& parameter, PyObject* object, bool sole, Value& value) {
  if (object == Py_None && parameter.type.optional) {
    value = std::monostate();
    return true;
  }
  switch (parameter.type.kind) {
    case Kind::kTensor:
    case Kind::kTensorOrScalar:
      if (!is_tensor(object))
        return parameter.type.kind == Kind::kTensorOrScalar && assign(as_number(object), value);
      value = tensor_of(object);
      return true;
    case Kind::kScalar:
    case Kind::kFloat:
      return assign(scalar_from(object), value);
    case Kind::kInt:
      return assign(scalar_from(object), value) && !std::get<Scalar>(value).is_floating();
    case Kind::kBool:
      return assign(as_number(object), value) &&
             (sole ? !std::get<Scalar>(value).is_floating()
                   : std::get<Scalar>(value).dtype() == DType::kBool);
    case Kind::kDims:
    case Kind::kIntList:
    case Kind::kTensorList:
      if (const std::optional<Items> items = items_of(object))
        return convert_items(parameter, *items, value);
      return (parameter.type.kind == Kind::kDims || parameter.variadic) &&
             convert_items(parameter, {&object, 1}, value);
    case Kind::kString:
      if (PyUnicode_Check(object)) value = py::handle(object).cast<std::string>();
      return PyUnicode_Check(object);
    case Kind::kDType:
      return assign(as_dtype(object), value);
    case Kind::kDevice:
      return assign(as_device(object), value);
    case Kind::kMemoryFormat:
      return assign(as_memory_format(object), value);
    case Kind::kGenerator:
      return value.emplace<GeneratorRef>(as_generator(object)) != nullptr;
    default:
      return false;
  }
}

// NumPy's names for some parameters.
std::string_view canonical_name(std::string_view name) {
  if (name == "axis") return "dim";
  if (name == "keepdims") return "keepdim";
  return name;
}

template <class... Parts>
bool refuse(std::string* why, const Parts&... parts) {
  if (why != nullptr) *why = concat(parts...);
  return false;
}

PyTypeObject* values_and_indices_type() {
  static PyStructSequence_Field fields[] = {{"values", nullptr}, {"indices", nullptr}, {}};
  static PyStructSequence_Desc description{"oneflow.return_types.values_indices", nullptr, fields,
                                           2};
  static PyTypeObject* type = PyStructSequence_NewType(&description);
  return type;
}

}  // namespace

Signature::Signature(const ops::OpDef& def) : def_(&def) {
  names_ = split(std::string_view(def.signature).substr(0, def.signature.find('(')), "|");
  bool keyword_only = false;
  for (std::string entry : split(text().substr(1, text().size() - 2), ", ")) {
    if (entry == "*") {
      keyword_only = true;
      continue;
    }
    OF_ASSERT(parameters_.size() < std::min(def.parameters.size(), kMaxParameters));
    Parameter parameter;
    parameter.type = def.parameters[parameters_.size()];
    parameter.keyword_only = keyword_only;
    parameter.variadic = entry.front() == '*';
    if (parameter.variadic) entry.erase(0, 1);
    const size_t equals = entry.find('=');
    parameter.name = entry.substr(0, equals);
    parameter.key = checked(PyUnicode_InternFromString(parameter.name.c_str())).release();
    if (equals != std::string::npos) {
      parameter.default_text = entry.substr(equals + 1);
      OF_ASSERT(convert(parameter, parse_literal(parameter.default_text).ptr(), false,
                        parameter.default_value));
    }
    positional_count_ += keyword_only ? 0 : 1;
    keyword_only = keyword_only || parameter.variadic;
    parameters_.push_back(std::move(parameter));
  }
  OF_ASSERT(parameters_.size() == def.parameters.size());
}

std::string_view Signature::text() const {
  return std::string_view(def_->signature).substr(def_->signature.find('('));
}

bool Signature::place_keyword(PyObject* key, PyObject* value, Given& given,
                              BoundArguments& bound) const {
  auto found = std::find_if(parameters_.begin(), parameters_.end(),
                            [&](const Parameter& entry) { return entry.key.ptr() == key; });
  if (found == parameters_.end()) {
    const auto name = py::handle(key).cast<std::string_view>();
    found = std::find_if(parameters_.begin(), parameters_.end(), [&](const Parameter& entry) {
      return entry.name == name || entry.name == canonical_name(name);
    });
    if (found == parameters_.end()) {
      const bool factory = (def_->forms & ops::kFactory) != 0;
      if (name == "out" && (def_->forms & ops::kFunction) != 0)
        return (bound.out = value) != nullptr;
      if (name == "requires_grad" && factory) return (bound.requires_grad = value) != nullptr;
      if (name == "pin_memory" && factory) return (bound.pin_memory = value) != nullptr;
      if (name == "placement" && factory) return (bound.placement = value) != nullptr;
      if (name == "sbp" && factory) return (bound.sbp = value) != nullptr;
      return name == "layout" && factory &&
             (value == Py_None || std::string_view(Py_TYPE(value)->tp_name) == "layout");
    }
  }
  return std::exchange(given[found - parameters_.begin()], value) == nullptr;
}

bool Signature::bind(const FastCall& call, bool sole, BoundArguments& bound,
                     std::string* why) const {
  const bool spread = call.positional > positional_count_;
  if (spread && !parameters_[positional_count_ - 1].variadic) {
    return refuse(why, "takes ", positional_count_, " positional arguments but ", call.positional,
                  " were given");
  }
  Given given{};
  std::copy_n(call.args, std::min(call.positional, positional_count_), given.begin());
  for (Py_ssize_t i = 0; call.keywords != nullptr && i < PyTuple_GET_SIZE(call.keywords); ++i) {
    PyObject* key = PyTuple_GET_ITEM(call.keywords, i);
    if (!place_keyword(key, call.args[call.positional + i], given, bound)) {
      return why != nullptr && refuse(why, "got an unexpected or repeated argument '",
                                      py::handle(key).cast<std::string>(), "'");
    }
  }
  for (size_t i = 0; i < parameters_.size(); ++i) {
    const Parameter& parameter = parameters_[i];
    if (given[i] == nullptr) {
      if (parameter.default_text.empty())
        return refuse(why, "is missing the argument '", parameter.name, "'");
      bound.values[i] = parameter.default_value;
      continue;
    }
    const bool fits =
        spread && parameter.variadic
            ? convert_items(parameter, {call.args + i, call.positional - i}, bound.values[i])
            : convert(parameter, given[i], sole, bound.values[i]);
    if (!fits) {
      return why != nullptr &&
             refuse(why, "needs '", parameter.name, "' to be ", annotation(parameter.type, false),
                    ", but got ", Py_TYPE(given[i])->tp_name,
                    items_of(given[i]) || spread ? " with other items" : "");
    }
  }
  return true;
}

std::string annotation(ops::Type type, bool is_result) {
  // For each Kind: as a parameter, and as a result where that differs.
  constexpr std::pair<const char*, const char*> kNames[] = {
      {"None", nullptr},
      {"Tensor", nullptr},
      {"Tensor | Number", nullptr},
      {"Number", "Any"},
      {"int", nullptr},
      {"float", nullptr},
      {"bool", nullptr},
      {"int | Sequence[int]", "Size"},
      {"Sequence[int]", "tuple[int, ...]"},
      {"str", nullptr},
      {"Sequence[Tensor]", "tuple[Tensor, ...]"},
      {"dtype", nullptr},
      {"device | str | int", "device"},
      {"memory_format", nullptr},
      {"Generator", nullptr},
      {"ValuesAndIndices", nullptr},
      {"Any", nullptr},
  };
  const auto& [parameter, result] = kNames[static_cast<size_t>(type.kind)];
  return concat(is_result && result != nullptr ? result : parameter,
                type.optional ? " | None" : "");
}

py::object to_python(Value&& value) {
  if (const auto* tensor = std::get_if<Tensor>(&value)) return wrap(*tensor);
  if (const auto* scalar = std::get_if<Scalar>(&value)) return wrap(*scalar);
  if (const auto* shape = std::get_if<Dims>(&value)) return wrap_size(*shape);
  if (const auto* tensors = std::get_if<TensorList>(&value)) return wrap_all(*tensors);
  if (const auto* dtype = std::get_if<DType>(&value)) return wrap(*dtype);
  if (const auto* integers = std::get_if<ops::IntList>(&value)) {
    py::tuple tuple(integers->size());
    for (size_t i = 0; i < integers->size(); ++i) tuple[i] = (*integers)[i];
    return tuple;
  }
  if (const auto* pair = std::get_if<ops::ValuesAndIndices>(&value)) {
    py::object result = checked(PyStructSequence_New(values_and_indices_type()));
    PyStructSequence_SetItem(result.ptr(), 0, wrap(pair->values).release().ptr());
    PyStructSequence_SetItem(result.ptr(), 1, wrap(pair->indices).release().ptr());
    return result;
  }
  OF_ASSERT(value.index() == 0);
  return py::none();
}

}  // namespace oneflow::python
