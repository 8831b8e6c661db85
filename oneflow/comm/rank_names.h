#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

#include "oneflow/common/error.h"

namespace oneflow::comm {

// For example "rank 3" or "ranks 1, 2". Those after the first `most` are only counted.
inline std::string name_ranks(const std::vector<int>& ranks, size_t most = SIZE_MAX) {
  std::string text = ranks.size() == 1 ? "rank " : "ranks ";
  for (size_t i = 0; i < std::min(ranks.size(), most); ++i)
    text += concat(i == 0 ? "" : ", ", ranks[i]);
  return ranks.size() > most ? concat(text, " and ", ranks.size() - most, " more") : text;
}

}  // namespace oneflow::comm
