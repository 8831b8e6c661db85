#pragma once

// How a logical tensor relates to the pieces that ranks hold, along each axis of a mesh.

#include <array>
#include <cstdint>
#include <iosfwd>

namespace oneflow {

inline constexpr int kMaxMeshAxes = 4;

struct Sbp {
  enum class Kind : uint8_t { kBroadcast, kSplit, kPartialSum };

  static constexpr Sbp split(int dim) { return {Kind::kSplit, static_cast<int8_t>(dim)}; }

  bool is_broadcast() const { return kind == Kind::kBroadcast; }
  bool is_split() const { return kind == Kind::kSplit; }
  bool is_partial() const { return kind == Kind::kPartialSum; }
  bool operator==(const Sbp&) const = default;

  Kind kind = Kind::kBroadcast;
  int8_t dim = -1;  // of the tensor, if it is split
};

inline constexpr Sbp kBroadcast{};
inline constexpr Sbp kPartialSum{Sbp::Kind::kPartialSum};

// One Sbp for each axis of a mesh.
class NdSbp {
 public:
  NdSbp() = default;
  explicit NdSbp(int axes, Sbp each = kBroadcast) : size_(axes) {
    for (Sbp& sbp : *this) sbp = each;
  }

  int size() const { return size_; }
  Sbp& operator[](int axis) { return items_[axis]; }
  Sbp operator[](int axis) const { return items_[axis]; }
  Sbp* begin() { return items_.data(); }
  Sbp* end() { return begin() + size_; }
  const Sbp* begin() const { return items_.data(); }
  const Sbp* end() const { return begin() + size_; }
  bool operator==(const NdSbp&) const = default;

  bool contains(Sbp wanted) const;
  // With `unwanted` turned into broadcast.
  NdSbp without(Sbp unwanted) const;

 private:
  std::array<Sbp, kMaxMeshAxes> items_{};
  int size_ = 0;
};

// As Python spells them.
std::ostream& operator<<(std::ostream& out, Sbp sbp);
std::ostream& operator<<(std::ostream& out, const NdSbp& sbp);

}  // namespace oneflow
