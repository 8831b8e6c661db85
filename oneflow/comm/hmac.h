#pragma once

#include <string>

namespace oneflow::comm {

// The 32 bytes of HMAC-SHA-256.
std::string hmac_sha256(const std::string& key, const std::string& message);

}  // namespace oneflow::comm
