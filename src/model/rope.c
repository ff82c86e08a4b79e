#include "model/rope.h"

#include <math.h>

#include "base/alloc.h"
#include "base/fmath.h"

static const fr_key FACTOR = {"rope.scaling.factor", "factor"};
static const fr_key ORIGINAL_CONTEXT = {"rope.scaling.original_context_length",
                                        "original_max_position_embeddings"};

static double clamp_to_unit(double x)
{
    return FR_MIN(1, FR_MAX(0, x));
}

/* Slows a pair by `factor`, but for the share of its speed that it keeps. */
static void slow_down(fr_rope_table *table, size_t pair, double factor, double kept)
{
    const double speed = kept + (1 - kept) / factor;
    table->frequencies[pair] = (float)(table->frequencies[pair] * speed);
    table->scaling.divisors[pair] = (float)(1 / speed);
}

static void scale_linear(fr_rope_table *table, double factor)
{
    for (size_t i = 0; i < table->rope.pairs; i++) slow_down(table, i, factor, 0);
    table->scaling.type = factor != 1 ? "linear" : NULL;
    table->scaling.factor = factor;
}

/* Pairs that turn often within the original context keep their speed. */
static void scale_llama3(fr_settings *s, fr_rope_table *table)
{
    const double factor = fr_setting_number(s, FACTOR, 0);
    const double original = fr_setting_number(s, ORIGINAL_CONTEXT, 0);
    const double few = fr_setting_number(s, (fr_key){NULL, "low_freq_factor"}, 1);
    const double many = fr_setting_number(s, (fr_key){NULL, "high_freq_factor"}, 4);
    for (size_t i = 0; i < table->rope.pairs; i++) {
        const double turns = original * table->frequencies[i] / (2 * FR_PI);
        slow_down(table, i, factor,
                  turns > many   ? 1
                  : turns <= few ? 0
                                 : (turns - few) / (many - few));
    }
    table->scaling.needs_divisors = true;
}

/* The same idea, with a ramp that is linear in the pair's index, and longer vectors. */
static void scale_yarn(fr_settings *s, const fr_shape *shape, fr_rope_table *table)
{
    const double original = fr_setting_number(s, ORIGINAL_CONTEXT, (double)shape->trained_context);
    const double factor = fr_setting_number(s, FACTOR, (double)shape->trained_context / original);
    const double many =
        fr_setting_number(s, (fr_key){"rope.scaling.yarn_beta_fast", "beta_fast"}, 32);
    const double few =
        fr_setting_number(s, (fr_key){"rope.scaling.yarn_beta_slow", "beta_slow"}, 1);
    const double pairs = (double)table->rope.pairs;
    double low = pairs * fr_log(original / (many * 2 * FR_PI)) / fr_log(table->base);
    double high = pairs * fr_log(original / (few * 2 * FR_PI)) / fr_log(table->base);
    const bool whole_pairs = fr_json_bool(fr_setting(s, (fr_key){NULL, "truncate"}), true);
    if (whole_pairs) {
        low = floor(low);
        high = ceil(high);
    }
    low = FR_MAX(low, 0);
    high = FR_MIN(high, 2 * pairs - 1);
    for (size_t i = 0; i < table->rope.pairs; i++) {
        slow_down(table, i, factor,
                  1 - clamp_to_unit(((double)i - low) / FR_MAX(high - low, 0.001)));
    }

    const double growth = factor > 1 ? 0.1 * fr_log(factor) : 0;
    const double above = fr_json_number(fr_setting(s, (fr_key){NULL, "mscale"}), 0);
    const double below = fr_json_number(fr_setting(s, (fr_key){NULL, "mscale_all_dim"}), 0);
    const double magnitude =
        above > 0 && below > 0 ? (1 + above * growth) / (1 + below * growth) : 1 + growth;
    table->rope.magnitude = (float)fr_setting_number(
        s, (fr_key){"rope.scaling.yarn_attn_factor", "attention_factor"}, magnitude);

    /* llama.cpp takes only the factor and the original context from a Llama model's keys. */
    if (whole_pairs && many == 32 && few == 1 && table->rope.magnitude == (float)(1 + growth)) {
        table->scaling.type = "yarn";
        table->scaling.factor = factor;
        table->scaling.original_context = (uint32_t)FR_MIN(original, UINT32_MAX);
    } else {
        table->scaling.needs_divisors = true;
    }
}

static void divide_by_tensor(fr_settings *s, const fr_tensor *tensor, fr_rope_table *table)
{
    float *divisors = table->scaling.divisors;
    table->scaling.needs_divisors = true;
    if (tensor->type->type != FR_TYPE_F32 || tensor->bytes != table->rope.pairs * sizeof(float)) {
        fr_settings_fail(s, FR_ERR_MALFORMED, "tensor %s should hold %zu f32 values", tensor->name,
                         table->rope.pairs);
    }
    if (s->status == FR_OK)
        s->status = fr_file_read(tensor->file, tensor->offset, divisors, tensor->bytes, s->error);
    for (size_t i = 0; s->status == FR_OK && i < table->rope.pairs; i++)
        table->frequencies[i] /= divisors[i];
}

static void apply_scaling(fr_settings *s, const fr_shape *shape, fr_rope_table *table)
{
    const fr_json *kind = fr_setting(s, (fr_key){"rope.scaling.type", "rope_type"});
    if (!kind) kind = fr_setting(s, (fr_key){NULL, "type"});
    if (kind && kind->kind != FR_JSON_STRING)
        fr_settings_fail(s, FR_ERR_MALFORMED, "the type of RoPE scaling is not a string");
    const char *name = fr_json_string(kind, "linear");
    if (strcmp(name, "linear") == 0) {
        const double old_spelling = fr_setting_number(s, (fr_key){"rope.scale_linear", NULL}, 1);
        const bool required = kind && s->checkpoint->format != FR_FORMAT_GGUF;
        scale_linear(table, fr_setting_number(s, FACTOR, required ? 0 : old_spelling));
    } else if (strcmp(name, "llama3") == 0) {
        scale_llama3(s, table);
    } else if (strcmp(name, "yarn") == 0) {
        scale_yarn(s, shape, table);
    } else if (strcmp(name, "default") != 0 && strcmp(name, "none") != 0) {
        fr_settings_fail(s, FR_ERR_UNSUPPORTED,
                         "RoPE scaling '%s' is not supported, only linear, llama3 and yarn", name);
    }
    table->rope.magnitude *=
        (float)fr_setting_number(s, (fr_key){"rope.scaling.attn_factor", NULL}, 1);
    if (s->checkpoint->format != FR_FORMAT_GGUF) return;
    table->scaling.needs_divisors = false; /* its keys say the rest */
    const fr_tensor *divisors = fr_checkpoint_find(s->checkpoint, FR_ROPE_DIVISORS);
    if (divisors) divide_by_tensor(s, divisors, table);
}

void fr_rope_read(fr_settings *s, const fr_shape *shape, bool adjacent, fr_rope_table *table)
{
    static const char *const GROUPS[] = {"rope_scaling", "rope_parameters"};
    for (size_t i = 0; i < FR_COUNT_OF(GROUPS); i++) {
        const fr_json *group = fr_setting(s, (fr_key){NULL, GROUPS[i]});
        if (group && group->kind != FR_JSON_OBJECT)
            fr_settings_fail(s, FR_ERR_MALFORMED, "the setting %s is not an object", GROUPS[i]);
    }
    const size_t turned = fr_setting_count(s, (fr_key){"rope.dimension_count", NULL},
                                           shape->head_size, shape->head_size);
    const double base = fr_setting_number(s, (fr_key){"rope.freq_base", "rope_theta"}, 10000);
    if (turned % 2 != 0)
        fr_settings_fail(s, FR_ERR_MALFORMED, "RoPE cannot pair up %zu dimensions", turned);
    if (base <= 1)
        fr_settings_fail(s, FR_ERR_MALFORMED, "the RoPE base is %g, expected more than 1", base);
    if (s->status != FR_OK) return;

    table->rope = (fr_rope){turned / 2, table->frequencies, 1, adjacent};
    table->base = base;
    for (size_t i = 0; i < table->rope.pairs; i++) {
        table->frequencies[i] =
            (float)fr_exp(-fr_log(base) * (double)i / (double)table->rope.pairs);
    }
    apply_scaling(s, shape, table);
    for (size_t i = 0; i < table->rope.pairs; i++) {
        if (table->frequencies[i] >= 0 && table->frequencies[i] <= 1) continue;
        fr_settings_fail(s, FR_ERR_MALFORMED,
                         "RoPE scaling gives pair %zu the frequency %g, expected 0 to 1", i,
                         table->frequencies[i]);
    }
}
