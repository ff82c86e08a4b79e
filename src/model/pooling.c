/* A GGUF file states its pooling in a key. A sentence-transformers folder lists modules, each with
 * a folder of its own. A cross-encoder is known by its classifier. */
#include "model/pooling.h"

#include <stdio.h>
#include <string.h>

#include "base/alloc.h"
#include "model/family.h"
#include "tokenizer/tokenizer.h"

enum { USUAL_CONTEXT = 8192 }; /* memory is set aside for the longest text, and few are longer */

static const char *const MODES[] = {"none", "mean", "cls", "last", "rank"};

typedef struct reader {
    fr_config *config;
    fr_arena *arena;
    fr_pooling *pooling;
    bool has_mode;
} reader;

static void set_mode(reader *r, fr_pooling_mode mode)
{
    r->pooling->mode = mode;
    r->has_mode = true;
}

/* ---- Folders ---- */

/* `folder` is empty, or ends with a slash. NULL if an optional file is absent, or on failure. */
static const fr_json *read_json(const reader *r, const char *folder, const char *name,
                                fr_json_kind kind, bool required)
{
    fr_config *s = r->config;
    fr_buffer path = {0};
    fr_buffer_printf(&path, "%s/%s%s", s->checkpoint->path, folder, name);
    if (path.failed) fr_config_fail_memory(s);
    const fr_json *json = NULL;
    fr_path_info found = {0};
    if (s->status == FR_OK) s->status = fr_path_look(path.data, &found, s->error);
    if (s->status == FR_OK && (required || found.exists))
        s->status = fr_json_parse_file(r->arena, path.data, &json, s->error);
    fr_buffer_free(&path);
    if (json && json->kind != kind)
        fr_config_fail(s, FR_ERR_MALFORMED, "%s%s is not %s", folder, name,
                       fr_json_kind_name(kind));
    return s->status == FR_OK ? json : NULL;
}

static size_t count_in(const reader *r, const fr_json *file, const char *key)
{
    fr_config own = {.checkpoint = r->config->checkpoint,
                     .scopes[FR_SCOPE_OUTER] = file,
                     .status = r->config->status,
                     .error = r->config->error};
    const size_t count = fr_config_or_zero(&own, (fr_config_key){NULL, key}, INT32_MAX);
    r->config->status = own.status;
    return count;
}

/* Python names classes with their packages. */
static bool is_class(const char *path, const char *name)
{
    const char *dot = strrchr(path, '.');
    return strcmp(dot ? dot + 1 : path, name) == 0;
}

/* A newer file names its mode, and an older one has a switch for each. */
static void read_pooling_module(reader *r, const char *folder, bool overridden)
{
    static const char SWITCH[] = "pooling_mode_";
    static const char *const NAMES[][2] = {
        {"mean", "mean_tokens"}, {"cls", "cls_token"}, {"lasttoken", "lasttoken"}};
    const fr_json *file = read_json(r, folder, "config.json", FR_JSON_OBJECT, true);
    if (!file) return;
    r->pooling->skips_prompt = !fr_json_bool(fr_json_get(file, "include_prompt"), true);
    const fr_json *named = fr_json_get(file, "pooling_mode");
    if (fr_json_is(named, FR_JSON_ARRAY) && named->count == 1) named = named->items;
    const char *name = fr_json_string(named, "several");
    for (size_t i = 0, on = 0; !named && i < file->count; i++) {
        const fr_json_member *member = &file->members[i];
        if (strncmp(member->key, SWITCH, strlen(SWITCH)) == 0 &&
            fr_json_bool(&member->value, false))
            name = on++ ? "several" : member->key + strlen(SWITCH);
    }
    for (size_t i = 0; i < FR_COUNT_OF(NAMES); i++) {
        if (strcmp(name, NAMES[i][0]) == 0 || strcmp(name, NAMES[i][1]) == 0)
            set_mode(r, (fr_pooling_mode)(FR_POOL_MEAN + i));
    }
    if (r->has_mode || overridden) return;
    fr_config_fail(r->config, FR_ERR_UNSUPPORTED,
                   "%sconfig.json must choose just one of mean, cls and lasttoken pooling; it has "
                   "%.100s",
                   folder, name);
}

static void read_dense_module(const reader *r, const char *folder)
{
    const fr_json *file = read_json(r, folder, "config.json", FR_JSON_OBJECT, true);
    const char *activation = fr_json_string(fr_json_get(file, "activation_function"), "Tanh");
    const bool tanh = is_class(activation, "Tanh");
    if ((!tanh && !is_class(activation, "Identity")) ||
        fr_json_bool(fr_json_get(file, "use_residual"), false) ||
        r->pooling->dense_count == FR_MAX_DENSE_LAYERS) {
        fr_config_fail(
            r->config, FR_ERR_UNSUPPORTED,
            "the module %s is not supported: there may be %d dense layers, each with tanh "
            "or no activation, and no residual",
            folder, FR_MAX_DENSE_LAYERS);
        return;
    }
    r->pooling->dense[r->pooling->dense_count++] = (fr_dense_layer){.folder = folder, .tanh = tanh};
}

/* Such a model is asked in the words of its chat template, and we know only Qwen3-Reranker's. */
static void read_logit_module(reader *r)
{
    fr_tokenizer *tokenizer = NULL;
    fr_config *s = r->config;
    s->status = fr_tokenizer_load(s->checkpoint, &tokenizer, s->error);
    const char *source = tokenizer ? fr_tokenizer_chat_template(tokenizer, "default") : NULL;
    if (!source || !strstr(source, "Judge whether the Document meets the requirements")) {
        fr_config_fail(s, FR_ERR_UNSUPPORTED,
                       "of the rerankers that score by a logit, only those with Qwen3-Reranker's "
                       "template are supported");
    }
    fr_tokenizer_close(tokenizer);
    set_mode(r, FR_POOL_RANK);
}

static const char *folder_of(const reader *r, const fr_json *module)
{
    const char *path = fr_json_string(fr_json_get(module, "path"), "");
    const size_t size = strlen(path);
    char *folder = fr_arena_alloc(r->arena, size + 2, 1);
    if (!folder) fr_config_fail_memory(r->config);
    if (strchr(path, '/') || strcmp(path, "..") == 0 || size > 64)
        fr_config_fail(r->config, FR_ERR_MALFORMED,
                       "modules.json: '%.100s' is not the name of a folder in this one", path);
    if (r->config->status != FR_OK) return NULL;
    snprintf(folder, size + 2, "%s%s", path, size ? "/" : "");
    return folder;
}

static void read_modules(reader *r, bool overridden)
{
    const fr_json *modules = read_json(r, "", "modules.json", FR_JSON_ARRAY, false);
    fr_embedder_info *info = &r->pooling->info;
    bool pooled = false;
    for (size_t i = 0; modules && i < modules->count; i++) {
        const char *type = fr_json_string(fr_json_get(&modules->items[i], "type"), "");
        const char *folder = folder_of(r, &modules->items[i]);
        if (!folder) return;
        if (i == 0 && is_class(type, "Transformer")) {
            info->normalizes = false;
        } else if (i == 1 && is_class(type, "LogitScore")) {
            read_logit_module(r);
        } else if (i == 1 && is_class(type, "Pooling")) {
            read_pooling_module(r, folder, overridden);
            pooled = true;
        } else if (pooled && !info->normalizes && is_class(type, "Dense")) {
            read_dense_module(r, folder);
        } else if (pooled && is_class(type, "Normalize")) {
            info->normalizes = true;
        } else {
            fr_config_fail(r->config, FR_ERR_UNSUPPORTED,
                           "modules.json: module %zu is '%.100s', but only Transformer, Pooling, "
                           "Dense and Normalize are supported, in that order",
                           i, type);
        }
    }
}

static void read_prompts(const reader *r, const fr_json *file)
{
    fr_embedder_info *info = &r->pooling->info;
    const fr_json *prompts = fr_json_get(file, "prompts");
    const size_t count = fr_json_is(prompts, FR_JSON_OBJECT) ? prompts->count : 0;
    const char **names = fr_arena_alloc(r->arena, count, sizeof *names);
    const char **texts = fr_arena_alloc(r->arena, count, sizeof *texts);
    if (!names || !texts) {
        fr_config_fail_memory(r->config);
        return;
    }
    for (size_t i = 0; i < count; i++) {
        names[i] = prompts->members[i].key;
        texts[i] = fr_json_string(&prompts->members[i].value, "");
    }
    info->prompt_names = names;
    info->prompts = texts;
    info->prompt_count = count;
    info->default_prompt_name = fr_json_string(fr_json_get(file, "default_prompt_name"), NULL);
    if (info->default_prompt_name && !fr_json_get(prompts, info->default_prompt_name))
        fr_config_fail(
            r->config, FR_ERR_MALFORMED,
            "config_sentence_transformers.json: the default prompt '%.100s' is not among "
            "its prompts",
            info->default_prompt_name);
}

/* sentence-transformers has kept a cross-encoder's activation in three places. */
static void read_score_activation(const reader *r, const fr_json *file)
{
    fr_config *s = r->config;
    const fr_json *oldest =
        fr_config_value(s, (fr_config_key){NULL, "sbert_ce_default_activation_function"});
    const fr_json *group = fr_config_value(s, (fr_config_key){NULL, "sentence_transformers"});
    const char *name = fr_json_string(oldest, "Sigmoid");
    name = fr_json_string(fr_json_get(group, "activation_fn"), name);
    name = fr_json_string(fr_json_get(file, "activation_fn"), name);
    if (r->pooling->mode != FR_POOL_RANK) return;
    r->pooling->info.normalizes = is_class(name, "Sigmoid");
    if (!r->pooling->info.normalizes && !is_class(name, "Identity"))
        fr_config_fail(s, FR_ERR_UNSUPPORTED, "the scores' activation %.100s is not supported",
                       name);
}

/* With these, sentence-transformers puts a text into a chat template, or tokenizes it otherwise. */
static void refuse_processing(const reader *r, const fr_json *file)
{
    const fr_json *arguments = fr_json_get(file, "processing_kwargs");
    const bool has_arguments = fr_json_is(arguments, FR_JSON_OBJECT) && arguments->count;
    if (!has_arguments && !fr_json_get(fr_json_get(file, "modality_config"), "message")) return;
    fr_config_fail(r->config, FR_ERR_UNSUPPORTED, "sentence_bert_config.json: %s is not supported",
                   has_arguments ? "processing_kwargs" : "the modality 'message'");
}

static void read_folder_settings(const reader *r)
{
    fr_pooling *p = r->pooling;
    const fr_json *file = read_json(r, "", "sentence_bert_config.json", FR_JSON_OBJECT, false);
    p->stated_tokens = count_in(r, file, "max_seq_length");
    p->lower_case = fr_json_bool(fr_json_get(file, "do_lower_case"), false);
    if (p->kind == FR_EMBEDS) refuse_processing(r, file);

    file = read_json(r, "", "tokenizer_config.json", FR_JSON_OBJECT, false);
    p->cuts_start = strcmp(fr_json_string(fr_json_get(file, "truncation_side"), ""), "left") == 0;
    /* A tokenizer without a limit states a huge one. */
    const double most = fr_json_number(fr_json_get(file, "model_max_length"), 0);
    if (!p->stated_tokens && most >= 1 && most <= FR_MAX_CONTEXT) p->stated_tokens = (size_t)most;

    file = read_json(r, "", "config_sentence_transformers.json", FR_JSON_OBJECT, false);
    p->kept_dimensions = count_in(r, file, "truncate_dim");
    read_prompts(r, file);
    read_score_activation(r, file);
}

/* An embedder is often saved without the class that would put "model." before its tensors. */
static void find_root(fr_config *s)
{
    static const char *const ROOTS[] = {"", "bert.", "roberta.", "nomic_bert."};
    fr_config tried = *s;
    for (size_t i = 0; i < FR_COUNT_OF(ROOTS); i++) {
        tried.root = ROOTS[i];
        if (fr_find_tensor(&tried, fr_place_at(FR_ROLE_EMBEDDING, 0))) s->root = ROOTS[i];
    }
}

/* Qwen3-Reranker's first folders are those of a chat model in all but their name. */
static bool is_named_reranker(const fr_config *s)
{
    const char *path = s->checkpoint->path, *name = NULL;
    for (const char *at = path; (at = strcasestr(at, "qwen3-reranker")); at++) name = at;
    const char *slash = name ? strchr(name, '/') : NULL;
    return name && (!slash || !slash[1] || strncmp(slash, "/snapshots/", 11) == 0);
}

static void read_folder(reader *r, const fr_family *family, bool overridden)
{
    fr_config *s = r->config;
    read_modules(r, overridden);
    const fr_json *classes = fr_json_get(s->checkpoint->settings, "architectures");
    const bool named = fr_json_is(classes, FR_JSON_ARRAY) && classes->count;
    const char *class = fr_json_string(named ? classes->items : NULL, "");
    if (r->has_mode) return;
    if (family->is_encoder ? strstr(class, "ForSequenceClassification") != NULL
                           : strcmp(s->architecture, "qwen3") == 0 && is_named_reranker(s))
        set_mode(r, FR_POOL_RANK);
}

/* ---- Both formats ---- */

static bool has_tensor(const fr_config *s, fr_role role)
{
    return fr_find_tensor(s, fr_place_at(role, 0));
}

static void read_gguf(reader *r)
{
    fr_config *s = r->config;
    const size_t stated = fr_config_or_zero(s, (fr_config_key){"pooling_type", NULL}, FR_POOL_RANK);
    if (stated) set_mode(r, (fr_pooling_mode)stated);
    if (has_tensor(s, FR_ROLE_CLASSIFIER)) set_mode(r, FR_POOL_RANK);
}

/* NULL unless the key lists `count` of them. */
static const char **read_texts(const reader *r, const char *key, size_t count)
{
    const fr_json *list = fr_json_get(r->config->checkpoint->settings, key);
    if (!fr_json_is(list, FR_JSON_ARRAY) || list->count != count) {
        fr_config_fail(r->config, FR_ERR_MALFORMED, "the setting %s should list %zu texts", key,
                       count);
        return NULL;
    }
    const char **texts = fr_arena_alloc(r->arena, count, sizeof *texts);
    if (!texts) fr_config_fail_memory(r->config);
    for (size_t i = 0; texts && i < count; i++) texts[i] = fr_json_string(&list->items[i], "");
    return texts;
}

static void read_own_keys(const reader *r)
{
    const fr_json *keys = r->config->checkpoint->settings;
    fr_embedder_info *info = &r->pooling->info;
    const double most = fr_json_number(fr_json_get(keys, FR_MAX_TOKENS_KEY), 0);
    if (most >= 1 && most <= INT32_MAX) r->pooling->stated_tokens = (size_t)most;
    const fr_json *names = fr_json_get(keys, FR_PROMPT_NAMES_KEY);
    if (!names) return;
    info->prompt_names = read_texts(r, FR_PROMPT_NAMES_KEY, names->count);
    info->prompts = read_texts(r, FR_PROMPTS_KEY, names->count);
    if (info->prompt_names && info->prompts) info->prompt_count = names->count;
}

static void read_gguf_settings(const reader *r, const fr_family *family)
{
    static const char *const SHOWN_BY_TENSORS[] = {"dense_2_feat_in", "dense_2_feat_out",
                                                   "dense_3_feat_in", "dense_3_feat_out"};
    fr_config *s = r->config;
    fr_pooling *p = r->pooling;
    for (size_t i = 0; i < FR_COUNT_OF(SHOWN_BY_TENSORS); i++)
        fr_config_value(s, (fr_config_key){SHOWN_BY_TENSORS[i], NULL});
    const bool usual = p->mode != FR_POOL_RANK || !family->is_encoder; /* as in llama.cpp */
    p->info.normalizes = fr_config_flag(s, (fr_config_key){"normalize_embeddings", NULL}, usual);
    read_own_keys(r);
}

static bool looks_both_ways(fr_config *s)
{
    const fr_json *stated =
        fr_config_value(s, (fr_config_key){NULL, "use_bidirectional_attention"});
    const bool causal = fr_config_flag(s, (fr_config_key){"attention.causal", "is_causal"}, true);
    return !causal || fr_json_bool(stated, false) || strcmp(fr_json_string(stated, ""), "all") == 0;
}

void fr_pooling_read(fr_config *config, const char *asked, fr_arena *arena, fr_pooling *pooling)
{
    *pooling = (fr_pooling){.mode = FR_POOL_MEAN, .info.normalizes = true};
    const fr_family *family = fr_family_find(config, arena);
    if (!family) return;
    if (asked && strcmp(asked, "off") == 0) {
        if (family->only_embeds)
            fr_config_fail(config, FR_ERR_UNSUPPORTED,
                           "a %s model cannot generate text, so `pooling` cannot be off",
                           config->architecture);
        return;
    }
    reader r = {.config = config, .arena = arena, .pooling = pooling};
    if (fr_is_gguf(config)) {
        read_gguf(&r);
    } else {
        read_folder(&r, family, asked != NULL);
    }
    for (size_t i = 0; asked && i < FR_COUNT_OF(MODES); i++) {
        if (strcmp(asked, MODES[i]) == 0) set_mode(&r, (fr_pooling_mode)i);
    }
    if (config->status != FR_OK || (!r.has_mode && !family->only_embeds)) return;

    pooling->kind = pooling->mode == FR_POOL_RANK ? FR_RERANKS : FR_EMBEDS;
    config->embeds = true;
    if (fr_is_gguf(config)) {
        read_gguf_settings(&r, family);
    } else {
        find_root(config);
        read_folder_settings(&r);
    }
    pooling->bidirectional = looks_both_ways(config) || family->only_embeds;
    if (pooling->mode == FR_POOL_NONE) pooling->info.normalizes = false;
    if (pooling->kind == FR_RERANKS && !family->is_encoder &&
        strcmp(config->architecture, "qwen3") != 0) {
        fr_config_fail(config, FR_ERR_UNSUPPORTED,
                       "a %s model cannot rerank; BERT, RoBERTa and Qwen3 rerankers can",
                       config->architecture);
    }
}

fr_model_kind fr_model_kind_of(const fr_checkpoint *checkpoint, const char *asked)
{
    fr_arena arena = {0};
    fr_config config = fr_config_of(checkpoint, NULL);
    fr_pooling pooling;
    fr_pooling_read(&config, asked, &arena, &pooling);
    fr_arena_free(&arena);
    return pooling.kind;
}

/* ---- Weights. They are small, so they keep the file's types. ---- */

static void add_dense(fr_pooling *p, fr_binder *binder, const char *root, fr_role role, bool tanh)
{
    fr_config *s = binder->config;
    const char *usual = s->root;
    s->root = root;
    const fr_tensor *tensor = fr_find_tensor(s, fr_place_at(role, 0));
    const size_t outputs = tensor ? FR_MAX(1, FR_MIN(tensor->shape[1], FR_MAX_WIDTH)) : 1;
    p->dense[p->dense_count++] = (fr_dense_layer){
        root, tanh, fr_bind_linear(binder, fr_place_at(role, 0), p->outputs, outputs)};
    p->outputs = outputs;
    s->root = usual;
}

/* The yes and no rows of the output layer. Which they are is known before the weights are read. */
static void add_verdicts(fr_pooling *p, fr_binder *binder)
{
    const fr_role role = fr_output_is_tied(binder->config) ? FR_ROLE_EMBEDDING : FR_ROLE_OUTPUT;
    const fr_type_info *type = NULL;
    const fr_tensor *all = fr_bind_tensor(binder, fr_place_at(role, 0), binder->shape->width,
                                          binder->shape->vocabulary, &type);
    if (!all) return;
    p->outputs = FR_COUNT_OF(p->verdicts);
    const fr_matrix *rows =
        fr_bind_made(binder, fr_weights_add_listed(binder->weights, all, p->verdicts, p->outputs,
                                                   type, FR_HOST));
    p->dense[p->dense_count++] = (fr_dense_layer){.linear.matrix = rows};
}

static void bind_classifier(fr_pooling *p, fr_binder *binder)
{
    fr_config *s = binder->config;
    fr_config outer = *s;
    outer.root = "";
    const bool is_encoder = binder->shape->is_encoder;
    if (!is_encoder && !has_tensor(&outer, FR_ROLE_CLASSIFIER)) {
        add_verdicts(p, binder);
        return;
    }
    if (!has_tensor(&outer, FR_ROLE_CLASSIFIER))
        fr_config_fail(s, FR_ERR_UNSUPPORTED,
                       "it has no classifier, so it embeds and cannot rerank");
    if (is_encoder && fr_is_gguf(s) && !has_tensor(s, FR_ROLE_POOLER)) {
        fr_config_fail(s, FR_ERR_UNSUPPORTED,
                       "its conversion dropped the pooler (cls.weight), without which its scores "
                       "are wrong; use the model's own folder");
    }
    if (is_encoder)
        add_dense(p, binder, has_tensor(&outer, FR_ROLE_POOLER) ? "" : s->root, FR_ROLE_POOLER,
                  true);
    add_dense(p, binder, "", FR_ROLE_CLASSIFIER, false);
    const bool has_verdicts = p->outputs == 2 && !is_encoder && fr_is_gguf(s); /* yes and no */
    if (p->outputs != 1 && !has_verdicts) {
        fr_config_fail(s, FR_ERR_UNSUPPORTED,
                       "it is a classifier with %zu labels, but a reranker has one score",
                       p->outputs);
    }
}

static void spare(fr_binder *binder, const char *root, fr_role role)
{
    fr_config tried = *binder->config;
    tried.root = root;
    for (int bias = 0; bias < 2; bias++) {
        const fr_tensor *tensor = fr_find_tensor(&tried, (fr_place){.role = role, .bias = bias});
        fr_binding *binding = tensor ? &binder->bindings[tensor - tried.checkpoint->tensors] : NULL;
        if (binding) binding->spare = !binding->type;
    }
}

void fr_pooling_bind(fr_pooling *pooling, fr_binder *binder)
{
    static const fr_role OPTIONAL[] = {FR_ROLE_OUTPUT, FR_ROLE_POOLER, FR_ROLE_CLASSIFIER,
                                       FR_ROLE_DENSE_2, FR_ROLE_DENSE_3};
    fr_binder exact = *binder;
    exact.recipe = NULL;
    const fr_config *s = binder->config;
    const fr_pooling listed = *pooling;
    const bool projects = pooling->kind == FR_EMBEDS && pooling->mode != FR_POOL_NONE;
    pooling->dense_count = 0;
    pooling->outputs = binder->shape->width;
    if (pooling->kind == FR_RERANKS) bind_classifier(pooling, &exact);
    for (const fr_dense_layer *d = listed.dense; d < listed.dense + listed.dense_count; d++) {
        if (projects) add_dense(pooling, &exact, d->folder, FR_ROLE_DENSE_2, d->tanh);
        spare(binder, d->folder, FR_ROLE_DENSE_2);
    }
    for (fr_role role = FR_ROLE_DENSE_2; role <= FR_ROLE_DENSE_3; role++) {
        if (projects && fr_is_gguf(s) && has_tensor(s, role))
            add_dense(pooling, &exact, NULL, role, false);
    }
    for (size_t i = 0; i < FR_COUNT_OF(OPTIONAL); i++) {
        if (!fr_is_gguf(s) && OPTIONAL[i] >= FR_ROLE_DENSE_2) break; /* only modules have those */
        spare(binder, s->root, OPTIONAL[i]);
        spare(binder, "", OPTIONAL[i]);
    }
}

static fr_status find_verdict(const fr_tokenizer *tokenizer, const char *word, fr_token *token,
                              fr_error *error)
{
    fr_tokens tokens;
    FR_TRY(fr_tokenize(tokenizer, word, strlen(word), 0, &tokens, error));
    const bool is_one = tokens.count == 1;
    if (is_one) *token = tokens.ids[0];
    fr_tokens_free(&tokens);
    if (is_one) return FR_OK;
    return fr_fail(error, FR_ERR_UNSUPPORTED,
                   "the model cannot rerank: '%s' is not one of its tokens", word);
}

fr_status fr_pooling_finish(fr_pooling *pooling, const fr_shape *shape,
                            const fr_tokenizer *tokenizer, size_t context, fr_error *error)
{
    fr_pooling *p = pooling;
    const size_t stated = p->stated_tokens ? p->stated_tokens : shape->trained_context;
    const size_t own = FR_MIN(stated, shape->trained_context);
    p->info.pooling = MODES[p->mode];
    p->info.reranks = p->kind == FR_RERANKS;
    p->info.max_tokens = (int32_t)FR_MIN(own, context ? context : USUAL_CONTEXT);
    const size_t kept = p->kept_dimensions ? FR_MIN(p->kept_dimensions, p->outputs) : p->outputs;
    p->info.dimensions = p->info.reranks ? 1 : (int32_t)kept;
    if (!p->info.reranks || p->dense[0].folder) return FR_OK; /* it has a classifier */
    FR_TRY(find_verdict(tokenizer, "yes", &p->verdicts[0], error));
    return find_verdict(tokenizer, "no", &p->verdicts[1], error);
}
