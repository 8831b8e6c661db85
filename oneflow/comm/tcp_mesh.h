#pragma once

#include <vector>

#include "oneflow/comm/connection.h"
#include "oneflow/comm/mesh.h"

namespace oneflow::comm {

// The most that the key and the payload of one post() may add up to.
inline constexpr size_t kMaxPostBytes = size_t{256} << 20;

// A mesh over established connections, one for each rank; that of `rank` itself is empty. To a
// forked child, every peer has died.
std::shared_ptr<Mesh> make_tcp_mesh(int rank, std::vector<Connection> connections,
                                    std::string local_address);

}  // namespace oneflow::comm
