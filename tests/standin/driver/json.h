// The records that the tests read: JSON objects, built a field at a time.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace standin {

inline std::string hex(const void* data, size_t size) {
  std::string digits;
  for (unsigned char byte : std::string_view(static_cast<const char*>(data), size)) {
    digits += "0123456789abcdef"[byte >> 4];
    digits += "0123456789abcdef"[byte & 15];
  }
  return digits;
}

class Json {
 public:
  Json& number(const std::string& key, uint64_t value) { return raw(key, std::to_string(value)); }
  // Values are symbols, hexadecimal digits and the stand-in's own messages: none needs escaping.
  Json& text(const std::string& key, const std::string& value) {
    return raw(key, '"' + value + '"');
  }
  Json& object(const std::string& key, const Json& value) { return raw(key, value.str()); }

  template <class Numbers>
  Json& numbers(const std::string& key, const Numbers& values) {
    std::string list;
    for (auto value : values) list += (list.empty() ? "" : ",") + std::to_string(value);
    return raw(key, '[' + list + ']');
  }

  std::string str() const { return '{' + fields_ + '}'; }

 private:
  Json& raw(const std::string& key, const std::string& value) {
    fields_ += (fields_.empty() ? "\"" : ",\"") + key + "\":" + value;
    return *this;
  }

  std::string fields_;
};

}  // namespace standin
