#include "engine/prefix/slot.h"

#include <assert.h>

#include "base/alloc.h"
#include "engine/engine.h"
#include "engine/viewer.h"
#include "model/lora.h"
#include "tokenizer/tokenizer.h"

static fr_status find_key(const fr_request_env *env, const fr_request_options *options,
                          fr_kv_key *key, uint64_t *owner, fr_error *error)
{
    if (env->isolate)
        return fr_fail(error, FR_ERR_UNSUPPORTED, "with `isolate`, no text is kept for later");
    fr_request_options own;
    fr_adapter_set set;
    fr_digest adapters;
    FR_TRY(fr_request_options_read(&own, options, error));
    FR_TRY(fr_lora_choose(env->model, own.loras, own.lora_count, &set, &adapters, error));
    *key = fr_key_with(fr_root_of(env, adapters, own.owner), own.images);
    *owner = own.owner;
    return FR_OK;
}

/* ---- Transfers ---- */

fr_status fr_slot_transfer_create(size_t size, fr_engine *engine, const fr_request_options *options,
                                  const char *path, fr_slot_transfer **transfer, fr_error *error)
{
    *transfer = NULL;
    const fr_request_env *env = fr_engine_env(engine);
    fr_slot_transfer own = {.env = env, .shelves = &env->prefix_cache->shelves};
    uint64_t owner = 0;
    FR_TRY(find_key(env, options, &own.text.key, &owner, error));
    owner ^= env->owner_mask;
    own.owner = fr_digest_chain((fr_digest){{0}}, &owner, sizeof owner);
    own.path = fr_strdup(path);
    *transfer = own.path ? fr_alloc_zeroed(1, size) : NULL;
    if (!*transfer) {
        fr_free(own.path);
        return fr_fail_memory(error);
    }
    own.text.key = fr_key_with(own.text.key.root, NULL);
    **transfer = own;
    return FR_OK;
}

void fr_slot_transfer_free(fr_slot_transfer *t)
{
    if (!t) return;
    t->close(t);
    fr_free((void *)t->text.tokens);
    fr_images_free(t->images);
    fr_free(t->path);
    fr_free(t);
}

const fr_slot_progress *fr_slot_transfer_progress(const fr_slot_transfer *t)
{
    return &t->progress;
}

fr_status fr_slot_transfer_step(fr_slot_transfer *t, fr_error *error)
{
    if (t->progress.turn == FR_SLOT_OVER) return FR_OK;
    const fr_status status = t->step(t, error);
    if (status != FR_OK) t->progress = (fr_slot_progress){.turn = FR_SLOT_OVER};
    return status;
}

fr_token *fr_slot_make_text(fr_slot_transfer *t, size_t count)
{
    assert(!t->text.tokens);
    fr_token *tokens = fr_alloc(count, sizeof *tokens);
    t->progress.tokens = t->text.tokens = tokens;
    t->progress.count = t->text.count = count;
    return tokens;
}

size_t fr_slot_add_end(fr_slot_transfer *t, size_t end)
{
    if (end == 0) return 0;
    t->ends[t->end_count++] = end;
    if (t->end_count == FR_SLOT_CHECKPOINTS) return 0;
    if (t->shelves->states) return end - 1;
    return t->shelves->window ? end - FR_MIN(end, t->shelves->window) : 0;
}

fr_kv_header fr_slot_text_header(const fr_slot_transfer *t, size_t records)
{
    return fr_kv_header_seal((fr_kv_header){
        .kind = FR_TEXT_RECORD,
        .size = t->text.count * sizeof(fr_token),
        .parent = {{fr_tokenizer_hash(t->env->model->tokenizer)}},
        .own = t->owner,
        .depth = records,
    });
}

/* ---- Erasing ---- */

fr_status fr_engine_erase_slot(fr_engine *engine, const fr_token *tokens, size_t count,
                               const fr_request_options *options, fr_error *error)
{
    const fr_request_env *env = fr_engine_env(engine);
    fr_kv_key key = {0};
    uint64_t owner = 0;
    FR_TRY(find_key(env, options, &key, &owner, error));
    if (count == 0) return FR_OK;
    fr_viewer_forget(env->viewer, fr_scheduler_queue(env->scheduler), owner, key);
    const fr_shelves *shelves = &env->prefix_cache->shelves;
    fr_kv_forget(shelves->pages, key, tokens, count);
    const size_t shared = fr_kv_find(shelves->pages, key, tokens, count).known;
    if (shelves->states) fr_state_forget(shelves->states, key, tokens, count, shared);
    const fr_kv_text head = fr_head_text((fr_kv_text){key, tokens, count});
    if (shelves->head.pool) fr_kv_forget(shelves->head.pool, head.key, head.tokens, head.count);
    return FR_OK;
}
