/* All that exists so that llama.cpp's command lines and environments work here: its other
 * spellings, its values, the flags that mean nothing to us, and its variables. */
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/alloc.h"
#include "base/buffer.h"
#include "base/file.h"
#include "cli/args/arguments.h"
#include "cli/terminal/report.h"

/* ---- Its values for our flags ---- */

static bool is(const char *text, const char *word)
{
    return text && strcasecmp(text, word) == 0;
}

static fr_status read_automatic(arguments *a, const flag *f, const char *value, fr_error *error)
{
    return store_value(a, f, is(value, "-1") || is(value, "0") ? NULL : value, error);
}

static fr_status read_device(arguments *a, const flag *f, const char *value, fr_error *error)
{
    if (is(value, "cuda") || is(value, "cuda0")) value = "cuda";
    return store_value(a, f, is(value, "cpu") || is(value, "none") ? NULL : value, error);
}

static fr_status read_reasoning_format(arguments *a, const flag *f, const char *value,
                                       fr_error *error)
{
    return store_value(a, f, is(value, "deepseek-legacy") ? "deepseek" : value, error);
}

static fr_status read_dry_breaker(arguments *a, const flag *f, const char *value, fr_error *error)
{
    return store_value(a, f, strcmp(value, "none") == 0 ? NULL : value, error);
}

static fr_status read_adapters(arguments *a, const flag *f, const char *value, fr_error *error)
{
    if (fr_path_exists(value))
        return store_value(a, f, value, error); /* its name may have a comma */
    char *list = fr_strdup(value);
    fr_status status = list ? FR_OK : fr_fail_memory(error);
    for (char *rest = list; rest && status == FR_OK;)
        status = store_value(a, f, strsep(&rest, ","), error);
    fr_free(list);
    return status;
}

/* Its meaning depends on other flags, so finish_llama_flags stores it. */
static fr_status read_later(arguments *a, const flag *f, const char *value, fr_error *error)
{
    (void)a, (void)f, (void)value, (void)error;
    return FR_OK;
}

/* ---- Its flags ---- */

/* Its ways with flags of ours. */
static const flag SPELLINGS[] = {
    {"--help", .other_names = "--usage"},
    {"--model", .other_names = "-hf -hfr --hf-repo"},
    {"--verbose", .other_names = "--log-verbose"},
    {"--raw", .other_names = "-no-cnv --no-conversation"},
    {"--system-prompt", .other_names = "--system"},
    {"--depth", .other_names = "-d --n-depth"},
    {"--repeats", .other_names = "-r --repetitions"},

    {"--timeout", .other_names = "-to"},
    {"--no-webui", .other_names = "--no-ui", .undoing_names = "--webui --ui"},
    {"--no-slots", .undoing_names = "--slots"},
    {"--no-models-autoload", .undoing_names = "--models-autoload"},
    {"--no-cache-prompt", .undoing_names = "--cache-prompt"},
    {"--parallel", .translate = read_automatic},

    {"--threads", .translate = read_automatic},
    {"--device", .other_names = "-dev", .translate = read_device},
    {"--gpu-layers", .other_names = "--n-gpu-layers", .translate = read_later},
    {"--cache-type-k", .translate = read_later},
    {"--no-mmproj", .other_names = "--no-mmproj-auto", .undoing_names = "--mmproj-auto"},
    {"--checkpoint-mib", .other_names = "-cram --cache-ram"},
    {"--lora", .translate = read_adapters},
    {"--lora-scaled", .translate = read_adapters},

    {"--spec", .other_names = "--spec-type"},
    {"--model-draft",
     .other_names = "--spec-draft-model -hfd -hfrd --hf-repo-draft --spec-draft-hf"},
    {"--draft-min", .other_names = "--draft-n-min --spec-draft-n-min"},
    {"--draft-max", .other_names = "--draft --draft-n --spec-draft-n-max --spec-ngram-size-m "
                                   "--spec-ngram-mod-n-max --spec-ngram-simple-size-m "
                                   "--spec-ngram-map-k-size-m --spec-ngram-map-k4v-size-m"},

    {"--reasoning", .other_names = "-rea"},
    {"--reasoning-format", .translate = read_reasoning_format},
    {"--n-predict", .other_names = "--predict"},
    {"--stop", .other_names = "-r --reverse-prompt"},
    {"--temp", .other_names = "--temperature"},
    {"--top-n-sigma", .other_names = "--top-nsigma"},
    {"--typical", .other_names = "--typical-p"},
    {"--top-logprobs", .other_names = "--n-probs"},
    {"--dry-sequence-breaker", .translate = read_dry_breaker},
};

static const char *hub_file;
static bool reranks;

/* Flags of its own, for the commands that take one of ours. */
static const struct {
    const char *beside;
    flag theirs;
} EXTRAS[] = {
    {"--model", {"-hff --hf-file", "FILE", .input = &hub_file}},
    {"--cache-type-k",
     {"-ctv --cache-type-v", "TYPE", .help = "the same: keys and values share one type"}},
    {"--samplers",
     {"--sampler-seq", "LETTERS", "the same, only in letters", .other_names = "--sampling-seq"}},
    {"--port", {"--ssl-key-file --ssl-cert-file", .value_name = "FILE"}},
    {"--port", {"--rerank --reranking", .on = &reranks}},
    /* These ask for what is done anyway. */
    {"--mmproj", {.names = "--no-mmproj-offload"}},
    {"--port", {.names = "--embedding --embeddings"}},
    {"--port",
     {.names =
          "--metrics -kvu --kv-unified --no-context-shift "
          "--prefill-assistant --no-agent -no-ag --no-escape "
          "--no-skip-chat-parsing --no-cors-credentials --no-ui-mcp-proxy --no-webui-mcp-proxy"}},

    {"--port",
     {"--props --context-shift --swa-full --warmup -no-kvu --no-kv-unified -nocb "
      "--no-cont-batching --log-disable --log-prefix --log-timestamps --no-perf --no-host "
      "--perf --no-log-prefix --no-log-timestamps --no-jinja --cache-idle-slots "
      "--no-cache-idle-slots --mmproj-offload -bs --backend-sampling "
      "--log-jsonl --no-log-jsonl",
      .is_ignored = true}},
    {"--port",
     {"--threads-http --cache-reuse -sps --slot-prompt-similarity --keep "
      "-dt --defrag-thold -ctxcp --ctx-checkpoints --swa-checkpoints --sleep-idle-seconds "
      "--log-file -lv --verbosity --log-verbosity --log-colors --cors-methods "
      "--cors-headers --tags -fitt --fit-target -fitc --fit-ctx -cms "
      "--checkpoint-min-step --kv-unified-per-slot",
      "X", .is_ignored = true}},
    {"--device",
     {"--mlock --mmap --no-mmap --jinja --no-warmup -cb --cont-batching -nkvo "
      "--no-kv-offload --no-display-prompt --simple-io -st --single-turn -cnv "
      "--conversation --spec-default --no-repack -cmoe --cpu-moe -nr --repack -kvo "
      "--kv-offload --op-offload --no-op-offload --check-tensors",
      .is_ignored = true}},
    {"--device",
     {"-b --batch-size -tb --threads-batch -sm "
      "--split-mode -mg --main-gpu -ts --tensor-split --numa --poll --prio --load-mode -ot "
      "--override-tensor -ncmoe --n-cpu-moe -lm -C --cpu-mask -Cr "
      "--cpu-range --cpu-strict -Cb --cpu-mask-batch -Crb --cpu-range-batch "
      "--cpu-strict-batch --prio-batch --poll-batch -lzm --lazy-mode -ncffn --n-cpu-ffn",
      "X", .is_ignored = true}},
    {"--device",
     {"-fa --flash-attn -fit --fit", "on off auto 0 1 true false", .is_ignored = true,
      .value_is_optional = true}},
    /* The planner measures what these set by hand. */
    {"--spec",
     {"--draft-p-min --draft-p-split --spec-draft-p-min --spec-draft-p-split "
      "--spec-ngram-size-n --spec-ngram-min-hits --spec-ngram-mod-n-match "
      "--spec-ngram-mod-n-min --spec-ngram-simple-size-n --spec-ngram-simple-min-hits "
      "--spec-ngram-map-k-size-n --spec-ngram-map-k-min-hits --spec-ngram-map-k4v-size-n "
      "--spec-ngram-map-k4v-min-hits -ngld --gpu-layers-draft --spec-draft-ngl -td "
      "--threads-draft -cd --ctx-size-draft -devd --device-draft -ctkd "
      "--cache-type-k-draft -ctvd --cache-type-v-draft --spec-draft-type-k "
      "--spec-draft-type-v --spec-draft-threads --spec-draft-device --n-gpu-layers-draft "
      "-tbd --threads-batch-draft --spec-draft-threads-batch --spec-draft-cpu-mask -Cd "
      "--cpu-mask-draft --spec-draft-cpu-range -Crd --cpu-range-draft "
      "--spec-draft-cpu-strict --cpu-strict-draft --spec-draft-prio --prio-draft "
      "--spec-draft-poll --poll-draft --spec-draft-cpu-mask-batch -Cbd "
      "--cpu-mask-batch-draft --spec-draft-cpu-strict-batch --cpu-strict-batch-draft "
      "--spec-draft-prio-batch --prio-batch-draft --spec-draft-poll-batch "
      "--poll-batch-draft --spec-draft-override-tensor -otd --override-tensor-draft "
      "--spec-draft-n-cpu-moe --spec-draft-ncmoe -ncmoed --n-cpu-moe-draft "
      "--spec-draft-n-ubatch --spec-draft-sampling",
      "X", .is_ignored = true}},
    {"--spec",
     {"--spec-draft-cpu-moe -cmoed --cpu-moe-draft --spec-draft-backend-sampling "
      "--no-spec-draft-backend-sampling",
      .is_ignored = true}},
};

void add_llama_flags(arguments *a)
{
    for (const flag *theirs = SPELLINGS; theirs < SPELLINGS + FR_COUNT_OF(SPELLINGS); theirs++) {
        flag *ours = find_flag(a, theirs->names);
        if (!ours) continue;
        ours->other_names = theirs->other_names;
        ours->undoing_names = theirs->undoing_names;
        ours->translate = theirs->translate;
    }
    for (size_t i = 0; i < FR_COUNT_OF(EXTRAS); i++) {
        flag *ours = find_flag(a, EXTRAS[i].beside);
        if (ours) add_flag(a, EXTRAS[i].theirs, EXTRAS[i].theirs.help ? ours + 1 : NULL);
    }
}

/* ---- llama-server's variables ---- */

#define ARG(suffix, its_flag) .name = "LLAMA_ARG_" suffix, .flag = its_flag

const variable LLAMA_VARIABLES[] = {
    {ARG("MODEL", "--model")},
    {ARG("HF_REPO", "--hf-repo")},
    {ARG("HF_FILE", "--hf-file")},
    {ARG("OFFLINE", "--offline")},
    {ARG("ALIAS", "--alias")},
    {ARG("THREADS", "--threads")},
    {ARG("CTX_SIZE", "--ctx-size")},
    {ARG("UBATCH", "--ubatch-size")},
    {ARG("CACHE_TYPE_K", "--cache-type-k")},
    {ARG("CACHE_TYPE_V", "--cache-type-v")},
    {ARG("CACHE_PROMPT", "--no-cache-prompt"), .negated = true},
    {ARG("CACHE_RAM", "--cache-ram")},
    {ARG("MOE_CACHE_MIB", "--moe-cache-mib")},
    {ARG("N_PARALLEL", "--parallel")},

    {ARG("HOST", "--host")},
    {ARG("PORT", "--port")},
    {.name = "LLAMA_API_KEY", .flag = "--api-key", .guards = true},
    {ARG("API_KEY", "--api-key"), .guards = true},
    {ARG("API_KEY_FILE", "--api-key-file"), .guards = true},
    {ARG("SSL_KEY_FILE", "--ssl-key-file")},
    {ARG("SSL_CERT_FILE", "--ssl-cert-file")},
    {ARG("CORS_ORIGINS", "--cors-origins")},
    {ARG("TIMEOUT", "--timeout")},
    {ARG("SSE_PING_INTERVAL", "--sse-ping-interval")},
    {ARG("UI", "--no-webui"), .negated = true},
    {ARG("SLOT_SAVE_PATH", "--slot-save-path")},
    {ARG("MODELS_DIR", "--models-dir")},
    {ARG("MODELS_MAX", "--models-max")},
    {ARG("MODELS_AUTOLOAD", "--no-models-autoload"), .negated = true},
    {ARG("ENDPOINT_SLOTS", "--no-slots"), .negated = true},

    {ARG("MMPROJ", "--mmproj")},
    {ARG("MMPROJ_AUTO", "--no-mmproj"), .negated = true},
    {ARG("IMAGE_MIN_TOKENS", "--image-min-tokens")},
    {ARG("IMAGE_MAX_TOKENS", "--image-max-tokens")},
    {ARG("POOLING", "--pooling")},
    {ARG("RERANKING", "--rerank")},

    {ARG("CHAT_TEMPLATE", "--chat-template")},
    {ARG("CHAT_TEMPLATE_FILE", "--chat-template-file")},
    {ARG("CHAT_TEMPLATE_KWARGS", "--chat-template-kwargs")},
    {ARG("REASONING", "--reasoning")},
    {ARG("REASONING_EFFORT", "--reasoning-effort")},
    {ARG("THINK", "--reasoning-format")},
    {ARG("THINK_BUDGET", "--reasoning-budget")},

    {ARG("N_PREDICT", "--n-predict")},
    {ARG("TEMPERATURE", "--temp")},
    {ARG("TOP_K", "--top-k")},
    {ARG("TOP_P", "--top-p")},
    {ARG("MIN_P", "--min-p")},
    {ARG("REPEAT_PENALTY", "--repeat-penalty")},
    {ARG("PRESENCE_PENALTY", "--presence-penalty")},
    {ARG("FREQUENCY_PENALTY", "--frequency-penalty")},

    {ARG("SPEC_TYPE", "--spec")},
    {ARG("SPEC_DRAFT_MODEL", "--model-draft")},
    {ARG("SPEC_DRAFT_HF_REPO", "--model-draft")},
    {ARG("DRAFT_MIN", "--draft-min")},
    {ARG("DRAFT_MAX", "--draft-max")},
    {ARG("SPEC_DRAFT_N_MIN", "--draft-min")},
    {ARG("SPEC_DRAFT_N_MAX", "--draft-max")},
    {0},
};

static fr_status read_variables(arguments *a, fr_error *error)
{
    /* Two flags give the template, and either wins over both variables. */
    flag *text = find_flag(a, "--chat-template"), *file = find_flag(a, "--chat-template-file");
    text->is_typed = file->is_typed = text->is_typed || file->is_typed;
    for (const variable *v = LLAMA_VARIABLES; v->name; v++) {
        const char *value = getenv(v->name);
        flag *f = find_flag(a, v->flag);
        if (!value || (!*value && !v->guards) || f->is_typed) continue;
        if (!f->value_name) {
            const bool on =
                strchr("1tTeE", value[0]) || strcmp(value, "on") == 0; /* true, enabled */
            value = on != v->negated ? "true" : "false";
        }
        FR_TRY(give_flag(a, f, v->name, value, error));
    }
    return FR_OK;
}

/* ---- Flags that depend on others ---- */

static const char *value_of(arguments *a, const char *name)
{
    const flag *f = find_flag(a, name);
    return f ? f->value : NULL;
}

static fr_status store_as(arguments *a, const char *name, const char *value, fr_error *error)
{
    snprintf(a->given_as, sizeof a->given_as, "%s", name);
    return store_value(a, find_flag(a, name), value, error);
}

/* Its `-hf owner/repo -hff FILE` is our owner/repo:FILE. */
static fr_status join_hub_file(arguments *a, fr_error *error)
{
    if (!hub_file) return FR_OK;
    if (!a->model || fr_path_exists(a->model))
        return fr_fail(error, FR_ERR_ARGUMENT, "--hf-file needs a repository: give -hf owner/repo");
    fr_buffer name = {0};
    fr_buffer_printf(&name, "%.*s:%s", (int)strcspn(a->model, ":"), a->model, hub_file);
    FR_TRY(fr_buffer_finish(&name, &a->model_in_hub, error));
    a->model = a->model_in_hub.data;
    return FR_OK;
}

/* Its users give -ngl on any machine, so that alone does not ask for a GPU. */
static fr_status settle_gpu_layers(arguments *a, fr_error *error)
{
    const char *layers = value_of(a, "-ngl");
    if (!layers) return FR_OK;
    if (is(layers, "all")) layers = "1024"; /* no model has more */
    if (fr_settings_get(a->settings, "device"))
        return store_as(a, "-ngl", is(layers, "auto") ? NULL : layers, error);
    note("warning: -ngl is ignored without --device cuda");
    return FR_OK;
}

/* The smallest of our types that is as precise as one of its own, or else the most precise. */
static const char *nearest_kv_type(const char *name)
{
    static const char *const COARSER[] = {"q4_0", "q4_1", "iq4_nl", "q5_0", "q5_1", "f8_e4m3"};
    for (size_t i = 0; i < FR_COUNT_OF(COARSER); i++) {
        if (is(name, COARSER[i])) return "q8_0";
    }
    return is(name, "bf16") || is(name, "f32") ? "f16" : name;
}

/* Keys and values share the more precise of their types. */
static fr_status settle_kv_type(arguments *a, fr_error *error)
{
    static const char *const NAMES[] = {"-ctk", "-ctv"};
    const char *used = NULL;
    for (size_t i = 0; i < FR_COUNT_OF(NAMES); i++) {
        const char *type = nearest_kv_type(value_of(a, NAMES[i]));
        if (type) FR_TRY(store_as(a, "-ctk", type, error)); /* which refuses an unknown one */
        if (type && !is(used, "f16")) used = type;
    }
    if (!used) return FR_OK;
    for (size_t i = 0; i < FR_COUNT_OF(NAMES); i++) {
        const char *asked = value_of(a, NAMES[i]);
        if (asked && !is(asked, used))
            note(
                "warning: %s %s becomes %s, since keys and values are either both f16 or both q8_0",
                NAMES[i], asked, used);
    }
    return store_as(a, "-ctk", used, error);
}

static fr_status settle_sampler_letters(arguments *a, fr_error *error)
{
    const char *letters = value_of(a, "--sampler-seq");
    if (!letters) return FR_OK;
    if (value_of(a, "--samplers"))
        return fr_fail(error, FR_ERR_ARGUMENT, "give either --samplers or --sampler-seq, not both");
    fr_buffer order = {0};
    for (; *letters; letters++) fr_buffer_printf(&order, "%c;", *letters); /* or "temp" is a name */
    const fr_status status = order.failed
                                 ? fr_fail_memory(error)
                                 : store_as(a, "--samplers", fr_buffer_text(&order), error);
    fr_buffer_free(&order);
    return status;
}

/* Of several models, each says for itself whether it reranks. */
static fr_status settle_reranking(arguments *a, fr_error *error)
{
    if (!reranks || !a->model) return FR_OK;
    const char *pooling = value_of(a, "--pooling");
    if (pooling && !is(pooling, "rank"))
        return fr_fail(error, FR_ERR_ARGUMENT, "--rerank means --pooling rank, not %s", pooling);
    return store_as(a, "--pooling", "rank", error);
}

fr_status finish_llama_flags(arguments *a, fr_error *error)
{
    if (strcmp(a->command->name, "serve") == 0) FR_TRY(read_variables(a, error));
    if (value_of(a, "--ssl-key-file"))
        return fr_fail(error, FR_ERR_UNSUPPORTED, "there is no TLS; put a proxy in front for that");
    FR_TRY(join_hub_file(a, error));
    FR_TRY(settle_gpu_layers(a, error));
    FR_TRY(settle_kv_type(a, error));
    FR_TRY(settle_reranking(a, error));
    return settle_sampler_letters(a, error);
}
