// Recording, running and reading plans. nn.Graph is built on these.

#include "oneflow/api/python/graph.h"

#include <pybind11/stl.h>

#include "oneflow/api/python/lists.h"
#include "oneflow/api/python/objects.h"
#include "oneflow/graph/plan_file.h"
#include "oneflow/graph/program.h"
#include "oneflow/graph/recorder.h"

namespace oneflow::python {
namespace {

using graph::Program;
using graph::Recorder;
using graph::Update;
using graph::wire::Plan;

struct Survivors {
  std::vector<std::weak_ptr<vm::Storage>> storages;
};

py::object text(const std::string& bytes) {
  return checked(PyUnicode_DecodeUTF8(bytes.data(), bytes.size(), "replace"));
}

template <class Numbers>
py::tuple tuple_of(const Numbers& numbers) {
  return list_of(numbers, [](int64_t number) { return number; });
}

py::tuple describe(const Plan& plan) {
  const auto storage = [](const graph::wire::Storage& item) {
    return py::make_tuple(static_cast<int>(item.kind()), text(item.name()), text(item.device()),
                          item.size());
  };
  const auto call = [](const graph::wire::Call& item) {
    return py::make_tuple(text(item.op()), text(item.module()));
  };
  const auto operand = [](const graph::wire::Operand& item) {
    return py::make_tuple(item.storage(), dtype_name(static_cast<DType>(item.dtype())),
                          item.access(), tuple_of(item.shape()));
  };
  const auto step = [&](const graph::wire::Step& item) {
    return py::make_tuple(static_cast<int>(item.kind()), text(item.text()), item.call(),
                          item.section(), list_of(item.operands(), operand), text(item.channel()),
                          tuple_of(item.ranks()), item.elements());
  };
  return py::make_tuple(text(plan.name()), plan.rank(), list_of(plan.storages(), storage),
                        list_of(plan.calls(), call), list_of(plan.steps(), step));
}

py::tuple run(Program& program, const TensorList& inputs,
              const std::vector<const Update*>& updates) {
  const Program::Results results = into_python([&] { return program.run(inputs, updates); });
  return py::make_tuple(wrap_all(results.outputs), list_of(results.left, wrap_all));
}

void bind_recorder(py::module_& module) {
  py::class_<Survivors>(module, "Survivors").def("__len__", [](const Survivors& survivors) {
    return survivors.storages.size();
  });
  py::class_<Recorder>(module, "Recorder")
      .def(py::init())
      .def("start", &Recorder::start)
      .def("stop", &Recorder::stop)
      .def("abandon", &Recorder::abandon)
      .def("add_input", &Recorder::add_input)
      .def("add_state", &Recorder::add_state)
      .def("add_output", &Recorder::add_output)
      .def("add_note", &Recorder::add_note)
      .def("add_update",
           [](Recorder& recorder, const char* optimizer, const TensorList& parameters,
              const TensorList& grads, py::handle overflowed) {
             const vm::OpScope scope("Optimizer.step");
             recorder.add_update(optimizer, parameters, grads, tensor_or_none(overflowed));
           })
      .def("set_section", &Recorder::set_section)
      .def("set_module", &Recorder::set_module)
      .def("begin_recipe", &Recorder::begin_recipe)
      .def("end_recipe", &Recorder::end_recipe)
      .def("forget_recipes", &Recorder::forget_recipes)
      .def("survivors", [](const Recorder& recorder) { return Survivors{recorder.survivors()}; })
      .def("finish",
           [](Recorder& recorder, const std::vector<int>& order, const std::string& name,
              int rank) { return std::make_unique<Program>(recorder.finish(order), name, rank); });
  module.def("_is_recording", [] { return current_tracer() != nullptr; });
}

}  // namespace

void bind_graph(py::module_& module) {
  bind_recorder(module);
  py::class_<Plan, std::shared_ptr<Plan>>(module, "Plan")
      .def("describe", describe)
      .def("serialize", [](const Plan& plan) { return py::bytes(graph::serialize(plan)); });
  module.def("_parse_plan",
             [](std::string_view file) { return std::make_shared<Plan>(graph::parse(file)); });
  module.attr("_max_plan_bytes") = graph::kMaxPlanBytes;

  const py::class_<Update> update(module, "Update");
  module.def("_sgd_update", [](const TensorList& buffers, double learning_rate, double momentum,
                               double dampening, double weight_decay, bool nesterov, bool maximize,
                               double earlier_steps, py::handle skipped) {
    return Update{Update::Sgd{buffers, learning_rate, momentum, dampening, weight_decay, nesterov,
                              maximize, earlier_steps},
                  tensor_or_none(skipped)};
  });
  module.def("_adam_update", [](const std::array<TensorList, 4>& state, double learning_rate,
                                double beta1, double beta2, double epsilon, double weight_decay,
                                bool decoupled, bool maximize, py::handle skipped) {
    return Update{Update::Adam{state[0], state[1], state[2], state[3], learning_rate, beta1, beta2,
                               epsilon, weight_decay, decoupled, maximize},
                  tensor_or_none(skipped)};
  });
  module.def("_spread_alike", graph::spread_alike);
  py::class_<Program>(module, "Program")
      .def("plan", &Program::plan)
      .def("is_current", &Program::is_current)
      .def("uses_any",
           [](const Program& program, const Survivors& survivors) {
             return program.uses_any(survivors.storages);
           })
      .def("run", run);
}

}  // namespace oneflow::python
