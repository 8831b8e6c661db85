#include "oneflow/graph/plan_file.h"

#include <google/protobuf/io/coded_stream.h>

#include "oneflow/common/error.h"
#include "oneflow/graph/validation.h"

namespace oneflow::graph {
namespace {

using google::protobuf::io::CodedInputStream;

constexpr std::string_view kMagic = "OFPLAN\r\n";
constexpr size_t kHeaderBytes = kMagic.size() + sizeof(uint32_t);
constexpr const char* kDamaged = "the plan is damaged or cut short";
// Of protobuf's wire types, the only ones that a plan has.
constexpr uint32_t kVarint = 0;
constexpr uint32_t kDelimited = 2;

// Calls visit(field number, bytes) for each field of a message that is not a number.
template <class Visitor>
void for_each_field(std::string_view message, Visitor visit) {
  CodedInputStream in(reinterpret_cast<const uint8_t*>(message.data()),
                      static_cast<int>(message.size()));
  while (static_cast<size_t>(in.CurrentPosition()) < message.size()) {
    const uint32_t tag = in.ReadTag();
    uint64_t value = 0;
    OF_CHECK_AS(
        kValue,
        tag != 0 && (tag % 8 == kVarint || tag % 8 == kDelimited) && in.ReadVarint64(&value),
        kDamaged);
    if (tag % 8 == kVarint) continue;
    const auto start = static_cast<size_t>(in.CurrentPosition());
    OF_CHECK_AS(kValue, value <= message.size() - start, kDamaged);
    visit(static_cast<int>(tag / 8), message.substr(start, value));
    in.Skip(static_cast<int>(value));
  }
}

// Two bytes of a file can become a hundred in memory, so the parts are counted before any is made.
void check_limits(std::string_view file) {
  OF_CHECK_AS(kValue, file.size() <= kMaxPlanBytes, "a plan's file has at most ",
              format_bytes(kMaxPlanBytes));
  size_t parts = 0;
  const auto count = [&] {
    ++parts;
    OF_CHECK_AS(kValue, parts <= kMaxPlanParts, "a plan's file has at most ", kMaxPlanParts,
                " storages, calls, steps and operands");
  };
  for_each_field(file.substr(kHeaderBytes), [&](int field, std::string_view part) {
    if (field != wire::Plan::kNameFieldNumber) count();
    if (field != wire::Plan::kStepsFieldNumber) return;
    for_each_field(part, [&](int step_field, std::string_view /*bytes*/) {
      if (step_field == wire::Step::kOperandsFieldNumber) count();
    });
  });
}

}  // namespace

std::string serialize(const wire::Plan& plan) {
  std::string file(kMagic);
  for (int shift = 0; shift < 32; shift += 8) file += static_cast<char>(kPlanVersion >> shift);
  OF_CHECK_AS(kValue, plan.AppendToString(&file), "the plan is too large to be saved");
  check_limits(file);
  return file;
}

wire::Plan parse(std::string_view file) {
  OF_CHECK_AS(kValue, file.size() >= kHeaderBytes && file.starts_with(kMagic),
              "this is not a plan of an nn.Graph");
  uint32_t version = 0;
  CodedInputStream::ReadLittleEndian32FromArray(
      reinterpret_cast<const uint8_t*>(file.data() + kMagic.size()), &version);
  OF_CHECK_AS(kValue, version == kPlanVersion, "the plan has version ", version,
              " of the format, but this oneflow reads version ", kPlanVersion);
  check_limits(file);
  file.remove_prefix(kHeaderBytes);
  wire::Plan plan;
  OF_CHECK_AS(kValue, plan.ParseFromArray(file.data(), static_cast<int>(file.size())), kDamaged);
  validate(plan);
  // A file that stops between two steps is still a message.
  OF_CHECK_AS(kValue, !plan.steps().empty() && plan.steps().rbegin()->kind() == wire::Step::END,
              kDamaged);
  return plan;
}

}  // namespace oneflow::graph
