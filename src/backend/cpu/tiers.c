/* Picks the kernels at run time, so that one binary suits every processor. */
#include "backend/cpu/cpu.h"

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#elif defined(__aarch64__) && defined(__APPLE__)
#include "base/system.h"
#endif

typedef struct tier {
    const char *name;
    const char *needs;
    const fr_kernels *kernels; /* NULL where this processor cannot run it */
} tier;

#if defined(__x86_64__)
/* A virtual machine can hide F16C alone, and not every compiler's built-in knows its name. */
static bool has_avx2_tier(void)
{
    unsigned eax, ebx, ecx, edx;
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
           __get_cpuid(1, &eax, &ebx, &ecx, &edx) && (ecx & bit_F16C);
}

static bool has_avx_vnni(void)
{
    unsigned eax, ebx, ecx, edx;
    return __get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx) && (eax & 1 << 4);
}
#endif

fr_status fr_kernels_find(const char *name, const fr_kernels **kernels, fr_error *error)
{
    enum { AVX512, AVXVNNI, AVX2, I8MM, NEON }; /* the fastest first */
    tier tiers[] = {
        [AVX512] = {"avx512", "AVX-512 with VNNI", NULL},
        [AVXVNNI] = {"avxvnni", "AVX-VNNI", NULL},
        [AVX2] = {"avx2", "AVX2 with FMA and F16C", NULL},
        [I8MM] = {"i8mm", "ARM64 with the 8-bit matrix multiplication extension", NULL},
        [NEON] = {"neon", "ARM64 with the dot product extension", NULL},
        {"portable", "", &fr_kernels_portable},
    };
#if defined(__x86_64__)
    if (has_avx2_tier()) tiers[AVX2].kernels = &fr_kernels_avx2;
    if (tiers[AVX2].kernels && has_avx_vnni()) tiers[AVXVNNI].kernels = &fr_kernels_avxvnni;
    if (tiers[AVX2].kernels && __builtin_cpu_supports("avx512bw") &&
        __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl") &&
        __builtin_cpu_supports("avx512vnni")) {
        tiers[AVX512].kernels = &fr_kernels_avx512;
    }
#elif defined(__aarch64__) && defined(__linux__)
    if (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) tiers[NEON].kernels = &fr_kernels_neon;
    if (tiers[NEON].kernels && (getauxval(AT_HWCAP2) & HWCAP2_I8MM))
        tiers[I8MM].kernels = &fr_kernels_i8mm;
#elif defined(__aarch64__) && defined(__APPLE__)
    tiers[NEON].kernels = &fr_kernels_neon; /* every Mac has the dot product */
    if (fr_sysctl_number("hw.optional.arm.FEAT_I8MM")) tiers[I8MM].kernels = &fr_kernels_i8mm;
#elif defined(__ARM_FEATURE_DOTPROD)
    tiers[NEON].kernels = &fr_kernels_neon;
#endif

    for (size_t i = 0; i < FR_COUNT_OF(tiers); i++) {
        *kernels = tiers[i].kernels;
        if (name ? strcmp(name, tiers[i].name) != 0 : !*kernels) continue;
        if (*kernels) return FR_OK;
        return fr_fail(error, FR_ERR_UNSUPPORTED,
                       "CPU tier %s needs %s, which this processor lacks", name, tiers[i].needs);
    }
    *kernels = NULL;
    return fr_fail(error, FR_ERR_ARGUMENT,
                   "unknown CPU tier '%s': expected portable, avx2, avxvnni, avx512, neon or i8mm",
                   name);
}
