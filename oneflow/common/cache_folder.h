#pragma once

#include <filesystem>

namespace oneflow {

// $ONEFLOW_CACHE_DIR, $XDG_CACHE_HOME/oneflow or ~/.cache/oneflow. Empty if none of them is set.
std::filesystem::path cache_folder();

}  // namespace oneflow
