/* read_folder.c - a tokenizer from a Hugging Face folder: which file has the say on what. */
#include <string.h>

#include "base/alloc.h"
#include "tokenizer/pipeline.h"

enum { MAX_TEMPLATE_BYTES = 4 << 20 };

typedef struct folder_reader {
    fr_tokenizer *tokenizer;
    const char *path;
    fr_arena arena;
    fr_error *error;
} folder_reader;

static fr_status blame(folder_reader *r, const char *file, fr_status status)
{
    if (status != FR_OK) fr_error_prefix(r->error, "%s/%s", r->path, file);
    return status;
}

/* Gives NULL if the folder has no such file. */
static fr_status read_object(folder_reader *r, const char *file, const fr_json **root)
{
    *root = NULL;
    char *path = fr_path_join(r->path, file);
    if (!path) return fr_fail_memory(r->error);
    fr_path_info found;
    fr_status status = fr_path_look(path, &found, r->error);
    if (found.exists) status = fr_json_parse_file(&r->arena, path, root, r->error);
    fr_free(path);
    if (status != FR_OK || !*root || (*root)->kind == FR_JSON_OBJECT) return status;
    return blame(r, file, fr_fail(r->error, FR_ERR_MALFORMED, "expected a JSON object"));
}

/* Takes each key that ends in "_token", whose value is a spelling or an object that holds one. */
static fr_status read_named_tokens(folder_reader *r, const fr_json *object)
{
    static const char suffix[] = "_token";
    if (!object || object->kind != FR_JSON_OBJECT) return FR_OK;
    for (size_t i = 0; i < object->count; i++) {
        const fr_json_member *member = &object->members[i];
        const char *content = fr_json_string(fr_json_get(&member->value, "content"), NULL);
        const char *text = fr_json_string(&member->value, content);
        if (text && member->key_size >= strlen(suffix) &&
            strcmp(member->key + member->key_size - strlen(suffix), suffix) == 0) {
            FR_TRY(fr_pipeline_add_named(r->tokenizer, &r->tokenizer->named_tokens, member->key,
                                         text, r->error));
        }
    }
    return FR_OK;
}

static fr_token named_id(const fr_tokenizer *tokenizer, const char *name)
{
    const char *text = fr_tokenizer_named_token(tokenizer, name);
    return text ? fr_vocabulary_find(&tokenizer->vocabulary, text, strlen(text)) : FR_NO_TOKEN;
}

static fr_status add_if_asked(folder_reader *r, const fr_json *config, const char *key,
                              const char *name, fr_token_list *side)
{
    const fr_token id = named_id(r->tokenizer, name);
    if (id == FR_NO_TOKEN || !fr_json_bool(fr_json_get(config, key), false)) return FR_OK;
    return fr_token_list_push(side, id, r->error);
}

/* A stop string that is an added token ends an answer as an end token does. */
static fr_status read_stop_strings(folder_reader *r, const fr_json *stops)
{
    const fr_vocabulary *vocabulary = &r->tokenizer->vocabulary;
    const bool is_list = fr_json_is(stops, FR_JSON_ARRAY);
    for (size_t i = 0; stops && i < (is_list ? stops->count : 1); i++) {
        const char *text = fr_json_string(is_list ? &stops->items[i] : stops, "");
        const fr_token id = fr_vocabulary_find(vocabulary, text, strlen(text));
        if (id != FR_NO_TOKEN && vocabulary->pieces[id].added)
            FR_TRY(fr_pipeline_add_end_token(r->tokenizer, id, r->error));
    }
    return FR_OK;
}

/* Takes the words of one token. As in transformers, an end token is never one. */
static fr_status read_bad_words(folder_reader *r, const fr_json *words)
{
    for (size_t i = 0; fr_json_is(words, FR_JSON_ARRAY) && i < words->count; i++) {
        const fr_json *word = &words->items[i];
        if (word->kind != FR_JSON_ARRAY || word->count != 1) continue;
        fr_token id = 0;
        FR_TRY(fr_pipeline_read_id(r->tokenizer, word->items, "bad_words_ids", &id, r->error));
        if (!fr_pipeline_is_end(r->tokenizer, id))
            FR_TRY(fr_token_list_push(&r->tokenizer->suppressed, id, r->error));
    }
    return FR_OK;
}

static fr_status read_generation_lists(folder_reader *r, const fr_json *generation)
{
    fr_tokenizer *tokenizer = r->tokenizer;
    FR_TRY(fr_pipeline_read_end_ids(tokenizer, generation, "eos_token_id", r->error));
    FR_TRY(read_stop_strings(r, fr_json_get(generation, "stop_strings")));
    FR_TRY(read_bad_words(r, fr_json_get(generation, "bad_words_ids")));
    FR_TRY(fr_pipeline_read_ids(generation, "suppress_tokens", &tokenizer->suppressed, r->error));
    return fr_pipeline_read_ids(generation, "begin_suppress_tokens", &tokenizer->suppressed_first,
                                r->error);
}

static fr_status read_token_lists(folder_reader *r, const fr_checkpoint *folder)
{
    FR_TRY(fr_pipeline_add_end_token(r->tokenizer, named_id(r->tokenizer, "eos_token"), r->error));
    FR_TRY(blame(r, folder->generation_file, read_generation_lists(r, folder->generation)));
    if (fr_json_get(folder->generation, "eos_token_id")) return FR_OK;

    const fr_json *config = folder->settings;
    if (!fr_json_get(config, "eos_token_id")) config = fr_json_get(config, "text_config");
    return blame(r, "config.json",
                 fr_pipeline_read_end_ids(r->tokenizer, config, "eos_token_id", r->error));
}

static fr_status add_template(folder_reader *r, const char *name, const char *source)
{
    if (!name || !source) {
        return fr_fail(r->error, FR_ERR_MALFORMED,
                       "chat_template is neither a string nor a list of named templates");
    }
    return fr_pipeline_add_named(r->tokenizer, &r->tokenizer->chat_templates, name, source,
                                 r->error);
}

static fr_status read_inline_templates(folder_reader *r, const fr_json *config)
{
    const fr_json *value = fr_json_get(config, "chat_template");
    if (!value) return FR_OK;
    if (value->kind == FR_JSON_ARRAY) {
        for (size_t i = 0; i < value->count; i++) {
            FR_TRY(add_template(r, fr_json_string(fr_json_get(&value->items[i], "name"), NULL),
                                fr_json_string(fr_json_get(&value->items[i], "template"), NULL)));
        }
        return FR_OK;
    }
    if (value->kind != FR_JSON_OBJECT)
        return add_template(r, "default", fr_json_string(value, NULL));
    for (size_t i = 0; i < value->count; i++) {
        const fr_json_member *member = &value->members[i];
        FR_TRY(add_template(r, member->key, fr_json_string(&member->value, NULL)));
    }
    return FR_OK;
}

static fr_status read_template_file(folder_reader *r, const char *name, const char *file)
{
    char *path = fr_path_join(r->path, file);
    if (!path) return fr_fail_memory(r->error);
    fr_path_info found;
    fr_status status = fr_path_look(path, &found, r->error);
    if (found.exists) {
        fr_text source = {0};
        status = fr_read_lines(path, MAX_TEMPLATE_BYTES, &source, r->error);
        if (status == FR_OK) status = add_template(r, name, source.data);
        fr_text_free(&source);
    }
    fr_free(path);
    return status;
}

/* Later sources hide earlier ones. */
static fr_status read_chat_templates(folder_reader *r, const fr_json *config)
{
    const fr_json *processor = NULL;
    FR_TRY(read_object(r, "chat_template.json", &processor));
    FR_TRY(blame(r, "chat_template.json", read_inline_templates(r, processor)));
    FR_TRY(blame(r, "tokenizer_config.json", read_inline_templates(r, config)));
    FR_TRY(read_template_file(r, "default", "chat_template.jinja"));
    return read_template_file(r, "tool_use", "additional_chat_templates/tool_use.jinja");
}

static fr_status read_files(folder_reader *r, const fr_checkpoint *folder)
{
    fr_tokenizer *tokenizer = r->tokenizer;
    const fr_json *root = NULL;
    const fr_json *config = NULL;
    const fr_json *token_map = NULL;
    FR_TRY(read_object(r, "tokenizer.json", &root));
    if (!root) {
        return fr_fail(
            r->error, FR_ERR_NOT_FOUND,
            "%s has no tokenizer.json; saving the tokenizer with transformers writes one", r->path);
    }
    FR_TRY(read_object(r, "tokenizer_config.json", &config));
    FR_TRY(read_object(r, "special_tokens_map.json", &token_map));

    const fr_json *extra = fr_json_get(config, "added_tokens_decoder");
    const double embedded = fr_json_number(fr_json_get(folder->settings, "vocab_size"), 0);
    bool templated = false;
    FR_TRY(blame(r, "tokenizer.json",
                 fr_tokenizer_read_pieces(tokenizer, root, extra, embedded, r->error)));
    FR_TRY(blame(r, "tokenizer.json",
                 fr_tokenizer_read_stages(tokenizer, root, config, &templated, r->error)));

    /* As in transformers, the map outranks only a config of the older kind, without `extra`. */
    FR_TRY(read_named_tokens(r, fr_json_get(config, "extra_special_tokens")));
    FR_TRY(read_named_tokens(r, extra ? token_map : config));
    FR_TRY(read_named_tokens(r, extra ? config : token_map));
    if (!templated) {
        FR_TRY(add_if_asked(r, config, "add_bos_token", "bos_token", &tokenizer->opening));
        FR_TRY(add_if_asked(r, config, "add_eos_token", "eos_token", &tokenizer->closing));
        FR_TRY(fr_pipeline_frame_pairs(tokenizer, FR_NO_TOKEN, r->error));
    }
    FR_TRY(read_token_lists(r, folder));
    return read_chat_templates(r, config);
}

fr_status fr_tokenizer_read_folder(fr_tokenizer *tokenizer, const fr_checkpoint *folder,
                                   fr_error *error)
{
    folder_reader r = {.tokenizer = tokenizer, .path = folder->path, .error = error};
    const fr_status status = read_files(&r, folder);
    fr_arena_free(&r.arena);
    return status;
}
