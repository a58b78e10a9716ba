// Asks the processor itself, because __builtin_cpu_supports needs a library that clang-cl omits.
#include "platform.h"

#ifdef __x86_64__

#include <cpuid.h>

bool stoker::platform::has_avx2_and_fma() {
  constexpr unsigned kNeeded = bit_OSXSAVE | bit_AVX | bit_FMA;
  constexpr unsigned kXmmAndYmm = 0b110;
  unsigned eax, ebx, ecx, edx;
  if (!__get_cpuid(1, &eax, &ebx, &ecx, &edx) || (ecx & kNeeded) != kNeeded) return false;
  // Which registers the system saves when it switches threads.
  __asm__ volatile("xgetbv" : "=a"(eax), "=d"(edx) : "c"(0));
  if ((eax & kXmmAndYmm) != kXmmAndYmm) return false;
  return __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) && (ebx & bit_AVX2);
}

#else

bool stoker::platform::has_avx2_and_fma() { return false; }

#endif
