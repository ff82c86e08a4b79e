/* Decides whether a model's experts stream, and how large their cache is. */
#include <inttypes.h>
#include <stdio.h>

#include "base/alloc.h"
#include "experts/cache.h"
#include "experts/policies/policy.h"

static fr_status check_options(const fr_model_options *options, bool on_device, fr_error *error)
{
    if (options->map_experts && options->expert_cache_bytes)
        return fr_fail(error, FR_ERR_ARGUMENT, "experts are either mapped or cached, not both");
    if (options->look_ahead && options->no_look_ahead)
        return fr_fail(error, FR_ERR_ARGUMENT, "look-ahead is either on or off, not both");
    const float share = options->expert_cpu_share;
    if (on_device && !(share >= 0 && share <= 1)) {
        return fr_fail(error, FR_ERR_ARGUMENT, "the CPU's share of experts is from 0 to 1, not %g",
                       (double)share);
    }
    fr_policy *policy = NULL;
    FR_TRY(
        fr_policy_create(options->expert_cache_policy, (fr_policy_shape){1, 1, 1}, &policy, error));
    fr_policy_free(policy);
    return FR_OK;
}

/* 0 if the experts are better all resident. */
static uint64_t cache_size(const fr_model_options *options, fr_weights_size whole, uint64_t room,
                           uint64_t spared, uint64_t least)
{
    const uint64_t asked = options->expert_cache_bytes;
    const bool fits = whole.bytes <= room;
    if (options->map_experts || !whole.cacheable || (fits && (!asked || asked >= whole.cacheable)))
        return 0;
    if (asked) return FR_MIN(asked, FR_MAX(least, 2 * whole.cacheable));
    const uint64_t taken = whole.bytes - whole.cacheable + spared;
    const uint64_t size = FR_MAX(least, room > taken ? room - taken : 0);
    return size < whole.cacheable ? size : 0;
}

fr_status fr_plan_with_experts(fr_weights *weights, const fr_model_options *options, uint64_t room,
                               uint64_t spared, fr_weights_size *size, fr_error *error)
{
    const bool on_device = fr_weights_device(weights) != NULL;
    FR_TRY(check_options(options, on_device, error));
    fr_streaming streaming = {.look_ahead = options->no_look_ahead ? FR_LOOK_AHEAD_NEVER
                                            : options->look_ahead  ? FR_LOOK_AHEAD_ALWAYS
                                                                   : FR_LOOK_AHEAD_MEASURED,
                              .map = options->map_experts,
                              .host_share = on_device ? options->expert_cpu_share : 0};
    fr_weights_set_streaming(weights, &streaming);
    if (fr_weights_mixtures(weights)) {
        const uint64_t least = fr_expert_cache_least_bytes(weights);
        if (options->map_experts && on_device)
            return fr_fail(error, FR_ERR_ARGUMENT, "a GPU cannot use mapped experts");
        if (streaming.host_share > 0 && fr_weights_mixtures(weights)->rules.weighs_inputs) {
            return fr_fail(error, FR_ERR_UNSUPPORTED,
                           "`expert_cpu_share` is not supported where a router weighs its "
                           "experts' inputs, as in Llama 4");
        }
        fr_weights_size whole = fr_weights_plan(weights, UINT64_MAX);
        if (on_device) whole.bytes = whole.device;
        streaming.cache_bytes = cache_size(options, whole, room, spared, least);
        if (streaming.cache_bytes && streaming.cache_bytes < least) {
            return fr_fail(error, FR_ERR_LIMIT,
                           "an expert cache of %" PRIu64 " MiB is too small for one pass of this "
                           "model: the minimum is %" PRIu64 " MiB",
                           streaming.cache_bytes >> 20, FR_DIV_UP(least, 1 << 20));
        }
        streaming.least_bytes = options->expert_cache_bytes ? streaming.cache_bytes
                                                            : FR_MIN(least, streaming.cache_bytes);
        const char *policy = options->expert_cache_policy;
        snprintf(streaming.policy, sizeof streaming.policy, "%s", policy ? policy : "auto");
        fr_weights_set_streaming(weights, &streaming);
    }
    *size = fr_weights_plan(weights, room);
    return FR_OK;
}
