#include "oneflow/device/host_program.h"

namespace oneflow {
namespace {

HostProgram default_program;
HostProgram* current_program = &default_program;

}  // namespace

HostProgram& host_program() { return *current_program; }

void set_host_program(HostProgram& program) { current_program = &program; }

}  // namespace oneflow
