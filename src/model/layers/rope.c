#include "model/layers/rope.h"

#include <math.h>
#include <string.h>

#include "base/alloc.h"
#include "base/fmath.h"

static const fr_config_key FACTOR = {"rope.scaling.factor", "factor"};
static const fr_config_key ORIGINAL_CONTEXT = {"rope.scaling.original_context_length",
                                               "original_max_position_embeddings"};
static const fr_config_key WINDOW_BASE = {"rope.freq_base_swa", "rope_local_base_freq"};
static const fr_config_key SECTIONS = {"rope.dimension_sections", "mrope_section"};

static const float STILL = 1e30F;
static const float FASTEST = 2; /* radians a position; LongRoPE may speed a pair up a little */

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

/* Pairs that rotate often within the original context keep their speed. */
static void scale_llama3(fr_config *s, fr_rope_table *table)
{
    const double factor = fr_config_number(s, FACTOR, 0);
    const double original = fr_config_number(s, ORIGINAL_CONTEXT, 0);
    const double few = fr_config_number(s, (fr_config_key){NULL, "low_freq_factor"}, 1);
    const double many = fr_config_number(s, (fr_config_key){NULL, "high_freq_factor"}, 4);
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
static void scale_yarn(fr_config *s, const fr_shape *shape, fr_rope_table *table)
{
    const double original = fr_config_number(s, ORIGINAL_CONTEXT, (double)shape->trained_context);
    const double factor = fr_config_number(s, FACTOR, (double)shape->trained_context / original);
    const double many =
        fr_config_number(s, (fr_config_key){"rope.scaling.yarn_beta_fast", "beta_fast"}, 32);
    const double few =
        fr_config_number(s, (fr_config_key){"rope.scaling.yarn_beta_slow", "beta_slow"}, 1);
    const double pairs = (double)table->rope.pairs;
    double low = pairs * fr_log(original / (many * 2 * FR_PI)) / fr_log(table->base);
    double high = pairs * fr_log(original / (few * 2 * FR_PI)) / fr_log(table->base);
    const bool whole_pairs = fr_config_flag(
        s, (fr_config_key){"rope.scaling.yarn_truncate", "truncate"}, !shape->rope.fractional_ramp);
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
    const double above =
        fr_json_number(fr_config_value(s, (fr_config_key){NULL, "mscale"}), shape->rope.mscale);
    const double below = fr_json_number(fr_config_value(s, (fr_config_key){NULL, "mscale_all_dim"}),
                                        shape->rope.mscale_all_dim);
    const double magnitude =
        above > 0 && below > 0 ? (1 + above * growth) / (1 + below * growth) : 1 + growth;
    table->rope.magnitude =
        (float)fr_config_number(s, (fr_config_key){NULL, "attention_factor"}, magnitude);

    /* llama.cpp takes only the factor and the original context from a Llama model's keys. */
    if (whole_pairs && many == 32 && few == 1 && table->rope.magnitude == (float)(1 + growth)) {
        table->scaling.type = "yarn";
        table->scaling.factor = factor;
        table->scaling.original_context = (uint32_t)FR_MIN(original, UINT32_MAX);
    } else {
        table->scaling.needs_divisors = true;
    }
}

/* Gemma 4 marks the pairs that do not rotate with a huge divisor. */
static void divide(fr_rope_table *table)
{
    table->scaling.needs_divisors = true;
    for (size_t i = 0; i < table->rope.pairs; i++) {
        const float divisor = table->scaling.divisors[i];
        table->frequencies[i] = divisor >= STILL ? 0 : table->frequencies[i] / divisor;
    }
}

static void divide_by_tensor(fr_config *s, const fr_tensor *tensor, fr_rope_table *table)
{
    if (tensor->type->type != FR_TYPE_F32 || tensor->bytes != table->rope.pairs * sizeof(float)) {
        fr_config_fail(s, FR_ERR_MALFORMED, "tensor %s should hold %zu f32 values", tensor->name,
                       table->rope.pairs);
    }
    if (s->status != FR_OK || s->checkpoint->is_start) return;
    s->status = fr_file_read(tensor->file, tensor->offset, table->scaling.divisors, tensor->bytes,
                             s->error);
    divide(table);
}

/* Only the first pairs rotate, at the speeds that they would have among all. */
static void scale_proportional(fr_config *s, fr_rope_table *table)
{
    const double share = fr_config_number(s, (fr_config_key){NULL, "partial_rotary_factor"}, 1);
    const float factor = (float)fr_config_number(s, FACTOR, 1);
    for (size_t i = 0; i < table->rope.pairs; i++)
        table->scaling.divisors[i] =
            (double)(i + 1) <= share * (double)table->rope.pairs ? factor : STILL;
    divide(table);
}

/* transformers changes factors as a text grows, so that its results depend on how the text was cut
 * into passes. Here the caller chooses, and the short ones hold only within the original context.
 */
static void limit_text(fr_config *s, bool long_set, fr_rope_table *table)
{
    const size_t original = fr_config_count(s, ORIGINAL_CONTEXT, 0, FR_MAX_CONTEXT);
    table->longest_text = long_set ? 0 : original;
}

static void scale_longrope(fr_config *s, const fr_shape *shape, bool long_set, fr_rope_table *table)
{
    static const char *const NAMES[] = {"short_factor", "long_factor"};
    fr_rope_scaling *scaling = &table->scaling;
    for (size_t set = 0; set < FR_COUNT_OF(NAMES); set++) {
        const fr_json *list = fr_config_value(s, (fr_config_key){NULL, NAMES[set]});
        if (!fr_json_is(list, FR_JSON_ARRAY) || list->count != table->rope.pairs) {
            fr_config_fail(s, FR_ERR_MALFORMED, "the setting %s should list %zu numbers",
                           NAMES[set], table->rope.pairs);
            return;
        }
        for (size_t i = 0; i < list->count; i++)
            scaling->sets[set][i] = (float)fr_json_number(&list->items[i], 0);
    }
    memcpy(scaling->divisors, scaling->sets[long_set], sizeof scaling->divisors);
    divide(table);
    scaling->has_two_sets = true;
    limit_text(s, long_set, table);

    const double original = FR_MAX(2, fr_config_number(s, ORIGINAL_CONTEXT, 0));
    scaling->original_context = (uint32_t)FR_MIN(original, UINT32_MAX);
    const double factor = fr_config_number(s, FACTOR, (double)shape->trained_context / original);
    const double magnitude = factor > 1 ? sqrt(1 + fr_log(factor) / fr_log(original)) : 1;
    table->rope.magnitude =
        (float)fr_config_number(s, (fr_config_key){NULL, "attention_factor"}, magnitude);
}

static const fr_tensor *find_divisors(fr_config *s, bool long_set, fr_rope_table *table)
{
    const fr_tensor *long_factors = fr_checkpoint_find(s->checkpoint, FR_ROPE_LONG_DIVISORS);
    if (!long_factors) return fr_checkpoint_find(s->checkpoint, FR_ROPE_DIVISORS);
    limit_text(s, long_set, table);
    if (long_set) return long_factors;
    const fr_tensor *short_factors = fr_checkpoint_find(s->checkpoint, FR_ROPE_SHORT_DIVISORS);
    if (!short_factors)
        fr_config_fail(s, FR_ERR_MALFORMED, "tensor %s is missing", FR_ROPE_SHORT_DIVISORS);
    return short_factors;
}

static void apply_scaling(fr_config *s, const fr_shape *shape, bool long_set, fr_rope_table *table)
{
    const fr_json *kind = fr_config_value(s, (fr_config_key){"rope.scaling.type", "rope_type"});
    if (!kind) kind = fr_config_value(s, (fr_config_key){NULL, "type"});
    if (kind && kind->kind != FR_JSON_STRING)
        fr_config_fail(s, FR_ERR_MALFORMED, "the type of RoPE scaling is not a string");
    const char *name = fr_json_string(kind, "linear");
    /* Early Phi-3 folders call it "su" or "yarn". */
    if (strcmp(name, "longrope") == 0 || fr_config_value(s, (fr_config_key){NULL, "long_factor"})) {
        if (!fr_is_gguf(s)) scale_longrope(s, shape, long_set, table);
    } else if (strcmp(name, "linear") == 0) {
        const double old_spelling =
            fr_config_number(s, (fr_config_key){"rope.scale_linear", NULL}, 1);
        const bool required = kind && !fr_is_gguf(s);
        scale_linear(table, fr_config_number(s, FACTOR, required ? 0 : old_spelling));
    } else if (strcmp(name, "llama3") == 0) {
        scale_llama3(s, table);
    } else if (strcmp(name, "yarn") == 0) {
        scale_yarn(s, shape, table);
    } else if (strcmp(name, "proportional") == 0) {
        scale_proportional(s, table);
    } else if (strcmp(name, "default") != 0 && strcmp(name, "none") != 0 &&
               !(shape->rope.axis_order && strcmp(name, "mrope") == 0)) {
        fr_config_fail(s, FR_ERR_UNSUPPORTED,
                       "RoPE scaling '%s' is not supported, only linear, llama3, yarn, longrope "
                       "and proportional",
                       name);
    }
    table->rope.magnitude *=
        (float)fr_config_number(s, (fr_config_key){"rope.scaling.attn_factor", NULL}, 1);
    if (!fr_is_gguf(s)) return;
    table->scaling.needs_divisors = false; /* its keys say the rest */
    const fr_tensor *divisors = find_divisors(s, long_set, table);
    if (divisors) divide_by_tensor(s, divisors, table);
}

/* The size of the heads that one of the two tables rotates. */
static size_t head_size_for(fr_config *s, const fr_shape *shape, bool in_windows)
{
    size_t size = 0;
    for (const fr_layer_shape *layer = shape->layer; layer < shape->layer + shape->layers;
         layer++) {
        if (shape->rope.own_in_windows && layer->windowed != in_windows) continue;
        if (size && layer->head_size != size) {
            fr_config_fail(s, FR_ERR_UNSUPPORTED, "heads of sizes %zu and %zu cannot share RoPE",
                           size, layer->head_size);
        }
        size = layer->head_size;
    }
    return size ? size : shape->layer[0].head_size;
}

static bool start_table(fr_config *s, const fr_shape *shape, bool in_windows, double base,
                        fr_rope_table *table)
{
    const fr_config_key key = {in_windows ? "rope.dimension_count_swa" : "rope.dimension_count",
                               NULL};
    const size_t size = head_size_for(s, shape, in_windows);
    const size_t dims = fr_config_count(s, key, shape->rope.dims ? shape->rope.dims : size, size);
    if (dims % 2 != 0)
        fr_config_fail(s, FR_ERR_MALFORMED, "RoPE cannot pair up %zu dimensions", dims);
    if (base <= 1)
        fr_config_fail(s, FR_ERR_MALFORMED, "the RoPE base is %g, expected more than 1", base);
    if (s->status != FR_OK) return false;

    table->rope = (fr_rope){dims / 2, table->frequencies, 1, .adjacent = shape->rope.adjacent};
    table->base = base;
    for (size_t i = 0; i < table->rope.pairs; i++) {
        table->frequencies[i] =
            (float)fr_exp(-fr_log(base) * (double)i / (double)table->rope.pairs);
    }
    return true;
}

/* GGUF lists a fourth axis, which has no pairs. */
static void read_sections(fr_config *s, size_t sections[FR_ROPE_AXES])
{
    const fr_json *list = fr_config_value(s, SECTIONS);
    if (!list) return;
    bool valid = fr_json_is(list, FR_JSON_ARRAY) && list->count >= FR_ROPE_AXES;
    for (size_t i = 0; valid && i < list->count; i++) {
        int64_t pairs = 0;
        valid = fr_json_integer(&list->items[i], &pairs) && pairs >= 0 &&
                pairs <= (i < FR_ROPE_AXES ? FR_MAX_HEAD_SIZE / 2 : 0);
        if (valid && i < FR_ROPE_AXES) sections[i] = (size_t)pairs;
    }
    if (valid) return;
    fr_config_fail(s, FR_ERR_MALFORMED,
                   "the setting %s should list the pairs of time, height and width",
                   fr_config_name_of(s, SECTIONS).text);
}

static void assign_axes(fr_config *s, const fr_shape *shape, fr_rope_table *table)
{
    size_t *sections = memcpy(table->sections, shape->rope.sections, sizeof table->sections);
    read_sections(s, sections);
    const size_t before_width = sections[FR_TIME_AXIS] + sections[FR_HEIGHT_AXIS];
    const bool in_runs = shape->rope.axis_order == FR_AXES_IN_RUNS;
    if (in_runs && before_width + sections[FR_WIDTH_AXIS] != table->rope.pairs) {
        fr_config_fail(s, FR_ERR_MALFORMED, "the setting %s should add up to RoPE's %zu pairs",
                       fr_config_name_of(s, SECTIONS).text, table->rope.pairs);
    }
    for (size_t i = 0; i < table->rope.pairs; i++) {
        const size_t turn = i % FR_ROPE_AXES;
        if (in_runs) {
            table->axes[i] = (uint8_t)((i >= sections[FR_TIME_AXIS]) + (i >= before_width));
        } else { /* time takes the turns that the others have no more use for */
            table->axes[i] = (uint8_t)(i / FR_ROPE_AXES < sections[turn] ? turn : FR_TIME_AXIS);
        }
    }
    table->rope.axes = table->axes;
}

static void read_table(fr_config *s, const fr_shape *shape, bool in_windows, bool long_set,
                       fr_rope_table *table)
{
    const double base = fr_config_number(s, (fr_config_key){"rope.freq_base", "rope_theta"},
                                         shape->rope.base != 0 ? shape->rope.base : 10000);
    if (!start_table(s, shape, in_windows, base, table)) return;
    apply_scaling(s, shape, long_set, table);
    if (shape->rope.axis_order) assign_axes(s, shape, table);
    for (size_t i = 0; i < table->rope.pairs; i++) {
        if (table->frequencies[i] >= 0 && table->frequencies[i] <= FASTEST) continue;
        fr_config_fail(s, FR_ERR_MALFORMED,
                       "RoPE scaling gives pair %zu the frequency %g, expected 0 to %g", i,
                       table->frequencies[i], FASTEST);
    }
}

static const fr_json *window_group(const fr_config *s)
{
    return fr_json_get(fr_config_value(s, (fr_config_key){NULL, "rope_parameters"}),
                       "sliding_attention");
}

/* For families whose layers all share one table. */
static void check_window_base(fr_config *s, const fr_shape *shape, double base)
{
    const double stated = fr_config_number(s, WINDOW_BASE, base);
    const double own = fr_json_number(fr_json_get(window_group(s), "rope_theta"), stated);
    if (!shape->window || own == base) return;
    fr_config_fail(s, FR_ERR_UNSUPPORTED,
                   "the setting %s gives windowed layers a RoPE base of their own, which is not "
                   "supported in a %s model",
                   own == stated ? fr_config_name_of(s, WINDOW_BASE).text : "sliding_attention",
                   s->architecture);
}

/* A newer config.json gives the windowed layers a group of settings. Otherwise they have a base,
 * and no scaling. */
static void read_window_table(fr_config *s, const fr_shape *shape, bool long_set,
                              fr_rope_table *table)
{
    const double base = fr_config_number(s, WINDOW_BASE, 10000);
    const fr_json *group = window_group(s);
    if (!group) {
        start_table(s, shape, true, base, table);
        return;
    }
    fr_config own = *s;
    memset(own.scopes, 0, sizeof own.scopes);
    own.scopes[FR_SCOPE_ROPE] = group;
    read_table(&own, shape, true, long_set, table);
    s->status = own.status;
}

void fr_rope_read(fr_config *config, const fr_shape *shape, bool long_set, fr_rope_table tables[2])
{
    static const char *const GROUPS[] = {"rope_scaling", "rope_parameters"};
    for (size_t i = 0; i < FR_COUNT_OF(GROUPS); i++) {
        const fr_json *group = fr_config_value(config, (fr_config_key){NULL, GROUPS[i]});
        if (group && group->kind != FR_JSON_OBJECT)
            fr_config_fail(config, FR_ERR_MALFORMED, "the setting %s is not an object", GROUPS[i]);
    }
    read_table(config, shape, false, long_set, &tables[0]);
    if (shape->rope.own_in_windows) {
        read_window_table(config, shape, long_set, &tables[1]);
    } else if (config->status == FR_OK) {
        check_window_base(config, shape, tables[0].base);
    }
}
