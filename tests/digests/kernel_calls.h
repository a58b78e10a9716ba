// A call of each kernel on random input, for comparing its bytes and for counting its instructions.
#pragma once

#include <functional>
#include <vector>

#include "driver.h"
#include "output.h"

namespace stoker::digests {

// Runs one of the kernels in use, and little else. Gives the bytes that it wrote.
using KernelCall = std::function<Image()>;

struct KernelCase {
  std::string name;
  // Makes the input for about `size` of output.
  std::function<KernelCall(Size size, Rng&, Scratch&)> prepare;
};

std::vector<KernelCase> kernel_cases();

// Quantisation steps from 1 to `largest`.
jpeg::BlockPair random_steps(int largest, Rng& rng);

// ToTensor, and Normalize with the usual constants.
Output imagenet_output();

}  // namespace stoker::digests
