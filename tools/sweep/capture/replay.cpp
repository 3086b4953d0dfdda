#include "sweep/capture/replay.hpp"

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <map>

#include "core/error.hpp"
#include "sweep/base/arrays.hpp"
#include "sweep/capture/capture.hpp"

namespace haloconv::sweep {
namespace {

std::string from_hex(const std::string& hex) {
  std::string bytes;
  for (std::size_t at = 0; at + 1 < hex.size(); at += 2) {
    unsigned byte = 0;
    if (std::from_chars(&hex[at], &hex[at + 2], byte, 16).ptr != &hex[at + 2]) core::refuse("the capture is damaged");
    bytes += static_cast<char>(byte);
  }
  return bytes;
}

std::int64_t size_of_file(const std::string& path) {
  std::error_code error;
  const auto bytes = static_cast<std::int64_t>(std::filesystem::file_size(path, error));
  if (error) core::refuse("cannot read {}: {}", path, error.message());
  return bytes;
}

class Builder {
 public:
  Builder(const Value& captured, const Kernel& kernel) : recorded_(captured["buffers"].items()), kernel_(kernel) {
    replay.launch = {evaluate_dim(captured.at("grid"), {}), evaluate_dim(captured.at("block"), {}),
                     captured.at("shared_bytes").integer()};
    if (!is_legal_block(replay.launch.block)) core::refuse("the capture is damaged");
    for (const Value& argument : captured.at("arguments").items()) {
      const std::size_t holder = replay.launch.arguments.size();
      replay.launch.arguments.push_back(with_pointers({from_hex(argument.at("bytes").text())}, argument, holder));
    }
    for (std::size_t holder = replay.launch.arguments.size(); holder < kernel.holders.size(); ++holder)
      add_symbol(holder);
  }

  Replay replay;

 private:
  std::size_t buffer_at(std::size_t index, const std::string& name, Scalar scalar) {
    if (index >= recorded_.size()) core::refuse("the capture is damaged");
    const auto [place, is_new] = places_.try_emplace(index, replay.buffers.size());
    if (is_new) {
      Buffer& buffer = replay.buffers.emplace_back(Buffer{name, scalar, 0, 0, Fill::repeat});
      buffer.pattern.file = recorded_[index].at("before").text();
      buffer.bytes = size_of_file(buffer.pattern.file);
      if (const Value& after = recorded_[index]["after"]; !after.is_null()) {
        buffer.expected.file = after.text();
        if (size_of_file(after.text()) != buffer.bytes) core::refuse("{} is cut short", after.text());
      }
    }
    // An allocation that holds several kinds is compared byte for byte.
    Buffer& buffer = replay.buffers[place->second];
    if (buffer.scalar != scalar || scalar == Scalar::unknown) buffer.scalar = Scalar::u8;
    return place->second;
  }

  Bytes with_pointers(Bytes bytes, const Value& record, std::size_t holder) {
    for (const Input& input : kernel_.inputs) {
      if (input.holder != holder || !input.is_pointer()) continue;
      if (input.offset + input.bytes > std::ssize(bytes.data)) core::refuse("the capture is damaged");
      const std::vector<Value>& pointers = record["pointers"].items();
      const auto found = std::ranges::find_if(pointers, [&](const Value& pointer) {
        return pointer.items().size() == 3 && pointer.items()[0] == input.offset;
      });
      if (found != pointers.end()) {
        bytes.pointers.push_back({input.offset, buffer_at(found->items()[1].integer(), input.name, input.scalar),
                                  found->items()[2].integer()});
      } else if (decode(Scalar::u64, &bytes.data[input.offset]) != 0) {
        core::refuse("in the captured launch, {} points to memory that CUDA did not allocate", input.name);
      }
    }
    return bytes;
  }

  void add_symbol(std::size_t index) {
    const Holder& holder = kernel_.holders[index];
    const auto found = std::ranges::find_if(recorded_, [&](const Value& buffer) {
      return !buffer["symbol"].is_null() &&
             ("::" + source_name_of(buffer["symbol"].text())).ends_with("::" + holder.symbol);
    });
    // The program's compiler has dropped a variable that nothing uses.
    if (found == recorded_.end()) return;
    const std::size_t place = buffer_at(found - recorded_.begin(), holder.symbol, holder.scalar);
    replay.buffers[place].symbol = holder.symbol;
    if ((*found)["pointers"].items().empty()) return;
    Bytes pattern = with_pointers({read_array(found->at("before").text(), Scalar::u8)}, *found, index);
    replay.buffers[place].pattern = std::move(pattern);
    replay.buffers[place].expected = {};
  }

  const std::vector<Value>& recorded_;
  const Kernel& kernel_;
  std::map<std::size_t, std::size_t> places_;
};

}  // namespace

bool fits(const Value& captured, const Kernel& kernel) {
  const std::vector<Value>& arguments = captured["arguments"].items();
  if (std::ranges::count(kernel.holders, "", &Holder::symbol) != std::ssize(arguments)) return false;
  return std::equal(arguments.begin(), arguments.end(), kernel.holders.begin(),
                    [](const Value& argument, const Holder& holder) {
                      return std::ssize(argument.at("bytes").text()) == 2 * holder.bytes;
                    });
}

Replay replay_of(const Value& captured, const Kernel& kernel) {
  if (!captured["problem"].is_null()) core::refuse("its launch could not be captured: {}", captured["problem"].text());
  if (!kernel.unsupplied.empty()) core::refuse("{}", kernel.unsupplied);
  if (!fits(captured, kernel)) core::refuse("the captured {} takes other arguments", captured["instance"].text());
  return Builder(captured, kernel).replay;
}

}  // namespace haloconv::sweep
