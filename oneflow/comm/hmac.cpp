#include "oneflow/comm/hmac.h"

#include <openssl/hmac.h>
#include <openssl/sha.h>

#include "oneflow/common/error.h"

namespace oneflow::comm {

std::string hmac_sha256(const std::string& key, const std::string& message) {
  std::string digest(SHA256_DIGEST_LENGTH, '\0');
  OF_CHECK(HMAC(EVP_sha256(), key.data(), static_cast<int>(key.size()),
                reinterpret_cast<const unsigned char*>(message.data()), message.size(),
                reinterpret_cast<unsigned char*>(digest.data()), nullptr) != nullptr,
           "OpenSSL cannot compute an HMAC-SHA-256");
  return digest;
}

}  // namespace oneflow::comm
