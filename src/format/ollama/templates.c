#include "format/ollama/templates.h"

#include <string.h>

#include "base/alloc.h"
#include "base/text.h"
#include "format/ollama/go_template.h"
#include "format/ollama/manifest.h"

#define TEMPLATE "tokenizer.chat_template"

/* Each file of templates/ is a macro: that of qwen3.5.jinja is JINJA_qwen3_5. `quantize` writes
 * them into its files, so they keep to the Jinja that llama.cpp reads too. */
#include "chat_templates.inc"

/* The first row that fits is taken. Its architecture and its renderer are the starts of the
 * model's. Its sign is in the Go template, which tells a fine-tune's format, or else is a token. */
static const struct family_template {
    const char *architecture;
    const char *renderer;
    const char *sign;
    const char *key; /* that must not be 0 */
    const char *source;
} FAMILIES[] = {
    {"gpt-oss", .source = JINJA_gpt_oss},
    {"gemma4", .key = ".embedding_length_per_layer_input",
     .source = "{%- set is_small = true -%}" JINJA_gemma_4},
    {"gemma4", .source = JINJA_gemma_4},
    {"qwen3", "qwen3-coder", .source = JINJA_qwen_xml JINJA_qwen3_coder},
    {"qwen35", .source = JINJA_qwen_xml JINJA_qwen3_5},
    {"lfm2", .sign = "<|im_start|>", .source = JINJA_lfm2},
    {"nemotron_h", .sign = "<|im_start|>", .source = JINJA_qwen_xml JINJA_nemotron_3},
    {"", .sign = "<start_of_turn>", .source = JINJA_gemma_3},
    {"", .sign = "<|start_header_id|>", .source = JINJA_llama_3},
    {"", .sign = "<arg_key>", .source = JINJA_glm_4_7},
    {"", .sign = "[ARGS]", .source = JINJA_ministral},
    {"", .sign = "[SYSTEM_PROMPT]", .source = "{%- set marks_system = true -%}" JINJA_mistral_nemo},
    {"", .sign = "[INST]", .source = JINJA_mistral_nemo},
    {"qwen3", .sign = "<think>", .source = JINJA_qwen3 JINJA_qwen2},
    {"", .sign = "<|im_start|>", .source = JINJA_qwen2},
};

static bool has_token(const fr_keys *keys, const char *spelling)
{
    const fr_json *tokens = fr_keys_get(keys, "tokenizer.ggml.tokens");
    for (size_t i = 0; fr_json_is(tokens, FR_JSON_ARRAY) && i < tokens->count; i++) {
        if (strcmp(fr_json_string(&tokens->items[i], ""), spelling) == 0) return true;
    }
    return false;
}

static const char *find_family(const fr_keys *keys, const char *renderer, const char *go)
{
    for (const struct family_template *f = FAMILIES; f < FAMILIES + FR_COUNT_OF(FAMILIES); f++) {
        if (fr_text_starts_with(fr_keys_architecture(keys), f->architecture) &&
            (!f->renderer || (renderer && fr_text_starts_with(renderer, f->renderer))) &&
            (!f->key || fr_json_number(fr_keys_get(keys, f->key), 0) != 0) &&
            (!f->sign || (go ? strstr(go, f->sign) != NULL : has_token(keys, f->sign))))
            return f->source;
    }
    return NULL;
}

/* Ollama's tokenizer adds it, where a Jinja template must write it. */
static bool starts_with_bos(const fr_keys *keys)
{
    const char *kind = fr_json_string(fr_keys_get(keys, "tokenizer.ggml.model"), "");
    const bool usually = strcmp(kind, "gpt2") != 0 || has_token(keys, "<|begin_of_text|>") ||
                         has_token(keys, "[INST]");
    return fr_json_bool(fr_keys_get(keys, "tokenizer.ggml.add_bos_token"), usually);
}

static const char *keep(fr_keys *keys, fr_buffer *text)
{
    const char *kept = fr_keys_join(keys, "", 0, fr_buffer_text(text), "");
    keys->failed |= text->failed;
    fr_buffer_free(text);
    return kept;
}

/* NULL if it cannot be translated. */
static const char *translate(fr_keys *keys, const char *go)
{
    fr_buffer text = {0};
    if (starts_with_bos(keys)) {
        fr_buffer_puts(&text, "{{ bos_token if bos_token and not ");
        fr_json_write_string(&text, go, strcspn(go, "{"));
        fr_buffer_puts(&text, ".startswith(bos_token) }}");
    }
    if (fr_go_template_translate(go, FR_GO_CHAT, &text, NULL) == FR_OK) return keep(keys, &text);
    keys->failed |= text.failed;
    fr_buffer_free(&text);
    return NULL;
}

/* The model still completes texts, and chats with a template that its user gives. */
static const char *refusal(fr_keys *keys, const char *words, size_t size)
{
    fr_buffer text = {0};
    fr_buffer_puts(&text, "{{ raise_exception('the Go template of this model cannot be run");
    if (words) {
        fr_buffer_puts(&text, ", and no other says \"' + ");
        fr_json_write_string(&text, words, size);
        fr_buffer_puts(&text, " + '\"");
    }
    fr_buffer_puts(&text, "; give it as Jinja in `chat_template_file`') }}");
    return keep(keys, &text);
}

static const char *stand_in(fr_keys *keys, const char *go, const char *family)
{
    size_t size = 0;
    if (family && !fr_go_template_find_extra(go, "", &size)) return family;
    const char *translated = translate(keys, go);
    if (translated) return translated;
    const char *extra = fr_go_template_find_extra(go, family ? family : "", &size);
    return family && !extra ? family : refusal(keys, extra, size);
}

void fr_ollama_choose_template(fr_keys *keys)
{
    const fr_manifest *manifest = keys->checkpoint->manifest;
    const char *renderer = manifest ? manifest->renderer : NULL;
    const char *go = manifest && !renderer ? manifest->go_template : NULL; /* as in Ollama */
    const char *own = fr_json_string(fr_keys_get(keys, TEMPLATE), NULL);
    const char *source = own;
    size_t size;
    if (!own || (go && fr_go_template_find_extra(go, own, &size))) {
        const char *family = find_family(keys, renderer, go);
        source = go ? stand_in(keys, go, family) : family;
        if (go) fr_keys_drop(keys, TEMPLATE ".tool_use");
    }
    if (source) fr_keys_set(keys, TEMPLATE, FR_JSON(source));
}
