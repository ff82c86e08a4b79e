/* The built-in samplers, and the chain that a list of their names or letters gives. */
#include <assert.h>
#include <math.h>
#include <string.h>

#include "base/alloc.h"
#include "forerun_tools.h"
#include "sample/noise.h"
#include "sample/stage.h"
#include "tokenizer/tokenizer.h"

/* ---- Moving single tokens' logits: bias, bans and the repeat penalties ---- */

fr_history fr_history_window(fr_history history, int32_t last_n)
{
    if (last_n < 0 || (size_t)last_n >= history.count) return history;
    return (fr_history){history.tokens + history.count - last_n, (size_t)last_n};
}

static bool bias_is_on(const fr_request_options *o)
{
    return o->logit_bias_count > 0;
}

static void bias(const fr_draw *draw)
{
    fr_candidates *c = draw->candidates;
    fr_candidates_begin_edit(c);
    for (size_t i = 0; i < draw->chain->bias_count; i++) {
        const fr_logit_bias *b = &draw->chain->biases[i];
        fr_candidates_set(c, b->token, fr_candidates_get(c, b->token) + b->bias);
    }
    fr_candidates_end_edit(c);
}

static const fr_stage BIAS = {bias_is_on, bias, .pointwise = true};

static bool ignore_eos_is_on(const fr_request_options *o)
{
    return o->ignore_eos;
}

static void ban(fr_candidates *c, const fr_token *tokens, size_t count)
{
    if (count == 0) return;
    fr_candidates_begin_edit(c);
    for (size_t i = 0; i < count; i++) {
        if ((size_t)tokens[i] < c->vocabulary) fr_candidates_set(c, tokens[i], -INFINITY);
    }
    fr_candidates_end_edit(c);
}

static void ignore_eos(const fr_draw *draw)
{
    size_t count = 0;
    const fr_token *ends = fr_tokenizer_end_tokens(draw->chain->tokenizer, &count);
    ban(draw->candidates, ends, count);
}

const fr_stage fr_stage_ignore_eos = {ignore_eos_is_on, ignore_eos, .pointwise = true};

static void suppress(const fr_draw *draw)
{
    size_t count = 0;
    const fr_token *tokens = fr_tokenizer_suppressed(draw->chain->tokenizer, false, &count);
    ban(draw->candidates, tokens, count);
    if (draw->chain->position > 0) return;
    tokens = fr_tokenizer_suppressed(draw->chain->tokenizer, true, &count);
    ban(draw->candidates, tokens, count);
}

static const fr_stage SUPPRESS = {NULL, suppress, .pointwise = true};

static bool bans_any(const fr_tokenizer *tokenizer)
{
    size_t always = 0;
    size_t first = 0;
    if (!tokenizer) return false;
    fr_tokenizer_suppressed(tokenizer, false, &always);
    fr_tokenizer_suppressed(tokenizer, true, &first);
    return always + first > 0;
}

static bool penalties_are_on(const fr_request_options *o)
{
    return o->repeat_last_n != 0 &&
           (o->repeat_penalty != 1 || o->presence_penalty != 0 || o->frequency_penalty != 0);
}

static void penalties(const fr_draw *draw)
{
    const fr_request_options *o = draw->options;
    fr_candidates *c = draw->candidates;
    const fr_history window = fr_history_window(draw->history, o->repeat_last_n);
    for (size_t i = 0; i < window.count; i++) c->counts[window.tokens[i]]++;
    fr_candidates_begin_edit(c);
    for (size_t i = 0; i < window.count; i++) {
        const fr_token token = window.tokens[i];
        if (c->counts[token] == 0) continue;
        const float logit = fr_candidates_get(c, token);
        const float scaled = logit > 0 ? logit / o->repeat_penalty : logit * o->repeat_penalty;
        const float cost = (float)c->counts[token] * o->frequency_penalty + o->presence_penalty;
        fr_candidates_set(c, token, scaled - cost);
        c->counts[token] = 0;
    }
    fr_candidates_end_edit(c);
}

static const fr_stage PENALTIES = {penalties_are_on, penalties, .pointwise = true};

/* ---- Looking only at the distribution: the truncations, XTC and temperature ---- */

static size_t min_keep(const fr_draw *draw)
{
    return (size_t)FR_MAX(draw->options->min_keep, 1);
}

static bool top_k_is_on(const fr_request_options *o)
{
    return o->top_k > 0;
}

static void top_k(const fr_draw *draw)
{
    fr_candidates_keep_best(draw->candidates, (size_t)draw->options->top_k);
}

const fr_stage fr_stage_top_k = {top_k_is_on, top_k, .keeps_best = true};

static void greedy(const fr_draw *draw)
{
    fr_candidates_keep_best(draw->candidates, 1);
}

const fr_stage fr_stage_greedy = {.apply = greedy, .keeps_best = true};

static bool top_p_is_on(const fr_request_options *o)
{
    return o->top_p < 1;
}

/* Lowers a floor until the tokens above it hold the share, so the row's long tail is not listed. */
static double list_nucleus(fr_candidates *c, double share, size_t least)
{
    const float max = fr_candidates_max(c);
    const double mass = share * fr_candidates_sum_exp(c, max);
    for (int depth = 4;; depth += depth / 2) {
        const bool all = depth > 32;
        const size_t count = fr_candidates_find_above(c, all ? -INFINITY : max - (float)depth);
        double found = 0;
        for (const fr_candidate *item = c->list; item < c->list + count; item++)
            found += c->weights[item->token] = fr_expf(item->logit - max);
        if (!all && (found < mass || count < least)) continue;
        fr_candidates_keep(c, count);
        return mass;
    }
}

/* Keeps the best until their weights reach `mass`, and at least `least`. */
static void keep_mass(fr_candidates *c, double mass, size_t least)
{
    const size_t kept = fr_select_mass(c->list, c->count, c->weights, mass);
    if (kept >= least) {
        fr_candidates_keep(c, kept);
    } else {
        fr_candidates_keep_best(c, least);
    }
}

static void top_p(const fr_draw *draw)
{
    fr_candidates *c = draw->candidates;
    const double share = draw->options->top_p;
    if (!c->row) fr_candidates_weigh(c);
    keep_mass(c, c->row ? list_nucleus(c, share, min_keep(draw)) : share * c->total,
              min_keep(draw));
}

static const fr_stage TOP_P = {top_p_is_on, top_p, .keeps_best = true};

static bool min_p_is_on(const fr_request_options *o)
{
    return o->min_p > 0;
}

static void min_p(const fr_draw *draw)
{
    const float below = (float)fr_log(FR_MIN(draw->options->min_p, 1));
    fr_candidates_keep_above(draw->candidates, fr_candidates_max(draw->candidates) + below,
                             min_keep(draw));
}

static const fr_stage MIN_P = {min_p_is_on, min_p, .keeps_best = true};

static bool top_n_sigma_is_on(const fr_request_options *o)
{
    return o->top_n_sigma > 0;
}

static void top_n_sigma(const fr_draw *draw)
{
    const double max = fr_candidates_max(draw->candidates);
    size_t size = 0;
    const float *logits = fr_candidates_logits(draw->candidates, &size);
    size_t count = 0;
    double sum = 0;
    double squares = 0;
    for (size_t i = 0; i < size; i++) {
        if (logits[i] == -INFINITY) continue;
        count++;
        sum += logits[i] - max;
        squares += (logits[i] - max) * (logits[i] - max);
    }
    const double mean = sum / (double)count;
    const double deviation = sqrt(FR_MAX(squares / (double)count - mean * mean, 0));
    fr_candidates_keep_above(draw->candidates,
                             (float)(max - draw->options->top_n_sigma * deviation), 1);
}

static const fr_stage TOP_N_SIGMA = {top_n_sigma_is_on, top_n_sigma, .keeps_best = true};

/* How far below the best logit a drawn one lies on average. With ln of the total weight, that is
 * the entropy. It weighs the candidates. */
static double mean_gap(fr_candidates *c, double max)
{
    fr_candidates_weigh(c);
    double sum = 0;
    for (const fr_candidate *item = c->list; item < c->list + c->count; item++)
        sum += c->weights[item->token] * (max - item->logit);
    return sum / c->total;
}

static bool typical_is_on(const fr_request_options *o)
{
    return o->typical_p < 1;
}

/* A token's surprise differs from the entropy as its logit does from the mean logit. */
static void typical(const fr_draw *draw)
{
    fr_candidates *c = draw->candidates;
    const double max = fr_candidates_max(c);
    const double mean = max - mean_gap(c, max);
    for (fr_candidate *item = c->list; item < c->list + c->count; item++) {
        c->edited[item->token] = item->logit;
        item->logit = (float)-fabs(item->logit - mean);
    }
    keep_mass(c, nextafter(draw->options->typical_p * c->total, INFINITY), min_keep(draw));
    for (fr_candidate *item = c->list; item < c->list + c->count; item++)
        item->logit = c->edited[item->token];
}

static const fr_stage TYPICAL = {.is_on = typical_is_on, .apply = typical};

static bool xtc_is_on(const fr_request_options *o)
{
    return o->xtc_probability > 0 && o->xtc_threshold <= 0.5F;
}

static void xtc(const fr_draw *draw)
{
    const fr_request_options *o = draw->options;
    const uint64_t bits = fr_noise_stream(o->seed, draw->chain->position, FR_PURPOSE_XTC);
    if (fr_uniform(bits) > o->xtc_probability) return;

    fr_candidates *c = draw->candidates;
    fr_candidates_weigh(c);
    size_t likely = 0;
    for (size_t i = 0; i < c->count; i++)
        likely += c->weights[c->list[i].token] >= o->xtc_threshold * c->total;
    if (likely < 2 || c->count - (likely - 1) < min_keep(draw)) return;
    fr_select_best(c->list, c->count, likely - 1);
    c->count -= likely - 1;
    memmove(c->list, c->list + likely - 1, c->count * sizeof *c->list);
}

static const fr_stage XTC = {.is_on = xtc_is_on, .apply = xtc};

static float dynamic_temperature(fr_candidates *c, const fr_request_options *o)
{
    const double gap = mean_gap(c, fr_candidates_max(c));
    if (c->count < 2) return 1;
    const double spread = (gap + fr_log(c->total)) / fr_log((double)c->count);
    const double power = o->dynatemp_exponent * fr_log(FR_MAX(spread, 1e-300));
    const double low = FR_MAX(0, o->temperature - o->dynatemp_range);
    const double high = (double)o->temperature + o->dynatemp_range;
    return (float)FR_MIN(low + (high - low) * fr_exp(FR_MAX(-700, FR_MIN(power, 70))), 1e30);
}

static bool temperature_is_on(const fr_request_options *o)
{
    return o->temperature != 1 || o->dynatemp_range > 0;
}

static void temperature(const fr_draw *draw)
{
    const fr_request_options *o = draw->options;
    fr_candidates *c = draw->candidates;
    fr_candidates_divide(c, o->dynatemp_range > 0 ? dynamic_temperature(c, o) : o->temperature);
}

static const fr_stage TEMPERATURE = {.is_on = temperature_is_on, .apply = temperature};

/* ---- Steering by what was drawn before: Mirostat (Basu et al., arXiv 2007.14966) holds the
 * surprise near a target, and adaptive-p the probability ---- */

enum { RANKS_FITTED = 100 };

/* Version 1 fits Zipf's law to the best ranks, and solves it for the k that gives the limit. */
static size_t zipf_count(fr_candidates *c, double limit)
{
    const size_t ranks = fr_candidates_find_best(c, RANKS_FITTED);
    if (ranks < 2) return 1;
    double products = 0;
    double squares = 0;
    for (size_t i = 1; i < ranks; i++) {
        const double step = fr_log((double)(i + 1) / (double)i);
        products += step * ((double)c->list[i - 1].logit - c->list[i].logit);
        squares += step * step;
    }
    const double exponent = FR_MAX(products / squares, 1e-9);
    const double excess = exponent - 1;
    const double log_size = fr_log((double)c->vocabulary);
    const double scale = fabs(excess) < 1e-9
                             ? 1 / log_size
                             : excess / (1 - fr_exp(FR_MAX(-excess * log_size, -700)));
    const double log_count = (fr_log(scale) + limit * FR_LN2) / exponent;
    if (log_count >= log_size) return c->vocabulary;
    return log_count > 0 ? (size_t)fr_exp(log_count) : 1;
}

static void mirostat(const fr_draw *draw)
{
    fr_candidates *c = draw->candidates;
    const double limit = draw->chain->mirostat_limit;
    if (draw->options->mirostat == 1) {
        fr_candidates_keep_best(c, zipf_count(c, limit));
    } else {
        fr_candidates_keep_above(c, (float)(fr_candidates_log_total(c) - limit * FR_LN2), 1);
    }
    fr_candidates_weigh(c);
}

static void mirostat_learn(fr_chain *chain, double probability)
{
    const double surprise = -fr_log(probability) / FR_LN2;
    chain->mirostat_limit -= chain->options.mirostat_eta * (surprise - chain->options.mirostat_tau);
}

static const fr_stage MIROSTAT = {.apply = mirostat, .learn = mirostat_learn};

static bool adaptive_p_is_on(const fr_request_options *o)
{
    return o->adaptive_target >= 0;
}

static void adaptive_p(const fr_draw *draw)
{
    const double width = 0.3;
    const double peak = 5;
    const double sharpness = 10;
    const double average = draw->chain->adaptive_sum / draw->chain->adaptive_weight;
    const double aim = FR_MAX(0, FR_MIN(2.0 * draw->options->adaptive_target - average, 1));
    fr_candidates *c = draw->candidates;
    fr_candidates_weigh(c);
    for (fr_candidate *item = c->list; item < c->list + c->count; item++) {
        const double distance = fabs(c->weights[item->token] / c->total - aim) / width;
        item->logit = (float)(peak - sharpness * distance * distance / (1 + distance));
    }
}

static void adaptive_p_learn(fr_chain *chain, double probability)
{
    chain->adaptive_sum = probability + chain->options.adaptive_decay * chain->adaptive_sum;
    chain->adaptive_weight = 1 + chain->options.adaptive_decay * chain->adaptive_weight;
}

static const fr_stage ADAPTIVE_P = {
    .is_on = adaptive_p_is_on, .apply = adaptive_p, .learn = adaptive_p_learn};

/* A caller's own sampler. It works on a copy, so it cannot bring back a token that is out. */
static void call_custom(const fr_draw *draw)
{
    const fr_chain *chain = draw->chain;
    fr_candidates *c = draw->candidates;
    fr_candidates_list(c);
    for (size_t i = 0; i < c->count; i++) {
        c->place[i] = c->list[i].token;
        c->weights[i] = c->list[i].logit;
    }
    const uint64_t stream =
        fr_noise_stream(draw->options->seed, chain->position, FR_PURPOSE_CUSTOM);
    const fr_sampler_view view = {
        .ids = c->place,
        .logits = c->weights,
        .count = c->count,
        .history = draw->history.tokens,
        .history_count = draw->history.count,
        .position = chain->position,
        .random = fr_noise_mix(stream, draw->custom),
    };
    chain->customs[draw->custom].apply(chain->customs[draw->custom].user, &view);
    for (size_t i = 0; i < c->count; i++) c->list[i].logit = c->weights[i];
    fr_candidates_end_edit(c);
}

static const fr_stage CUSTOM = {.apply = call_custom};

/* ---- Their order ---- */

static const char DEFAULT_ORDER[] = "edskypmxt";

static const struct {
    const char *names[4]; /* the letter, then spellings in lower case without '_' or '-' */
    const fr_stage *stage;
} REGISTRY[] = {
    {{"e", "penalties"}, &PENALTIES},
    {{"d", "dry"}, &fr_stage_dry},
    {{"s", "topnsigma"}, &TOP_N_SIGMA},
    {{"k", "topk"}, &fr_stage_top_k},
    {{"y", "typp", "typ", "typicalp"}, &TYPICAL},
    {{"p", "topp", "nucleus"}, &TOP_P},
    {{"m", "minp"}, &MIN_P},
    {{"x", "xtc"}, &XTC},
    {{"t", "temperature", "temp"}, &TEMPERATURE},
    {{"a", "adaptivep"}, &ADAPTIVE_P},
    {{"i", "infill"}, &fr_stage_infill},
};

typedef struct order {
    const fr_custom_sampler *customs;
    size_t custom_count;
    fr_link links[FR_MAX_LISTED_SAMPLERS];
    size_t count;
} order;

static bool spells(const char *word, size_t size, const char *name)
{
    for (const char *c = word; c < word + size; c++) {
        if (*c == '_' || *c == '-') continue;
        if ((*c >= 'A' && *c <= 'Z' ? *c - 'A' + 'a' : *c) != *name++) return false;
    }
    return !*name;
}

/* The link has no stage if nothing has this name. */
static fr_link find(const order *o, const char *word, size_t size)
{
    for (size_t i = 0; i < o->custom_count; i++) {
        const char *name = o->customs[i].name;
        if (name && strlen(name) == size && memcmp(name, word, size) == 0)
            return (fr_link){&CUSTOM, i};
    }
    for (size_t i = 0; i < FR_COUNT_OF(REGISTRY); i++) {
        for (size_t n = 0; n < FR_COUNT_OF(REGISTRY[i].names) && REGISTRY[i].names[n]; n++) {
            if (spells(word, size, REGISTRY[i].names[n])) return (fr_link){REGISTRY[i].stage, 0};
        }
    }
    return (fr_link){0};
}

static bool is_letters(const order *o, const char *text)
{
    for (const char *c = text; *c; c++) {
        if (!find(o, c, 1).stage) return false;
    }
    return !find(o, text, strlen(text)).stage; /* as "temp" is */
}

static fr_status parse(order *o, const char *text, fr_error *error)
{
    const bool letters = is_letters(o, text);
    for (size_t size; *(text += strspn(text, ";, ")); text += size) {
        size = letters ? 1 : strcspn(text, ";, ");
        if (o->count == FR_MAX_LISTED_SAMPLERS)
            return fr_fail(error, FR_ERR_LIMIT, "more than %d samplers", FR_MAX_LISTED_SAMPLERS);
        o->links[o->count] = find(o, text, size);
        if (o->links[o->count++].stage) continue;
        return fr_fail(
            error, FR_ERR_ARGUMENT,
            "unknown sampler '%.*s': expected penalties, dry, top_n_sigma, top_k, "
            "typ_p, top_p, min_p, xtc, temperature, adaptive_p or infill, or their letters %sai",
            (int)FR_MIN(size, 64), text, DEFAULT_ORDER);
    }
    return FR_OK;
}

bool fr_samplers_are_known(const char *samplers)
{
    return parse(&(order){0}, samplers, NULL) == FR_OK;
}

static bool lists(const order *o, const fr_stage *stage, size_t custom)
{
    for (size_t i = 0; i < o->count; i++) {
        if (o->links[i].stage == stage && o->links[i].custom == custom) return true;
    }
    return false;
}

static bool is_greedy(const fr_request_options *options)
{
    return options->temperature <= 0 && options->dynatemp_range <= 0;
}

static fr_status read_order(order *o, const fr_request_options *options, const char *samplers,
                            fr_error *error)
{
    FR_TRY(parse(o, samplers ? samplers : DEFAULT_ORDER, error));
    if (!options->mirostat) return FR_OK;
    o->links[0] = (fr_link){&TEMPERATURE, 0};
    o->links[1] = (fr_link){&MIROSTAT, 0};
    o->count = 2;
    return FR_OK;
}

bool fr_sampler_is_skipped(const fr_request_options *options, const char *name)
{
    order o = {0};
    const fr_stage *stage = find(&o, name, strlen(name)).stage;
    if (!stage || !stage->is_on || (stage == &TEMPERATURE && is_greedy(options))) return false;
    return stage->is_on(options) && read_order(&o, options, options->samplers, NULL) == FR_OK &&
           !lists(&o, stage, 0);
}

static void add(fr_chain *chain, const fr_stage *stage, size_t custom)
{
    const fr_request_options *options = &chain->options;
    if (stage->is_on && !stage->is_on(options)) return;
    if (stage == &TEMPERATURE && is_greedy(options)) {
        stage = &fr_stage_greedy; /* and filters that would spare the best token need not run */
        while (chain->link_count > 0 && chain->links[chain->link_count - 1].stage->keeps_best)
            chain->link_count--;
    }
    assert(chain->link_count < FR_COUNT_OF(chain->links));
    chain->links[chain->link_count++] = (fr_link){stage, custom};
}

fr_status fr_chain_link(fr_chain *chain, const char *samplers, fr_error *error)
{
    order o = {.customs = chain->customs, .custom_count = chain->options.custom_sampler_count};
    FR_TRY(read_order(&o, &chain->options, samplers, error));
    if (bans_any(chain->tokenizer)) add(chain, &SUPPRESS, 0);
    add(chain, &BIAS, 0);
    add(chain, &fr_stage_ignore_eos, 0);
    for (size_t i = 0; i < o.custom_count; i++) {
        if (!lists(&o, &CUSTOM, i)) add(chain, &CUSTOM, i);
    }
    for (const fr_link *link = o.links; link < o.links + o.count; link++) {
        if (link->stage != &ADAPTIVE_P) add(chain, link->stage, link->custom);
    }
    /* Whoever asks for a temperature of 0 wants no chance in the answer, whatever the list is. */
    if (is_greedy(&chain->options) && !lists(&o, &TEMPERATURE, 0)) add(chain, &TEMPERATURE, 0);
    if (lists(&o, &ADAPTIVE_P, 0)) add(chain, &ADAPTIVE_P, 0);
    return FR_OK;
}
