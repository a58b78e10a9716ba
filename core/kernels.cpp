#include "kernels.h"

#include <atomic>
#include <stdexcept>

namespace stoker {
namespace {

std::vector<const Kernels*> fastest_first() {
  if (const Kernels* avx2 = avx2_kernels()) return {avx2, &portable_kernels()};
  if (const Kernels* neon = neon_kernels()) return {neon, &portable_kernels()};
  return {&portable_kernels()};
}

std::atomic<const Kernels*> in_use{fastest_first().front()};

}  // namespace

const Kernels& kernels() { return *in_use.load(std::memory_order_relaxed); }

std::vector<std::string> available_kernels() {
  std::vector<std::string> names;
  for (const Kernels* table : fastest_first()) names.emplace_back(table->name);
  return names;
}

void use_kernels(const std::string& name) {
  for (const Kernels* table : fastest_first()) {
    if (name == table->name) return in_use.store(table);
  }
  throw std::invalid_argument("this processor has no '" + name + "' kernels");
}

}  // namespace stoker
