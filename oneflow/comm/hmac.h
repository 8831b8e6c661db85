#pragma once

#include <string>
#include <string_view>

namespace oneflow::comm {

// The 32 bytes of HMAC-SHA-256 (RFC 2104, FIPS 180-4). The handshake needs nothing else from a
// cryptography library, and one would be a large part of the wheel.
std::string hmac_sha256(std::string_view key, std::string_view message);

}  // namespace oneflow::comm
