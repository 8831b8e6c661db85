#pragma once

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <iosfwd>

namespace oneflow {

inline constexpr int kMaxDims = 12;

// A shape, its strides or a list of axes. The capacity is fixed so that instructions stay plain
// data; growing past it is an error for the user.
class Dims {
 public:
  Dims() = default;
  Dims(std::initializer_list<int64_t> values) : Dims(values.begin(), values.end()) {}
  Dims(const int64_t* first, const int64_t* last) {
    for (; first != last; ++first) push_back(*first);
  }
  static Dims filled(int count, int64_t value) {
    Dims dims;
    for (int i = 0; i < count; ++i) dims.push_back(value);
    return dims;
  }

  int size() const { return size_; }
  bool empty() const { return size_ == 0; }
  int64_t& operator[](int i) { return values_[i]; }
  int64_t operator[](int i) const { return values_[i]; }
  int64_t& back() { return values_[size_ - 1]; }
  int64_t back() const { return values_[size_ - 1]; }
  int64_t* begin() { return values_; }
  int64_t* end() { return values_ + size_; }
  const int64_t* begin() const { return values_; }
  const int64_t* end() const { return values_ + size_; }

  void push_back(int64_t value) {
    if (size_ == kMaxDims) fail_too_many();
    values_[size_++] = value;
  }
  void pop_back() { --size_; }
  void insert(int at, int64_t value) {
    push_back(value);
    std::rotate(begin() + at, end() - 1, end());
  }
  void erase(int at) {
    std::rotate(begin() + at, begin() + at + 1, end());
    --size_;
  }
  void append(const Dims& more) {
    for (int64_t value : more) push_back(value);
  }
  Dims slice(int first, int last) const { return {begin() + first, begin() + last}; }

  int64_t product() const {
    int64_t result = 1;
    for (int64_t value : *this) result *= value;
    return result;
  }
  bool operator==(const Dims& other) const {
    if (size_ != other.size_) return false;
    for (int i = 0; i < size_; ++i) {
      if (values_[i] != other.values_[i]) return false;
    }
    return true;
  }

 private:
  [[noreturn]] static void fail_too_many();

  int64_t values_[kMaxDims]{};
  int size_ = 0;
};

std::ostream& operator<<(std::ostream& out, const Dims& dims);

}  // namespace oneflow
