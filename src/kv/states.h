/* states.h - who has which slot of recurrent state. The slots' memory is the back end's.
 *
 * Such state cannot be cut back to an earlier position as KV can. So a slot that no sequence holds
 * is a checkpoint: the state after some tokens, kept until a slot is needed and it is worth the
 * least. */
#pragma once

#include "kv/key.h"

#define FR_NO_STATE UINT32_MAX

typedef struct fr_state_pool fr_state_pool;

/* NULL when out of memory. */
fr_state_pool *fr_state_pool_create(size_t slots);
void fr_state_pool_free(fr_state_pool *pool);

/* Is told of each checkpoint that is about to lose its slot. */
void fr_state_watch(fr_state_pool *pool, void (*dropping)(void *user, uint32_t slot), void *user);

size_t fr_state_checkpoints(const fr_state_pool *pool);

/* The length of the longest checkpoint within these tokens, or 0. It then counts as just used. */
size_t fr_state_find(fr_state_pool *pool, fr_kv_key key, const fr_token *tokens, size_t count,
                     uint32_t *slot);

/* A slot to hold, with its old contents; FR_NO_STATE if all are held. */
uint32_t fr_state_take(fr_state_pool *pool);

/* Makes a held slot the checkpoint for these tokens, or with none frees it. */
void fr_state_give(fr_state_pool *pool, uint32_t slot, fr_kv_key key, const fr_token *tokens,
                   size_t count);

/* Frees the checkpoints within these tokens that are longer than `kept`. */
void fr_state_forget(fr_state_pool *pool, fr_kv_key key, const fr_token *tokens, size_t count,
                     size_t kept);
