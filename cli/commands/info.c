#include <string.h>

#include "base/alloc.h"
#include "cli/commands/commands.h"

static bool as_json;

/* What Ollama's `show` prints on request. */
static const char *const PARTS[] = {"template", "system", "parameters", "license"};
static bool wants_part[FR_COUNT_OF(PARTS)];

static const flag FLAGS[] = {
    {JSON_FLAG(&as_json)},
    {"--template", NULL, "print only the model's chat template", .on = &wants_part[0]},
    {"--system", NULL, "print only the system message that it comes with", .on = &wants_part[1]},
    {"--parameters", NULL, "print only the parameters that it comes with", .on = &wants_part[2]},
    {"--license", NULL, "print only its licence", .on = &wants_part[3]},
    {0},
};

fr_status print_model_text(FILE *out, const char *path, const char *part, fr_error *error)
{
    fr_text json;
    FR_TRY(fr_store_show(path, false, &json, error));
    fr_arena arena = {0};
    const fr_json *shown = NULL;
    const fr_status status = fr_json_parse(&arena, json.data, json.size, &shown, error);
    const char *text = status == FR_OK ? fr_json_string(fr_json_get(shown, part), "") : "";
    const size_t size = strlen(text);
    write_text(out, text, size);
    if (size && text[size - 1] != '\n') fputc('\n', out);
    if (status == FR_OK && !size) note("the model's files give no %s text", part);
    fr_arena_free(&arena);
    fr_text_free(&json);
    return status;
}

static fr_status print_part(const arguments *a, const char *part, fr_error *error)
{
    FR_TRY(need_model(a, error));
    fr_resolve_options options;
    fr_resolve_options_init(&options, sizeof options);
    options.offline = is_set(a, "offline");
    options.progress = show_progress;
    fr_text path;
    fr_status status = fr_resolve(a->model, &options, &path, error);
    clear_progress();
    FR_TRY(status);
    status = print_model_text(stdout, path.data, part, error);
    fr_text_free(&path);
    return status;
}

static void print_drafter(const fr_drafter_choice *drafter)
{
    printf("drafter       ");
    write_name(stdout, drafter->path ? drafter->path : "none");
    printf(", since %s\n", with_flags(drafter->reason).text);
    for (size_t i = 0; i < drafter->passed_over_count; i++) {
        printf("              not ");
        write_name(stdout, with_flags(drafter->passed_over[i]).text);
        putchar('\n');
    }
    if (drafter->wants_general) printf("              %s\n", DRAFTER_ADVICE);
}

static void print_embedder(const fr_embedder_info *e)
{
    if (e->reranks) {
        printf("reranks       by a %s\n", e->normalizes ? "score from 0 to 1" : "logit");
    } else {
        printf("embeds        in %d dimensions, with %s pooling%s\n", e->dimensions,
               strcmp(e->pooling, "none") == 0 ? "no" : e->pooling,
               e->normalizes ? ", normalised" : "");
    }
    for (size_t i = 0; i < e->prompt_count; i++) {
        const char *name = e->prompt_names[i];
        printf("%s", i ? "              " : "prompts       ");
        write_name(stdout, name);
        const bool is_default = e->default_prompt_name && strcmp(name, e->default_prompt_name) == 0;
        printf("%s: \"", is_default ? " (the default)" : "");
        write_name(stdout, e->prompts[i]);
        printf("\"\n");
    }
}

static void print_vision(const fr_model_info *m)
{
    if (m->vision) {
        printf("images        yes, with %s for the %s tower of ",
               format_bytes(m->vision->bytes).text, m->vision->family);
        write_name(stdout, m->vision->path);
    } else {
        printf("images        no, since ");
        write_name(stdout, with_flags(m->no_vision).text);
    }
    putchar('\n');
}

static void print_table(const fr_model_info *m, uint64_t context)
{
    const uint64_t streamed = m->expert_cache_bytes ? m->expert_bytes : 0;
    const uint64_t held = m->weight_bytes - streamed + m->expert_cache_bytes;
    const uint64_t kv_bytes = context * m->kv_bytes_per_token + m->state_bytes;
    printf("name          ");
    write_name(stdout, m->name);
    printf("\nformat        %s\n", m->format);
    printf("architecture  ");
    write_name(stdout, m->architecture);
    printf("\nparameters    %s\n", format_count(m->parameters).text);
    printf("shape         %d layers, width %d, feed-forward %d, %d heads of %d (%d for KV)\n",
           m->layers, m->width, m->ffn_width, m->heads, m->head_size, m->kv_heads);
    if (m->embedder) print_embedder(m->embedder);
    if (m->has_mtp && !m->embedder)
        printf("head          an MTP layer, which guesses unless --spec leaves it out\n");
    if (!m->embedder) print_vision(m);
    printf("vocabulary    %d\n", m->vocabulary);
    printf("context       %d tokens (trained for %d)\n", (int)context, m->trained_context);
    if (m->longrope_context) {
        printf("longrope      short, which holds a text to %d tokens (see --longrope)\n",
               m->longrope_context);
    }
    printf("kernels       %s, %d threads\n", m->cpu_tier, m->threads);
    if (m->device) printf("device        %s\n", format_placement(m).text);
    printf("weights       %s (%s)", format_bytes(m->weight_bytes).text, m->weight_types);
    if (m->mapped_bytes) printf(", of which %s stay mapped", format_bytes(m->mapped_bytes).text);
    if (m->experts) {
        printf("\nexperts       %d of %d for each token, %s in all", m->experts_chosen, m->experts,
               format_bytes(m->expert_bytes).text);
    }
    if (m->expert_cache_bytes)
        printf(", streamed through a cache of %s", format_bytes(m->expert_cache_bytes).text);
    putchar('\n');
    if (m->embedder) return;
    printf("KV cache      %s a token (%s), %s when the context is full\n",
           format_bytes(m->kv_bytes_per_token).text, m->kv_type, format_bytes(kv_bytes).text);
    if (m->state_bytes)
        printf("fixed state   %s of that, and again for each further request\n",
               format_bytes(m->state_bytes).text);
    if (m->device) return; /* which holds some or all of both */
    printf("memory        %s for both, %s a budget of %s\n", format_bytes(held + kv_bytes).text,
           held + kv_bytes > m->memory_budget ? "more than" : "of",
           format_bytes(m->memory_budget).text);
}

static void put_drafter(fr_json_writer *json, const fr_drafter_choice *drafter)
{
    FR_IN_OBJECT (json, "drafter") {
        FR_PUT(json, FR_FIELD("source", drafter->source), FR_FIELD("path", drafter->path),
               FR_FIELD("reason", drafter->reason),
               FR_FIELD("wants_general", drafter->wants_general));
        FR_IN_ARRAY (json, "passed_over") {
            for (size_t i = 0; i < drafter->passed_over_count; i++)
                FR_PUT_ITEM(json, drafter->passed_over[i]);
        }
    }
}

static void put_embedder(fr_json_writer *json, const fr_embedder_info *e)
{
    FR_IN_OBJECT (json, "embedder") {
        FR_PUT(json, FR_FIELD("pooling", e->pooling), FR_FIELD("reranks", e->reranks),
               FR_FIELD("normalizes", e->normalizes), FR_FIELD("dimensions", e->dimensions),
               FR_FIELD("max_tokens", e->max_tokens),
               FR_FIELD("default_prompt_name", e->default_prompt_name));
        FR_IN_OBJECT (json, "prompts") {
            for (size_t i = 0; i < e->prompt_count; i++)
                FR_PUT(json, FR_FIELD(e->prompt_names[i], e->prompts[i]));
        }
    }
}

static fr_status print_object(const fr_model_info *m, uint64_t context,
                              const fr_drafter_choice *drafter, fr_error *error)
{
    fr_json_writer json = {.spaced = true};
    FR_IN_OBJECT (&json, NULL) {
        FR_PUT(&json, FR_FIELD("name", m->name), FR_FIELD("format", m->format),
               FR_FIELD("architecture", m->architecture), FR_FIELD("parameters", m->parameters),
               FR_FIELD("layers", m->layers), FR_FIELD("width", m->width),
               FR_FIELD("ffn_width", m->ffn_width), FR_FIELD("heads", m->heads),
               FR_FIELD("kv_heads", m->kv_heads), FR_FIELD("head_size", m->head_size),
               FR_FIELD("vocabulary", m->vocabulary), FR_FIELD("mtp_layers", (int)m->has_mtp),
               FR_FIELD("context", context), FR_FIELD("trained_context", m->trained_context),
               FR_FIELD("cpu_tier", m->cpu_tier), FR_FIELD("threads", m->threads),
               FR_FIELD("weight_types", m->weight_types), FR_FIELD("weight_bytes", m->weight_bytes),
               FR_FIELD("mapped_bytes", m->mapped_bytes), FR_FIELD("experts", m->experts),
               FR_FIELD("experts_chosen", m->experts_chosen),
               FR_FIELD("expert_bytes", m->expert_bytes),
               FR_FIELD("expert_cache_bytes", m->expert_cache_bytes),
               FR_FIELD("kv_type", m->kv_type),
               FR_FIELD("kv_bytes_per_token", m->kv_bytes_per_token),
               FR_FIELD("state_bytes", m->state_bytes), FR_FIELD("memory_budget", m->memory_budget),
               FR_FIELD("device", m->device ? m->device : "cpu"),
               FR_FIELD("gpu_layers", m->gpu_layers), FR_FIELD("device_bytes", m->device_bytes),
               FR_FIELD("device_budget", m->device_budget));
        if (m->embedder) put_embedder(&json, m->embedder);
        if (m->vision)
            fr_json_put(&json, "vision",
                        FR_OBJECT(FR_FIELD("family", m->vision->family),
                                  FR_FIELD("path", m->vision->path),
                                  FR_FIELD("bytes", m->vision->bytes)));
        put_drafter(&json, drafter);
    }
    return print_line(&json.text, error);
}

static fr_status info(arguments *a, fr_error *error)
{
    const char *part = NULL;
    for (size_t i = 0; i < FR_COUNT_OF(PARTS); i++) {
        if (!wants_part[i]) continue;
        if (part || as_json)
            return fr_fail(error, FR_ERR_ARGUMENT, "give either --%s or --%s, not both",
                           part ? part : "json", PARTS[i]);
        part = PARTS[i];
    }
    if (part) return print_part(a, part, error);

    fr_model *model = NULL;
    FR_TRY(fr_settings_set(a->settings, "sequences", "1", error));
    FR_TRY(open_model(a, true, &model, error));
    const fr_model_info *m = fr_model_get_info(model);
    const int32_t asked = engine_options(a).context;
    const uint64_t context = asked && !m->embedder ? asked : m->default_context;
    fr_drafter_choice *drafter;
    fr_status status = fr_describe_drafter(model, a->settings, &drafter, error);
    if (status == FR_OK && as_json) {
        status = print_object(m, context, drafter, error);
    } else if (status == FR_OK) {
        print_table(m, context);
        if (!m->embedder) print_drafter(drafter);
    }
    fr_drafter_choice_free(drafter);
    fr_model_close(model);
    return status;
}

const command INFO_COMMAND = {
    .name = "info",
    .usage = "MODEL [FLAGS]",
    .summary = "Describe a model, the memory that it needs, and its drafter",
    .flags = FLAGS,
    .groups = FR_ABOUT_HUB | FR_ABOUT_LOADING | FR_ABOUT_ENGINE | FR_ABOUT_DRAFTING,
    .left_out = SERVING_SETTINGS,
    .run = info,
};
